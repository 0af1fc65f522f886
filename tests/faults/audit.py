"""Every topic, against what the same frames give without any disturbance."""

import json
from collections import defaultdict

from framewatch.models.runtime import Compute
from framewatch.streams.control import Controls
from framewatch.streams.monitors import STAGES
from framewatch.streams.state import PartitionStates
from framewatch.streams.wire import Incoming

from .rig import BATCH_IMAGES

POISON_REASON = "internal error: ZeroDivisionError: planted bug"


def undisturbed(rig):
    """By topic, the values that the workers' stages make of the frames."""
    topics = defaultdict(list, {rig.topics.frames: rig.sent})
    # A monitor falls back on the record's timestamp when the capture time is false.
    timestamps = {(record.key, tuple(record.headers)): record.timestamp for record in rig.cluster.records("frames")}
    for build in STAGES.values():
        for stage in build(rig.settings, Compute("cpu", 1), Controls()):
            stage.partitions[0] = PartitionStates(stage.state_type, {})
            for offset, (topic, key, value, headers, _) in enumerate(topics[stage.input_topic]):
                timestamp = timestamps.get((key, tuple(headers)), 0) / 1000
                for output in stage.process([Incoming(topic, 0, offset, timestamp, key, value, dict(headers))]):
                    topics[output.topic].append(output)
    return topics


def audit(rig):
    """What is wrong; nothing, if the guarantees held."""
    expected = undisturbed(rig)
    problems = []
    last_seqs = {record.key.decode(): int(dict(record.headers)["seq"]) for record in rig.sent}

    def both(topic):
        return [json.loads(each.value) for each in expected[f"{rig.topics.prefix}.{topic}"]], rig.cluster.read(topic)

    def compare(what, wanted, found):
        if not wanted or wanted != found:
            problems.append(
                f"{what}: of {len(wanted)}, missing {sorted(wanted - found)[:3]}, besides {sorted(found - wanted)[:3]}"
            )

    def fields(records, *names):
        return {json.dumps([record[name] for name in names or record]) for record in records}

    answered = fields(rig.cluster.read("verdicts"), "camera", "seq") | fields(
        rig.cluster.read("dead-letters"), "source", "seq"
    )
    compare(
        "frames answered",
        {json.dumps([each.key.decode(), int(dict(each.headers)["seq"])]) for each in rig.sent}
        | {json.dumps([camera, seq]) for _, camera, seq in rig.poisoned},
        answered,
    )
    compare("verdicts", *map(fields, both("verdicts")))
    expected_letters, letters = (fields(each, "monitor", "source", "seq", "reason") for each in both("dead-letters"))
    compare(
        "dead letters", expected_letters | {json.dumps([*letter, POISON_REASON]) for letter in rig.poisoned}, letters
    )
    compare("debris samples", *(fields(each, "source", "seq") for each in both("detections")))
    wanted, found = both("drift")
    windows = [each for each in found if each["scope"] == "camera"]
    compare("drift windows", *(fields(each, "source", "seq", "drifted") for each in (wanted, windows)))
    batches = [each for each in found if each["scope"] == "dataset"]
    compare(
        "batches",
        {json.dumps([name, BATCH_IMAGES, 0]) for name in rig.batches},
        fields(batches, "batch", "images", "missing"),
    )

    wanted, found = both("alerts")
    # The cameras do fall silent after their last frame.
    found = [
        alert
        for alert in found
        if alert["source"] != "shots"
        and (alert["kind"], alert["seq"]) != ("signal_loss", last_seqs.get(alert["source"]))
    ]
    compare("notifications", {alert["id"] for alert in found}, rig.wait_for_notifications(found))
    for monitor in STAGES:
        chosen = ([each for each in alerts if each["monitor"] == monitor] for alerts in (wanted, found))
        compare(f"{monitor} alerts", *(fields(each, "source", "kind", "state", "incident", "id") for each in chosen))
    if idle := [monitor for monitor, process in rig.workers if process.poll() is not None]:
        problems.append(f"workers exited without cause: {idle}")
    return problems
