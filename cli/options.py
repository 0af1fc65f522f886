"""Options that several commands share, and the settings they lead to."""

from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from ..models.errors import InputError

if TYPE_CHECKING:
    from ..models.runtime import Compute
    from ..streams.settings import Settings

Broker = Annotated[str | None, Option(metavar="HOST:PORT", help="An existing Kafka cluster.")]
Port = Annotated[int, Option(min=0, max=65535, help="The embedded broker's port on 127.0.0.1.")]
DataDir = Annotated[Path | None, Option(help="Where the embedded broker, the console and the webhook keep their data.")]
Device = Annotated[str | None, Option(metavar="NAME", help="auto, cpu, cuda, tensorrt, or a plugin like webgpu.")]
Threads = Annotated[int | None, Option(help="Default: the CPU quota.")]
Baseline = Annotated[Path | None, Option(help="A file made by `drift baseline`.")]
Fps = Annotated[float | None, Option(min=1e-6, max=1000, help="Thin a video to this rate, or give a folder's rate.")]
CameraModel = Annotated[str | None, Option(help="An ONNX file, 'default', 'paper' or 'previous-frame'.")]
Sensitivity = Annotated[float | None, Option(help="From 0 (fewest alarms) to 1. Default 0.5.")]
Json = Annotated[bool, Option("--json", help="Print JSON lines.")]
Seed = Annotated[int, Option(min=0)]
Dataset = Annotated[Path, Argument(help="A VOC, YOLO or COCO dataset.")]
Split = Annotated[str | None, Option(help="The split to read, or several with commas between.")]
Backgrounds = Annotated[list[Path] | None, Option(help="A folder of empty pavement; may be repeated.")]
Backbone = Annotated[Path | None, Option(help="A folder with the pretrained weights, in place of Hugging Face.")]


def require_training() -> None:
    if not all(find_spec(module) for module in ("torch", "timm", "onnxscript", "pycocotools", "pyproj", "yaml")):
        raise InputError("this needs the `train` extra: run `make setup-train`, or `pip install '.[train]'`")


def load_settings(**flags: Any) -> "Settings":
    from ..streams.settings import Settings

    return Settings.load(**flags)


def use_compute(settings: "Settings") -> "Compute":
    from ..models.runtime import Compute

    compute = Compute(settings.device, settings.threads, settings.precision)
    compute.limit_libraries()
    return compute
