import subprocess
import sys

import pytest
from support import framewatch, jpegs, json_lines, street, write_images, write_video

from framewatch.infra.broker import free_port


def imported_by(statement):
    script = f"{statement}; import sys; print(*sys.modules)"
    return set(
        subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    )


def test_help_imports_nothing_heavy():
    assert not imported_by("import framewatch.cli.main") & {"numpy", "cv2", "onnxruntime", "kafka", "faust", "pydantic"}


def test_workers_and_the_demo_import_no_torch():
    assert "torch" not in imported_by(
        "import framewatch.streams.worker, framewatch.cli.demo_run, framewatch.training.camera.tables"
    )


def test_the_monitors_import_no_kafka():
    modules = imported_by("import framewatch.models.camera, framewatch.models.fod, framewatch.models.drift.monitor")
    assert not modules & {"kafka", "faust", "torch"}


def test_scan_prints_a_line_per_frame(tmp_path):
    frames = list(street()[:60])
    frames[40] = frames[40] * 0
    video = write_video(tmp_path / "12:30 ночь.avi", frames).name
    lines = json_lines(framewatch("camera", "scan", video, "--json"))
    assert [(line["frame"], line["anomalous"]) for line in lines] == [(index, index == 40) for index in range(60)]
    assert lines[40]["kind"] == "black"
    assert lines[40]["mse"] > 20 * lines[39]["mse"]
    assert lines[40]["ssim"] < 0.1 < lines[39]["ssim"]
    assert len(json_lines(framewatch("camera", "scan", video, "--fps", 2, "--json"))) == 12


def test_the_report_shows_evidence_and_keeps_names_as_text(tmp_path):
    images = jpegs([*street()[:30], street()[0] * 0, *street()[31:60]])
    images[50] = b"not a picture"
    folder = write_images(tmp_path / "<script>alert(1)", images)
    done = framewatch("camera", "scan", folder, "--fps", 10, "--report", "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "frame50.jpg: not a readable" in done.stderr
    assert (page.count("<img"), page.count("<svg"), page.count("<script")) == (2, 1, 0)
    assert "black at 3.00 s" in page
    assert "Resolved at 4.00 s" in page


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["camera", "scan", "missing.mp4"], "no such file"),
        (["camera", "scan", "notes.txt"], "cannot be opened as a video"),
        (["camera", "scan", "."], "holds no"),
        (["drift", "compare", "notes.txt", "."], "not a baseline"),
        (["worker", "drift", "--baseline", "notes.txt"], "not a baseline"),
        (["send", "notes.txt"], "either --camera"),
        (["demo", "--source", "missing.mp4"], "no such file"),
    ],
)
def test_bad_input_exits_with_two_and_a_message(tmp_path, arguments, message):
    (tmp_path / "notes.txt").write_text("hello")
    done = framewatch(*arguments, status=2)
    assert message in done.stderr
    assert not done.stdout


def test_a_stream_that_does_not_open_leaks_no_password():
    done = framewatch("camera", "scan", f"rtsp://admin:hunter2@127.0.0.1:{free_port()}/live", status=2)
    assert "hunter2" not in done.stderr


def test_scan_accepts_the_rate_of_an_hourly_webcam(tmp_path):
    directory = write_images(tmp_path / "hourly", jpegs(street()[:2]))
    lines = json_lines(framewatch("camera", "scan", directory, "--fps", 0.00028, "--json"))
    assert [line["seconds"] for line in lines] == pytest.approx([0, 1 / 0.00028])
