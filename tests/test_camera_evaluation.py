from collections import Counter

import numpy as np
import pytest
from support import framewatch, json_lines, street, write_video

from framewatch.models.camera import Predictor
from framewatch.training.camera import feeds
from framewatch.training.camera.evaluation import Tally, evaluate, f1_macro
from framewatch.training.camera.watchers import Seen, monitor_watcher, paper_watcher


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("clips") / "drive.avi", street())


@pytest.mark.parametrize(
    ("table", "published"),
    [
        ([(1279, 1350), (20, 20), (17, 17), (19, 19), (16, 19)], 0.85),
        ([(1579, 1800), (17, 17), (15, 15), (13, 13), (16, 16)], 0.81),
        ([(141, 265), (19, 19), (21, 21), (19, 19), (13, 13)], 0.77),
    ],
)
def test_f1_macro_reproduces_the_papers_tables(table, published):
    classes = {name: Tally(*row) for name, row in zip((feeds.NORMAL, *feeds.INJECTED), table, strict=True)}
    assert f1_macro(classes) == pytest.approx(published, abs=0.006)


def test_the_protocol_replaces_one_frame_in_twenty_after_a_clean_start(clip):
    footage = feeds.Footage(clip, None)
    plans = [feeds.plan_injections(footage, 50, np.random.default_rng(seed)) for seed in range(400)]
    counts = Counter(kind for plan in plans for kind in plan.values())
    assert list(counts.values()) == pytest.approx([400 * 90 * 0.05 / 4] * 4, rel=0.15)
    assert min(place for plan in plans for place in plan) == 30
    assert min(place for plan in plans for place, kind in plan.items() if kind == "past") == 50
    sent = list(feeds.injected(footage, {60: "past", 61: "black", 62: "black"}, 50, np.random.default_rng(0)))
    assert len({frame.image for frame in sent}) == len(sent)


@pytest.mark.parametrize("alarm", [False, True])
def test_a_watcher_that_always_or_never_alarms_scores_badly(clip, alarm):
    result = evaluate(
        lambda feed: (Seen(sent.truth, sent.seconds, alarm) for sent in feed), [feeds.Footage(clip, None)], [5], 2, 1
    )
    assert result.injections[0].f1_macro < 0.65
    assert result.lasting["blurred"].flagged.share == result.untouched[0].incidents == alarm


def test_the_papers_rule_catches_single_frames_but_no_freeze(clip):
    watch, footage = paper_watcher(Predictor("previous-frame")), feeds.Footage(clip, None)
    attacked = watch(feeds.injected(footage, {50: "black", 70: "white"}, 25, np.random.default_rng(0)))
    assert [frame.flagged for frame in attacked if frame.truth in feeds.INJECTED] == [True, True]
    frozen = watch(feeds.with_fault(footage, "frozen", 50, 0))
    assert [frame.flagged for frame in frozen if frame.truth == "frozen"] == [False] * 50


def test_the_command_prints_tables_and_plots_the_curve(clip, tmp_path):
    options = ("--injections", 2, "--lasting", 1, "--how-past", 5, "--how-past", 50)
    assert "F1-macro" in framewatch("camera", "evaluate", clip, *options, "--plot", "curve.png").stdout
    assert (tmp_path / "curve.png").read_bytes().startswith(b"\x89PNG")
    (result,) = json_lines(framewatch("camera", "evaluate", clip, *options, "--json"))
    assert all(table["f1_macro"] > 0.9 for table in result["injections"])


@pytest.mark.parametrize("fps", [None, 6, 2])
def test_untouched_validation_clips_raise_no_incident_and_beat_the_previous_frame(data, predictor, fps):
    clips = feeds.read_footage([data / "video" / "val"], fps)
    assert len(clips) == 5
    for clip in clips:
        sent = list(feeds.untouched(clip))
        ours, naive = (list(monitor_watcher(each)(sent))[1:] for each in (predictor, Predictor("previous-frame")))
        assert not any(seen.flagged for seen in ours)
        assert sum(seen.mse for seen in ours) < sum(seen.mse for seen in naive)
        clip.release()


def test_a_drones_turn_over_plain_ground_is_no_cover(data, predictor):
    clips = feeds.read_footage([data / "video" / "train" / "drone_down_checker.mp4"], None)
    assert not any(seen.flagged for seen in monitor_watcher(predictor)(feeds.untouched(clips[0])))
