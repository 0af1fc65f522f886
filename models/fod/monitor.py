"""Debris detection on sampled frames, and one incident for each object."""

from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache, partial
from typing import NamedTuple

import numpy as np
from msgspec import Struct, field

from ..errors import InputError
from ..images import data_url
from ..incidents import Alert, Incidents, Moment, ResolutionReason
from ..monitor import Frame, Outcome, SampledState, samples
from ..overlap import attempt
from .clock import SampleTimer
from .confidence import SMALL_NEWCOMER_SHARE, View, needed_score, worth_naming
from .crops import box_in_crop, square_crop
from .detector import Detection, Detector, Search
from .memory import Memory
from .sample import Sample
from .spots import Spots, SpotSizes, is_silenced, scale_spots
from .tracks import CLEAR_SAMPLES, LOST_SECONDS, Ending, Track, follow
from .zone import EVERYWHERE, FittedZone, Zone

MAX_INCIDENTS = 200
GROUP_BYTES = 128 * 2**20
"""Of decoded pictures that wait for a batch to fill."""
LEAST_MERIT = 0.8
"""Of the score that it needs, a detection must have this much to count as a sighting."""
PICTURE_SIDE = 192
INVALID_ZONE = "invalid_zone"
ENDINGS: dict[Ending, tuple[ResolutionReason, str]] = {
    "removed": ("recovered", "removed"),
    "lost": ("expired", f"its place has been out of sight for {LOST_SECONDS // 60} minutes"),
    "crowded_out": ("expired", f"dropped: the camera has {MAX_INCIDENTS} other incidents"),
    "not_debris": ("accepted", "marked as not debris"),
    "accepted": ("accepted", "the camera's new view was accepted"),
    "outside_zone": ("accepted", "outside the camera's configured zone"),
}
"""The resolved alert's `reason` and `summary`, by its `evidence.reason`."""


class Sighting(Struct):
    source: str
    seq: int
    image: str
    detections: list[Detection]
    model: str


class DebrisState(SampledState, kw_only=True):
    tracks: list[Track] = []
    source_wh: tuple[int, int] | None = None
    """The size of picture that the tracks are measured in."""
    incidents: Incidents = field(default_factory=Incidents)
    """Counts the camera's incidents. State format 1 left one open here, without a place: the next object takes it."""

    re_aimed: bool = False
    sample_timer: SampleTimer = field(default_factory=SampleTimer)
    zone_digest: str = ""
    """Of the zone that was applied last. Empty before state format 4."""
    zone_wh: tuple[float, float] | None = None
    """The resolution on which that zone was first valid."""
    zone_incident: Incidents = field(default_factory=Incidents)
    assumed_spot_sizes: dict[str, tuple[int, int]] = {}
    """For each spot without a size of its own, `source_wh` at the time when the spot first appeared."""

    @cached_property
    def memories(self) -> dict[tuple[tuple[int, int], str, str], Memory]:
        """At most one, under the frame size, the model's name and the zone's digest."""
        return {}

    def relearn(self) -> None:
        self.re_aimed = True
        self.memories.clear()

    def incident_slots(self) -> list[Incidents]:
        return [self.incidents, self.zone_incident, *(track.incident for track in self.tracks)]


class _Job(NamedTuple):
    """A sample that waits for its tiles, which are searched together with other cameras'."""

    place: int
    memory: Memory
    view: View
    search: Search


