"""The `framewatch` command."""

import logging
import os
import sys

import typer

from ..models.errors import EXIT_BAD_INPUT, EXIT_FAILED, InputError
from . import alerts, camera, demo, drift, fod, grafana, model, operate, pipeline, train
from .console import printable

app = typer.Typer(
    help="Catch attacked camera feeds, runway debris and data drift.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(demo.demo)
app.add_typer(pipeline.app)
app.add_typer(alerts.app)
app.add_typer(operate.app)
app.add_typer(camera.app, name="camera")
app.add_typer(fod.app, name="fod")
app.add_typer(drift.app, name="drift")
app.add_typer(model.app, name="model")
app.add_typer(grafana.app, name="grafana")
app.add_typer(train.app, name="train")


class _StandardError(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up each time, because a live display swaps it to keep log lines above itself.
        print("\n".join(map(printable, self.format(record).split("\n"))), file=sys.stderr, flush=True)


def main() -> None:
    logging.basicConfig(format="%(message)s", handlers=[_StandardError()], level=logging.WARNING)
    logging.getLogger("framewatch").setLevel(logging.INFO)
    # These log every retry; what finally fails is raised and reported.
    for client in ("kafka", "aiokafka", "waitress.queue"):
        logging.getLogger(client).setLevel(logging.CRITICAL)
    logging.getLogger("faust").setLevel(logging.ERROR)
    # What the decoders print is reported in our own words.
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
    os.environ.setdefault("OPENCV_LOG_LEVEL", "SILENT")
    try:
        app(prog_name="framewatch")
    except (ChildProcessError, ConnectionError, TimeoutError) as error:
        logging.error("error: %s", error)
        sys.exit(EXIT_FAILED)
    except (InputError, OSError) as error:
        logging.error("error: %s", error)
        sys.exit(EXIT_FAILED if _should_supervisor_retry(error) else EXIT_BAD_INPUT)
    except Exception as error:
        # Imported here, so that commands without Kafka start faster.
        from kafka.errors import AuthorizationError, KafkaError

        if isinstance(error, AuthorizationError):
            logging.error("error: the Kafka login lacks a permission: %s", error)
            sys.exit(EXIT_BAD_INPUT)
        if isinstance(error, KafkaError):
            logging.error("error: a request to the broker failed: %s", error)
            sys.exit(EXIT_FAILED)
        raise


def _should_supervisor_retry(error: Exception) -> bool:
    """`up` does not restart a child for bad input, so its children report an unreachable broker as a failure."""
    from ..streams.settings import ON_STDIN

    if ON_STDIN not in os.environ:
        return False
    from ..streams.clients import BrokerUnavailableError

    return isinstance(error, BrokerUnavailableError)
