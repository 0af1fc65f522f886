"""Footage in, alerts out, on the real broker."""

import numpy as np
from support import jpegs, json_lines, street, wait_for, write_images, write_video

from framewatch.models.images import decode, encode_jpeg
from framewatch.models.sources import Source
from framewatch.training.datasets import load, read_dataset
from framewatch.training.simulator.pavement import drop_screwdriver, pavement
from framewatch.training.simulator.street import Street


def changes(cluster):
    return [(alert["monitor"], alert["source"], alert["kind"], alert["state"]) for alert in cluster.read("alerts")]


def test_injected_frames_raise_camera_alerts(cluster, optional_data):
    clip = optional_data and optional_data / "video/val/kitti_raw_residential.mp4"
    frames = [shot.picture for shot in Source(clip)] if clip else list(street(count=268))
    attacks = {60: "black", 100: "white", 140: "solid_colour", 220: "replay"}
    frames[220] = frames[70]
    for place, colour in {60: 0, 100: 255, 140: (200, 30, 120)}.items():
        frames[place] = np.full_like(frames[0], colour)
    # Key and value alone, as kcat would send them.
    for image in jpegs(frames):
        cluster.send("frames", "bus 7/front", image)
    cluster.worker("camera")
    cluster.drain("camera")

    verdicts = cluster.read("verdicts")
    assert [(verdict["camera"], verdict["seq"]) for verdict in verdicts] == [("bus 7/front", seq) for seq in range(268)]
    assert [verdict["anomalous"] for verdict in verdicts] == [seq in attacks for seq in range(268)]
    assert changes(cluster) == [
        ("camera", "bus 7/front", kind, state) for kind in attacks.values() for state in ("opened", "resolved")
    ]
    headers, alert = dict(cluster.records("alerts")[0].headers), cluster.read("alerts")[0]
    assert headers["ce_id"].decode() == alert["id"]
    assert (headers["ce_specversion"], headers["content-type"]) == (b"1.0", b"application/json")
    assert (headers["ce_source"], headers["ce_type"]) == (
        b"/framewatch/camera/bus%207%2Ffront",
        b"framewatch.camera.incident.opened",
    )


def test_debris_raises_alerts_on_pavement_cameras_only(cluster, optional_data, tmp_path):
    if optional_data:
        pixels = load(read_dataset(optional_data / "fod/foda_voc", "val")[0].path).pixels
    else:
        pixels = pavement(np.random.default_rng(7), (480, 270))
        drop_screwdriver(pixels, (300, 170), 80, 0.6)
    images = jpegs([pixels] * 20)
    cluster.worker("fod")
    cluster.run("send", write_images(tmp_path / "runway", images), "--camera", "runway", "--pavement")
    cluster.send_frames("taxiway", images, fps=1, pavement="true")
    cluster.send_frames("lobby", images, fps=1)
    cluster.drain("fod")

    sightings = cluster.read("detections")
    assert sorted(sighting["source"] for sighting in sightings) == ["runway"] * 20 + ["taxiway"] * 20
    assert np.mean([bool(sighting["detections"]) for sighting in sightings]) > 0.8
    opened = sorted(change for change in changes(cluster) if change[3] == "opened")
    assert opened == [("fod", camera, "debris", "opened") for camera in ("runway", "taxiway")]


def test_night_drifts_from_a_day_baseline_and_unseen_day_does_not(cluster, optional_data, tmp_path):
    if optional_data:
        day, night = (
            [shot.picture for shot in Source(optional_data / "conditions" / name)]
            for name in ("webcam_day", "webcam_night")
        )
    else:
        day, night = (
            [encode_jpeg(Street(seed, 5, (320, 180)).render(0, dark)) for seed in range(200)] for dark in (0, 1)
        )
    seen, unseen, night = day[::2], day[1::4], night[::4]
    cluster.run("drift", "baseline", write_images(tmp_path / "day", seen), "-o", "day.baseline")
    for _ in range(2):
        cluster.worker("drift", "--baseline", tmp_path / "day.baseline")
    cluster.run("send", write_images(tmp_path / "unseen", unseen), "--dataset", "unseen day")
    shuffled = np.random.default_rng(0).permutation([*range(len(night) + 1), 3, 4])
    for index in shuffled.tolist():
        image = night[index] if index < len(night) else b"broken"
        cluster.send("dataset-images", None, image, dataset="night", batch="1", index=index, count=len(night) + 1)
    cluster.send_frames("gate", night[:40], fps=1)
    cluster.drain("drift")

    results = {result["source"]: result for result in cluster.read("drift")}
    assert {source: result["drifted"] for source, result in results.items()} == {
        "unseen day": False,
        "night": True,
        "gate": True,
    }
    assert (results["night"]["images"], results["night"]["unreadable"]) == (len(night), 1)
    assert set(changes(cluster)) == {("drift", source, "drift", "opened") for source in ("night", "gate")}
    assert {letter["source"] for letter in cluster.read("dead-letters")} == {"night"}
    (offline,) = json_lines(cluster.run("drift", "compare", "day.baseline", tmp_path / "unseen", "--json"))
    np.testing.assert_allclose(results["unseen day"]["fid"], offline["fid"], rtol=1e-5)


def test_groups_own_baselines_and_learning_through_kafka(cluster, tmp_path):
    day, night = jpegs(street()), jpegs([frame // 5 for frame in street()])
    cluster.send_frames("gate-a", day[::2], fps=1)
    cluster.run("drift", "baseline", "--camera", "gate-a", "-o", "gate.baseline", "--extractor", "mobilenet")
    assert "no recent frame" in cluster.run("drift", "baseline", "--camera", "none", "-o", "x", status=2).stderr
    (tmp_path / "framewatch.toml").write_text(
        """
        drift.window = 16
        cameras.gate-a.baseline = "gate.baseline"
        cameras."yard-*".drift = false
        groups.yard = { cameras = ["yard-*"], baseline = "gate.baseline", window = 32 }
        """
    )
    for camera in ("yard-1", "yard-2"):
        cluster.send_frames(camera, night[:24], fps=1)
    cluster.send_frames("roof", [*day[::3], *day[1::3], *night[::3]], fps=1)
    cluster.worker("drift")
    cluster.drain("drift")

    results = cluster.read("drift")
    assert {(each["scope"], each["source"], each["images"]) for each in results} == {
        ("camera", "gate-a", 16),
        ("camera", "roof", 16),
        ("group", "yard", 32),
    }
    assert sorted(changes(cluster)) == [("drift", source, "drift", "opened") for source in ("roof", "yard")]
    assert "learning its own" in next(each for each in results if each["source"] == "roof")["note"]
    for alert in cluster.read("alerts"):
        assert "brightness" in [change["property"] for change in alert["evidence"]["changes"]]
        assert alert["evidence"]["unusual"][0]["picture"].startswith("data:image/jpeg")


def test_send_and_alerts_commands(cluster, tmp_path):
    frames = [*street()[:30], *[street()[0] * 0] * 20, *street()[50:70]]
    cluster.worker("camera")
    assert (
        "sent 70 frames" in cluster.run("send", write_video(tmp_path / "drive.avi", frames), "--camera", "bus").stderr
    )
    cluster.drain("camera")
    assert decode(cluster.records("frames")[0].value).source_wh == (320, 180)
    repeated = cluster.records("alerts")[0]
    cluster.producer.send(repeated.topic, repeated.value, repeated.key, repeated.headers).get(30)
    alerts = json_lines(cluster.run("alerts", "--no-follow", "--json"))
    assert [(alert["state"], alert["kind"], alert["seq"]) for alert in alerts] == [
        ("opened", "black", 30),
        ("resolved", "black", 59),
    ]


def test_bad_records_become_dead_letters_and_the_stream_goes_on(cluster):
    good = jpegs(street()[:2])
    # Bytes after the end of a JPEG are ignored, which makes a picture of exactly the limit.
    largest = good[1].ljust(16 * 2**20, b"\0")
    for key, value in [("bus", good[0]), (None, good[0]), ("bus", None), ("bus", good[0][:2000]), ("bus", largest)]:
        cluster.send("frames", key, value, partition=0, pavement="true")
    for monitor in ("camera", "fod"):
        cluster.worker(monitor)
    for monitor in ("camera", "fod"):
        cluster.drain(monitor)
    assert [verdict["seq"] for verdict in cluster.read("verdicts")] == [0, 4]
    letters = sorted((letter["offset"], letter["reason"]) for letter in cluster.read("dead-letters"))
    assert letters == [
        (1, "the key (camera id) is missing"),
        (2, "the image is empty"),
        (3, "the JPEG image is damaged or cut short"),
    ]


def test_signal_loss_is_raised_by_timer_even_after_a_restart(cluster):
    images = jpegs(street())
    cluster.send_frames("bus", images[:20])
    worker = cluster.worker("camera")
    cluster.drain("camera")
    worker.terminate()
    worker.wait(20)
    cluster.worker("camera", FRAMEWATCH_CAMERA__SIGNAL_LOSS_SECONDS="3")
    wait_for(lambda: changes(cluster))
    cluster.send_frames("bus", images[60:80], first=60)
    wait_for(lambda: len(changes(cluster)) >= 2)
    assert changes(cluster)[:2] == [("camera", "bus", "signal_loss", state) for state in ("opened", "resolved")]