class DebrisMonitor:
    def __init__(
        self,
        detector: Detector,
        every_seconds: float = 0.5,
        zone_of: Callable[[str], Zone] = lambda _: EVERYWHERE,
        spots_of: Callable[[str], Spots] = lambda _: {},
        get_spot_sizes: Callable[[str], SpotSizes] = lambda _: {},
    ) -> None:
        self._spots_of = spots_of
        self._get_spot_sizes = get_spot_sizes
        self._detector, self._every_seconds, self._zone_of = detector, every_seconds, lru_cache(4096)(zone_of)

    def process(self, frames: Sequence[Frame], states: Sequence[DebrisState]) -> list[Outcome]:
        outcomes, detector, group = [Outcome() for _ in frames], self._detector, dict[int, _Job]()

        def finish_group() -> None:
            detector.search_tiles([job.search for job in group.values()])
            for job in group.values():
                outcomes[job.place] = self._inspect(frames[job.place], states[job.place], job)
            group.clear()

        prepare = partial(Sample, prepare=detector.prepare, plan=detector.tiles)
        for index, sample in samples(frames, states, self._every_seconds, prepare, detector.model.compute.thread_count):
            frame, state = frames[index], states[index]
            if id(state) in group:
                finish_group()
            if isinstance(begun := attempt(partial(self._begin, index, frame, state), sample), _Job):
                group[id(state)] = begun
            else:
                outcomes[index] = begun if isinstance(begun, Outcome) else Outcome(error=str(begun))
            tiles = sum(len(job.memory.tiles) - len(job.memory.searched.tiles) for job in group.values())
            held = sum(job.view.picture.pixels.size for job in group.values())
            if tiles >= detector.model.batch_size or held > GROUP_BYTES:
                finish_group()
        finish_group()
        return outcomes

    def _begin(self, index: int, frame: Frame, state: DebrisState, sample: Sample | InputError) -> _Job | Outcome:
        if isinstance(sample, InputError):
            raise sample
        # Before `_memory`, which replaces `state.source_wh`.
        spots = self._get_scaled_spots(frame.source, state, sample.source_wh)
        memory = self._memory(state, sample.source_wh, self._zone_of(frame.source))
        if spots != memory.spots:
            memory.settled, memory.spots = None, spots
        step_seconds = state.sample_timer.advance(frame, self._every_seconds)
        if not (view := memory.look(sample, step_seconds, state.tracks)):
            return Outcome(self._sighting(frame, memory.settled or []))
        lowest = SMALL_NEWCOMER_SHARE * self._detector.min_score
        return _Job(index, memory, view, Search(view.picture, memory.fitted_zone.zone, memory.searched, lowest))

    def _inspect(self, frame: Frame, state: DebrisState, job: _Job) -> Outcome:
        _, memory, view, search = job
        picture, spots, threshold = view.picture, memory.spots, self._detector.min_score
        glimpses = self._detector.conclude(search, partial(worth_naming, view, threshold)).detections
        glimpses = [glimpse for glimpse in glimpses if not is_silenced(glimpse.xyxy, spots)]
        detections = [glimpse for glimpse in glimpses if glimpse.score >= threshold]
        moment = Moment("fod", frame.source, frame.session, frame.seq, frame.captured_at)

        alerts = _dismiss(state, spots, moment)
        alerts += _apply_zone(state, memory.fitted_zone, moment)
        pairs, tracks, settled = follow(state.tracks, glimpses, view), [], view.motion.still
        new = [glimpse for index, glimpse in enumerate(glimpses) if index not in pairs.values()]
        known = [
            (track, glimpses[pairs[index]] if index in pairs else None) for index, track in enumerate(state.tracks)
        ]
        for track, glimpse in [*known, *((Track(tuple(glimpse.xyxy.tolist())), glimpse) for glimpse in new)]:
            merit = _merit(track, glimpse, view, threshold)
            if glimpse and merit >= LEAST_MERIT:
                track.saw(glimpse, view, merit)
                if not track.confirmed and track.convincing and not track.is_part_of(state.tracks):
                    alerts += _open(track, glimpse, view, state, moment)
            elif not track.merits:
                continue
            elif ending := track.missed(view, memory.searched.under_traffic(track.box[None], picture.source_wh)[0]):
                alerts += _resolve(track.incident, ending, moment, _picture(track, view) if ending == "removed" else {})
                continue
            tracks.append(track)
            settled &= merit >= 1 if track.confirmed else LEAST_MERIT <= merit < 1
        for track in sorted((track for track in tracks if track.confirmed), key=lambda track: track.in_sight)[
            :-MAX_INCIDENTS
        ]:
            alerts += _resolve(track.incident, "crowded_out", moment)
            tracks.remove(track)
        state.tracks = tracks
        if not detections and (
            alert := state.incidents.observe(None, moment, open_after=1, resolve_after=CLEAR_SAMPLES)
        ):
            alerts.append(alert)
        memory.settled = detections if settled and not state.incidents.open_id else None
        return Outcome(self._sighting(frame, detections), alerts)

    def _sighting(self, frame: Frame, detections: list[Detection]) -> Sighting:
        return Sighting(frame.source, frame.seq, f"{frame.source}#{frame.seq}", detections, self._detector.name)

    def _get_scaled_spots(self, camera: str, state: DebrisState, frame_wh: tuple[int, int]) -> Spots:
        """Return the camera's spots in the pixels of a frame of `frame_wh`."""
        spots = self._spots_of(camera)
        sizes = {incident_id: size for incident_id, size in self._get_spot_sizes(camera).items() if min(size) > 0}
        state.assumed_spot_sizes = {
            incident_id: state.assumed_spot_sizes.get(incident_id, state.source_wh or frame_wh)
            for incident_id in spots
            if incident_id not in sizes
        }
        return scale_spots(spots, {**sizes, **state.assumed_spot_sizes}, frame_wh)

    def _memory(self, state: DebrisState, source_wh: tuple[int, int], zone: Zone) -> Memory:
        key = (source_wh, self._detector.name, zone.digest)
        if key not in state.memories:
            state.memories.clear()
            fitted_zone = zone.fit_to_frame(source_wh, _get_zone_resolution(state, zone))
            state.memories[key] = Memory(self._detector.tiles(source_wh, fitted_zone.zone), fitted_zone)
            growth, state.source_wh = np.tile(np.divide(source_wh, state.source_wh or source_wh), 2), source_wh
            for track in state.tracks:
                track.xyxy = tuple((track.box * growth).tolist())
        return state.memories[key]


