# docs/deployment.md explains it. framewatch.toml and the files it names go in ./site.
name: framewatch

x-checked: &checked
  interval: 15s
  timeout: 10s
  retries: 4
  start_period: 2m

x-confined: &confined
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  logging: { driver: local }

x-environment: &environment
  FRAMEWATCH_BROKER: kafka:19092
  FRAMEWATCH_METRICS__HOST: 0.0.0.0
  FRAMEWATCH_COVERAGE__MONITORS: '${MONITORS:-["camera", "fod", "drift"]}'
  # Maintenance windows are in local time. The default is the host's time zone, which is mounted below.
  TZ: ${TZ:-/etc/host-localtime}

x-framewatch: &framewatch
  <<: *confined
  build: { context: ., dockerfile: infra/Dockerfile }
  init: true
  stop_grace_period: 20s
  environment: *environment
  volumes: ["./site:/site:ro", "framewatch:/data", "/etc/localtime:/etc/host-localtime:ro"]
  depends_on:
    kafka: { condition: service_healthy }

# The image uses CUDA 13, which needs NVIDIA driver 580 or newer on the host.
x-gpu: &gpu
  profiles: [gpu]
  build: { context: ., dockerfile: infra/Dockerfile, args: { EXTRAS: "[cuda]" } }
  environment:
    <<: *environment
    FRAMEWATCH_DEVICE: cuda
  deploy:
    resources:
      reservations:
        devices: [{ driver: nvidia, count: 1, capabilities: [gpu] }]

services:
  kafka:
    <<: *confined
    image: apache/kafka:4.1.0
    user: appuser
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: INSIDE://:19092,OUTSIDE://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,OUTSIDE://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_MESSAGE_MAX_BYTES: 17825792
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_OFFSETS_TOPIC_NUM_PARTITIONS: 1
      KAFKA_OFFSETS_RETENTION_MINUTES: 525600
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      # With the defaults of 5 minutes and 1 minute, frames overshoot retention.bytes by many gigabytes.
      KAFKA_LOG_RETENTION_CHECK_INTERVAL_MS: 1000
      KAFKA_LOG_SEGMENT_DELETE_DELAY_MS: 2000
    healthcheck:
      <<: *checked
      test: [CMD, /opt/kafka/bin/kafka-cluster.sh, cluster-id, --bootstrap-server, "kafka:19092"]

  camera:
    <<: *framewatch
    command: [worker, camera]
    healthcheck:
      <<: *checked
      test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:9461/health')"]

  fod: &fod
    <<: *framewatch
    command: [worker, fod]
    healthcheck:
      <<: *checked
      test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:9462/health')"]

  drift: &drift
    <<: *framewatch
    command: [worker, drift]
    healthcheck:
      <<: *checked
      test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:9463/health')"]

  fod-gpu:
    <<: [*gpu, *fod]
    networks: { default: { aliases: [fod] } }

  drift-gpu:
    <<: [*gpu, *drift]
    networks: { default: { aliases: [drift] } }

  cameras:
    <<: *framewatch
    command: [cameras]
    healthcheck:
      <<: *checked
      test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:9464/health')"]

  console:
    <<: *framewatch
    command: [console]
    ports: ["127.0.0.1:8640:8640"]
    environment:
      <<: *environment
      FRAMEWATCH_CONSOLE__HOST: 0.0.0.0
      FRAMEWATCH_CONSOLE__PORT: 8640
      FRAMEWATCH_CONSOLE__TOKEN: ${CONSOLE_TOKEN:?set CONSOLE_TOKEN in .env, to 16 characters or more}
    healthcheck:
      <<: *checked
      test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:8640/health')"]

  webhook:
    <<: *framewatch
    profiles: [webhook]
    command: [alerts, --forward, --new]
    healthcheck:
      <<: *checked
      test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:9465/health')"]

  prometheus:
    <<: *confined
    image: prom/prometheus:v3.5.0
    user: nobody
    command: [--config.file=/etc/prometheus/prometheus.yml, --storage.tsdb.path=/prometheus, --storage.tsdb.retention.size=5GB]
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./infra/prometheus.yml:/etc/prometheus/prometheus.yml:ro", "prometheus:/prometheus"]
    healthcheck:
      <<: *checked
      test: [CMD, wget, -qO, /dev/null, "http://127.0.0.1:9090/-/ready"]

  grafana:
    <<: *confined
    image: grafana/grafana:12.1.0
    user: "472"
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./infra/provisioning:/etc/grafana/provisioning:ro
      # Grafana does not start with a contact point whose URL is empty, so that variant is mounted only with a URL.
      - ./infra/provisioning/alerting${GRAFANA_WEBHOOK_URL:+-webhook}:/etc/grafana/provisioning/alerting:ro
      - grafana:/var/lib/grafana
    environment:
      GRAFANA_WEBHOOK_URL: ${GRAFANA_WEBHOOK_URL:-}
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set GRAFANA_PASSWORD in .env}
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    healthcheck:
      <<: *checked
      test: [CMD, wget, -qO, /dev/null, "http://127.0.0.1:3000/api/health"]

volumes:
  framewatch:
  grafana:
  kafka:
  prometheus:
