"""Cameras listed in the settings, and the sender while the broker is away."""

import socket
import threading
import time
from contextlib import contextmanager, suppress

import httpx
import pytest
from cluster import Cluster
from programs import http_server, listens, program, started
from support import jpegs, street, wait_for, write_images, write_video

from framewatch.infra.broker import EmbeddedBroker, free_port
from framewatch.models.sources import Source
from framewatch.streams.sender import Sender
from framewatch.streams.wire import Outgoing


def frames_of(cluster, camera):
    return [record for record in cluster.records("frames") if record.key == camera.encode()]


def sessions_of(cluster, camera):
    return {dict(record.headers)["session"] for record in frames_of(cluster, camera)}


@contextmanager
def rtsp_camera(folder, port, video):
    (config := folder / "mediamtx.yml").write_text(
        f"""
rtspAddress: 127.0.0.1:{port}
rtspTransports: [tcp]
rtmp: false
hls: false
webrtc: false
srt: false
authInternalUsers: [{{user: admin, pass: hunter2, permissions: [{{action: publish}}, {{action: read}}]}}]
paths: {{live: }}
"""
    )
    publish = [program("ffmpeg"), "-re", "-stream_loop", -1, "-i", video, "-c:v", "libx264", "-preset", "ultrafast"]
    publish += ["-g", 5, "-pix_fmt", "yuv420p", "-f", "rtsp", "-rtsp_transport", "tcp"]
    with started(program("mediamtx"), config):
        wait_for(lambda: listens(port))
        with started(*publish, f"rtsp://admin:hunter2@127.0.0.1:{port}/live"):
            yield


def test_an_rtsp_camera_that_stops_is_read_again_and_its_password_shows_nowhere(cluster, tmp_path):
    port, video = free_port(), write_video(tmp_path / "clip.avi", street())
    (tmp_path / "framewatch.toml").write_text(
        f"""
        cameras.gate.source = "rtsp://admin:hunter2@127.0.0.1:{port}/live"
        cameras.locked.source = "rtsp://admin:hunter2x@127.0.0.1:{port}/live?password=hunter2"
        """
    )
    with rtsp_camera(tmp_path, port, video):
        cluster.start("cameras", OPENCV_FFMPEG_LOGLEVEL="48", OPENCV_FFMPEG_DEBUG="1", OPENCV_LOG_LEVEL="DEBUG")
        wait_for(lambda: len(frames_of(cluster, "gate")) > 5)
        assert cluster.metric("cameras", "reader_connected") == {("gate",): 1, ("locked",): 0}
    wait_for(lambda: not cluster.metric("cameras", "reader_connected")["gate",])
    with rtsp_camera(tmp_path, port, video):
        wait_for(lambda: len(sessions_of(cluster, "gate")) == 2)
    assert "camera locked: rtsp://" in cluster.log()
    assert "hunter2" not in cluster.log() + httpx.get(f"{cluster.address_of('cameras')}/metrics").text


def stream_mjpeg(request):
    request.send_response(200)
    request.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
    request.end_headers()
    with suppress(ConnectionError):
        for image in jpegs(street()) * 20:
            head = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(image)}\r\n\r\n"
            request.wfile.write(head.encode() + image + b"\r\n")
            time.sleep(0.02)


def test_cameras_that_hang_or_are_missing_hold_up_no_other(cluster, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as mute, http_server(stream_mjpeg) as url:
        hanging = [f'cameras.hangs-{n}.source = "http://127.0.0.1:{mute.getsockname()[1]}/"' for n in range(4)]
        working = [f'cameras.web.source = "{url}/video"', 'cameras."w*".pavement = true']
        working += ['cameras.file = { source = "clip.avi", fps = 5 }', 'cameras.absent.source = "absent.mp4"']
        write_video(tmp_path / "clip.avi", street()[:20])
        (tmp_path / "framewatch.toml").write_text("\n".join(hanging + working))
        process = cluster.start("cameras")
        wait_for(lambda: frames_of(cluster, "web") and frames_of(cluster, "file"))
        # The hanging ones have not even timed out once.
        assert not any(cluster.metric("cameras", "reader_failures_total")[f"hangs-{n}",] for n in range(4))
        wait_for(lambda: "camera file: sent to its end" in cluster.log())
        wait_for(lambda: len(frames_of(cluster, "file")) == 10)
        assert ("pavement", b"true") in frames_of(cluster, "web")[0].headers
        wait_for(lambda: cluster.metric("cameras", "reader_failures_total")["hangs-0",])
        assert 2 < cluster.metric("cameras", "reader_failures_total")["absent",] < 10
        process.terminate()
        assert process.wait(20) == 0


def test_a_watched_folder_gives_each_picture_once_across_a_restart(cluster, tmp_path):
    images = jpegs(street()[:14])
    folder = write_images(tmp_path / "drop box", images[:11])
    (folder / "broken.jpg").write_bytes(b"no picture")
    (tmp_path / "framewatch.toml").write_text('cameras.drop.watch = "drop box"')
    process = cluster.start("cameras")
    wait_for(lambda: cluster.metric("cameras", "reader_frames_total")["drop",])
    process.kill()
    write_images(folder / "later", images[11:])
    cluster.start("cameras")
    wait_for(lambda: len(frames_of(cluster, "drop")) >= 14)
    assert [record.value for record in frames_of(cluster, "drop")] == images
    assert cluster.log().count("broken.jpg") == 1


@pytest.mark.parametrize(
    "url",
    [
        "rtsp://a:hunter2@h/x",
        "rtsp://a:hun/ter2@h",
        "http://h/v?pw=hun@ter2",
        "rtsp://h/user=a&password=hunter2",
        "rtsp://a:h@ter2@h",
    ],
)
def test_a_source_is_named_without_its_password(url):
    assert "ter2" not in Source(url).name


def test_with_the_broker_down_live_frames_drop_oldest_first_and_files_wait(tmp_path):
    port, block = free_port(), bytes(2**19)
    with EmbeddedBroker(tmp_path / "kafka", port) as broker, Cluster(broker.address, "t", tmp_path) as cluster:
        cluster.settings.sender.buffer_mib = 4
        live, patient = Sender(cluster.settings), Sender(cluster.settings)

    def record(camera, number):
        return Outgoing("t.frames", camera, block, [("seq", b"%d" % number)])

    def send_file():
        with patient:
            for number in range(40):
                patient.send(record(b"file", number))

    (waiting := threading.Thread(target=send_file, daemon=True)).start()
    for number in range(100):
        live.outbox.offer(record(b"live", number))
        assert live.outbox.buffered_bytes < 12.6 * 2**20
    waiting.join(1)
    assert waiting.is_alive()
    with EmbeddedBroker(tmp_path / "kafka", port) as broker, Cluster(broker.address, "t", tmp_path) as cluster:
        with live:
            waiting.join(90)
        file, kept = ([int(each.headers[0][1]) for each in frames_of(cluster, name)] for name in ("file", "live"))
    assert file == list(range(40))
    assert kept == [*range(16), *range(93, 100)]
    assert live.outbox.dropped == {b"live": 77}
