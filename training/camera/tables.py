"""An evaluation as tables and as a plot."""

from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table

from ...models.errors import InputError
from ...models.files import replacing
from .evaluation import Evaluation, Tally


def show(result: Evaluation) -> None:
    console = Console(markup=False)

    def table(title: str, columns: list[str], rows: list[list[object]]) -> None:
        grid = Table(*columns, title=title, box=box.SIMPLE_HEAD, min_width=60)
        for row in rows:
            grid.add_row(*(_cell(value) for value in row))
        console.print(grid)

    for injection in result.injections:
        title = f"Replays from {injection.how_past} frames back: F1-macro {_cell(injection.f1_macro)}"
        rows = [[name, tally.hits, tally.total, tally] for name, tally in injection.classes.items()]
        table(title, ["class", "detected", "total", "accuracy"], rows)
    clips = [[clip.clip, clip.frames, clip.incidents, clip.mean_mse] for clip in result.untouched]
    table("Untouched clips", ["clip", "frames", "incidents", "mean MSE"], clips)
    lasting = [
        [kind, run.prompt.total, run.flagged, run.prompt, run.passed_afterwards] for kind, run in result.lasting.items()
    ]
    table("Five-second faults on moving cameras", ["fault", "runs", "flagged", "open in 1 s", "passed after"], lasting)
    harmless = [[change, tally.total, tally] for change, tally in result.harmless.items()]
    table("Harmless changes", ["change", "runs", "without incident"], harmless)
    table("Response time in ms, with decoding", list(result.response_ms), [list(result.response_ms.values())])


def plot_curve(result: Evaluation, path: Path) -> None:
    from matplotlib.figure import Figure  # Slow to import.

    scored = [injection for injection in result.injections if injection.f1_macro is not None]
    figure = Figure(figsize=(6, 3.2), layout="constrained")
    axes = figure.subplots()
    reaches = [injection.how_past for injection in scored]
    axes.plot(reaches, [injection.f1_macro or 0 for injection in scored], "o-", label="F1-macro")
    axes.plot(reaches, [injection.classes["past"].share for injection in scored], "s--", label="replays caught")
    axes.set(xlabel="how far back the replay reaches (frames)", ylim=(min(0.7, axes.get_ylim()[0]), 1.01))
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    with replacing(path) as scratch:
        figure.savefig(scratch, dpi=120)


def check_plot_name(path: Path) -> None:
    if path.suffix.lower() not in (".png", ".svg", ".pdf", ".jpg"):
        raise InputError(f"{path}: a plot's name must end in .png, .svg, .pdf or .jpg")


def _cell(value: object) -> str:
    if isinstance(value, Tally):
        return f"{value.share:.2%}" if value.total else "-"
    return "-" if value is None else f"{value:.3f}" if isinstance(value, float) else str(value)