def _get_zone_resolution(state: DebrisState, zone: Zone) -> tuple[float, float] | None:
    """Return the resolution on which `zone` was first valid for this camera, or None if there is none yet."""
    if state.zone_digest == zone.digest:
        return state.zone_wh
    if not state.zone_digest and state.source_wh:
        # Before state format 4, the zone was applied unscaled to frames of this size.
        return zone.fit_to_frame(state.source_wh).reference_wh
    return None


def _apply_zone(state: DebrisState, fitted: FittedZone, moment: Moment) -> list[Alert]:
    """Store the zone's resolution, open or resolve `invalid_zone`, and end the incidents that a new zone excludes."""
    is_new_zone = state.zone_digest not in ("", fitted.digest)
    state.zone_digest = fitted.digest
    state.zone_wh = fitted.reference_wh
    if fitted.error:
        return [] if state.zone_incident.open_id else [_open_invalid_zone(state, fitted.error, moment)]
    alerts = []
    if resolved := state.zone_incident.resolve(moment, "recovered"):
        resolved.summary = "the zone is valid again"
        alerts.append(resolved)
    if is_new_zone or resolved:
        # Detections outside the zone are dropped, so these incidents would stay open until the object is removed.
        outside = [track for track in state.tracks if not fitted.zone.holds(track.box[None])[0]]
        alerts += _end_tracks(state, outside, "outside_zone", moment)
    return alerts


def _open_invalid_zone(state: DebrisState, error: str, moment: Moment) -> Alert:
    # The count is shared with debris, so that two incidents that open on one frame have different ids.
    state.zone_incident = Incidents(count=state.incidents.count)
    alert = state.zone_incident.observe(INVALID_ZONE, moment, open_after=1, resolve_after=1)
    state.incidents.count = state.zone_incident.count
    assert alert
    alert.summary = f"{error}. Until then, the whole frame is searched"
    alert.evidence = {"image_size": state.source_wh}
    return alert


def _dismiss(state: DebrisState, spots: Spots, moment: Moment) -> list[Alert]:
    """End the incidents that an operator has answered."""
    ending = "accepted" if state.re_aimed else "not_debris"
    ended = [track for track in state.tracks if state.re_aimed or track.incident.open_id in spots]
    alerts = _end_tracks(state, ended, ending, moment)
    if state.re_aimed or state.incidents.open_id in spots:
        alerts += _resolve(state.incidents, ending, moment)
    state.re_aimed = False
    return alerts


def _end_tracks(state: DebrisState, tracks: Sequence[Track], ending: Ending, moment: Moment) -> list[Alert]:
    state.tracks = [track for track in state.tracks if track not in tracks]
    return [alert for track in tracks for alert in _resolve(track.incident, ending, moment)]


def _merit(track: Track, glimpse: Detection | None, view: View, threshold: float) -> float:
    if glimpse is None:
        return 0
    return glimpse.score / max(threshold if track.confirmed else needed_score(glimpse, view, threshold), 1e-6)


def _open(track: Track, detection: Detection, view: View, state: DebrisState, moment: Moment) -> list[Alert]:
    track.incident = state.incidents
    alert = track.incident.observe("debris", moment, open_after=1, resolve_after=1)
    state.incidents = Incidents(count=track.incident.count)
    assert alert
    alert.summary = str(detection)
    alert.evidence = {"detections": [detection], "image_size": view.picture.source_wh, **_picture(track, view)}
    return [alert]


def _resolve(
    incident: Incidents, ending: Ending, moment: Moment, evidence: dict[str, object] | None = None
) -> list[Alert]:
    reason, summary = ENDINGS[ending]
    alert = incident.resolve(moment, reason)
    if not alert:
        return []
    alert.summary = summary
    alert.evidence = {"reason": ending, **(evidence or {})}
    return [alert]


def _picture(track: Track, view: View) -> dict[str, object]:
    xyxy = track.box * view.picture.pixels.shape[1] / view.picture.source_wh[0]
    span = max(2 * (xyxy[2:] - xyxy[:2]).max(), PICTURE_SIDE / 2)
    crop = square_crop(view.picture.pixels, xyxy, span, PICTURE_SIDE)
    return {"picture": data_url(crop), "picture_box": box_in_crop(view.picture.pixels, xyxy, span)}
