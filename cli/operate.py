"""`framewatch doctor`, `dead-letters`, `export` and `schemas`."""

import logging
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, Typer

from ..models.errors import EXIT_CHECK_FAILED, InputError
from .console import print_json, print_line
from .options import Broker, DataDir, Device, Json, load_settings, require_training, use_compute

app = Typer()
log = logging.getLogger(__name__)


@app.command()
def doctor(broker: Broker = None, device: Device = None) -> None:
    """Check the broker, topics, workers, models and GPU, and say what to fix."""
    from ..infra.doctor import examine

    settings, failed = load_settings(broker=broker, device=device), False
    logging.getLogger("framewatch").setLevel(logging.WARNING)
    for finding in examine(settings, use_compute(settings)):
        print_line(f"{finding.level:<5} {finding.subject}: {finding.text}")
        failed |= finding.level == "FAIL"
    if failed:
        raise Exit(EXIT_CHECK_FAILED)


@app.command("dead-letters")
def dead_letters(
    source: Annotated[list[str] | None, Option(help="A camera or dataset, or a pattern.")] = None,
    reason: Annotated[str, Option(help="Only those whose reason holds this text.")] = "",
    minutes: Annotated[float | None, Option(min=0.01, help="Only those this recent.")] = None,
    replay: Annotated[bool, Option("--replay", help="Send their records again.")] = False,
    json: Json = False,
    broker: Broker = None,
) -> None:
    """List the records that workers refused, or send them again."""
    from ..streams import dead_letters
    from ..streams.sections import matches

    settings = load_settings(broker=broker)
    found = dead_letters.read_dead_letters(settings, minutes and 60 * minutes)
    letters = (each for each in found if reason in each.reason and matches(each.source or "", source or ["*"]))
    if replay:
        log.info("sent %d records again; retention has deleted %d", *dead_letters.replay(settings, letters))
        return
    for letter in letters:
        if json:
            print_json(letter)
        else:
            print_line(
                f"{letter.topic}/{letter.partition} offset {letter.offset}  {letter.source or '-'}: {letter.reason}"
            )


@app.command()
def export(
    output: Annotated[Path, Argument(help="A new folder, which becomes a COCO dataset.")],
    drifted: Annotated[bool, Option(help="Frames that drifted, with the debris detector's boxes.")] = True,
    not_debris: Annotated[bool, Option("--not-debris/--skip-not-debris", help="Pictures marked so.")] = True,
    data_dir: DataDir = None,
) -> None:
    """Export what the console has collected as a dataset for `train fod`."""
    require_training()
    import base64

    from ..models.fod import Detector
    from ..streams.console.app import HISTORY_FILE
    from ..streams.console.history import History
    from ..training.fod.feedback import write_feedback

    settings = load_settings(data_dir=data_dir)
    if not (path := settings.data_file(HISTORY_FILE)).is_file():
        raise InputError(f"{path}: no console has kept its history here; give its --data-dir")
    history, fod = History(path), settings.fod
    marked = (each["alerts"][0]["evidence"].get("picture", "") for each in (history.not_debris() if not_debris else ()))
    pictures = (base64.b64decode(url.partition(",")[2]) for url in marked)
    detector = Detector(fod.model, use_compute(settings), fod.min_score, fod.smallest_object)
    count = write_feedback(output, pictures, history.drifted_frames() if drifted else (), detector)
    log.info("wrote %d images; boxes in the drifted ones are model-labelled, so correct them before training", count)


@app.command()
def schemas(folder: Annotated[Path, Argument(help="Gets a file for each topic.")]) -> None:
    """Write the JSON Schemas of the messages."""
    import json

    from ..models.files import replacing
    from ..streams.schemas import schemas

    for name, schema in schemas().items():
        with replacing(folder / f"{name}.json") as scratch:
            scratch.write_text(json.dumps(schema, indent=1) + "\n")
