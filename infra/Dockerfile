FROM python:3.12-slim
# "[cuda]" adds NVIDIA's libraries. They are CUDA 13, which needs driver 580 or newer.
ARG EXTRAS=""
RUN --mount=type=bind,target=/source,rw pip install --no-cache-dir "/source${EXTRAS}" \
    && useradd --uid 10001 --create-home framewatch \
    && install -d -o framewatch -m 700 /data
ENV FRAMEWATCH_DATA_DIR=/data HF_HOME=/data/huggingface
USER 10001
WORKDIR /site
ENTRYPOINT ["framewatch"]
