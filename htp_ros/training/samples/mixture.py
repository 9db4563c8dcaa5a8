"""The data mixture of stage 2: the recordings, their augmented copies, and each one's weight."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from htp_ros.core.arrays import Floats, Ints, to_complex
from htp_ros.core.recording import Recording
from htp_ros.core.window import Timing
from htp_ros.data.synthetic.junctions import simulate_junction
from htp_ros.data.synthetic.pose_retargeting import PoseLibrary, mark_sideways_walking, match_poses
from htp_ros.data.synthetic.simulate import simulate_building_tracks
from htp_ros.model.config import ModelConfig
from htp_ros.training.samples.dataset import (
    estimate_window_count,
    is_motion_capture,
    mark_subsampled_stamps,
)
from htp_ros.training.samples.looped_walks import make_looped_walk
from htp_ros.training.samples.maneuvers import compute_maneuver_weights, generate_maneuvers
from htp_ros.training.samples.parallel import map_with_generators
from htp_ros.training.samples.sampler import MAX_SCENE_SIZE
from htp_ros.training.samples.sites import PoseRows, RecordingRows, Site, center_poses

# These parts are added in this order, each as a fraction of the mixture up to and including it.
GENERATED_BUILDING_FRACTION = 0.17
GENERATED_JUNCTION_FRACTION = 0.09
MANEUVER_FRACTION = 0.05
LOOPED_WALK_FRACTION = 0.02
MOTION_CAPTURE_FRACTION = 0.14

MAPPED_SITE_WEIGHT = 2.0  # relative to a site without a map, from which there is less to learn
# People of one message who count towards a mapped site's weight. A dense flow in a corridor has
# many windows, and all of them show the same thing.
MAPPED_SITE_MAX_PEOPLE = 3
RETARGETING_PERIOD = 0.2  # seconds between the stamps that get a retargeted pose
WINDOWS_PER_GENERATED_SCENE = 6_000  # windows sampled in a run, per generated site or group
MAX_GENERATED_BUILDINGS = 80
MAX_GENERATED_JUNCTIONS = 64
FAST_BUILDING_PROBABILITY = 0.15  # that a generated building's people hurry
_BUILDING_DURATION = 150.0  # seconds
_JUNCTION_WALKER_COUNT = 70
_SIDEWAYS_CAPTURE_WEIGHT = 0.2


class _SiteVariant(NamedTuple):
    length_scale: float  # of all positions, and so of speeds: recordings have almost no runners
    time_scale: float  # of all stamps; negative to reverse time
    weight: float  # fraction of the site's weight


# Equal variants differ in the poses that they are given.
_SITE_VARIANTS = (
    *[_SiteVariant(1.0, 1.0, 0.3)] * 2,
    _SiteVariant(1.0, -1.0, 0.28),
    _SiteVariant(0.65, 1.0, 0.04),
    _SiteVariant(1.7, -1.0, 0.05),
    _SiteVariant(3.0, 1.0, 0.03),
)
# For a site with a map or a fast sensor.
_UNSCALED_SITE_VARIANTS = (_SiteVariant(1.0, 1.0, 0.75), _SiteVariant(1.0, -1.0, 0.25))


class _Retargeting(NamedTuple):
    library_fraction: float  # of the pose library; a smaller one fits tracks less closely
    continuity: float  # as for `attach_mocap_poses`


# Recordings take these in rotation. A model that saw only close fits would trust a wrong pose over
# a clean track.
_RETARGETINGS = (
    _Retargeting(1.0, 1.0),
    _Retargeting(0.05, 1.0),
    _Retargeting(0.3, 1.0),
    _Retargeting(0.02, 1.0),
    _Retargeting(0.1, 0.0),
)
_GENERATED_SITES_PER_POSED_SITE = 4  # a few are enough to show skeletons among walls


@dataclass(frozen=True)
class SceneAugmentation:
    """How much generated data is added to the recordings."""

    maneuver_weight: float  # multiplies MANEUVER_FRACTION
    total_window_count: float  # sampled in the whole run, which limits what is worth generating


def build_mixture(
    recordings: Sequence[Recording],
    rng: np.random.Generator,
    model_config: ModelConfig,
    augmentation: SceneAugmentation | None = None,
) -> list[Site]:
    """Group recordings into weighted sites, and give crowds poses from the motion capture.

    Args:
        recordings: Crowds and motion capture clips.
        rng: Source of the generated data and of the retargeted poses.
        model_config: Says whether the model takes skeletons and scene context.
        augmentation: If given, add rescaled and reversed copies of the sites, generated
            buildings, junctions, maneuvers and looped walks.
    """
    timing = model_config.timing
    uses_skeletons = model_config.skeleton != "none"
    capture_clips = [
        recording
        for recording in recordings
        if is_motion_capture(recording) and not (recording.map or recording.is_in_place)
    ]
    capture_sites = [_make_capture_site(clip, timing) for clip in capture_clips]
    crowds = [
        recording for recording in recordings if not is_motion_capture(recording) or recording.map
    ]
    sites = _group_into_sites(crowds, model_config)
    if not sites:
        return [replace(site, kind="open") for site in capture_sites]

    if augmentation:
        sites = [variant for site in sites for variant in _make_site_variants(site, timing)]
        sites = _add_generated_sites(sites, augmentation, model_config, rng)
    if uses_skeletons and capture_clips:
        retargetings = _RETARGETINGS if augmentation else _RETARGETINGS[:1]
        sites = _attach_poses(sites, PoseLibrary(capture_clips), retargetings, rng)
    if augmentation:
        walks = filter(None, map(make_looped_walk, capture_clips))
        walk_sites = [Site.from_recordings([walk], kind="open") for walk in walks]
        sites = _add_sites(sites, walk_sites, LOOPED_WALK_FRACTION)
    sites = _add_sites(sites, capture_sites, MOTION_CAPTURE_FRACTION)
    return sites if uses_skeletons else [_remove_skeletons(site) for site in sites]


def _make_capture_site(clip: Recording, timing: Timing) -> Site:
    """Weight each moment of `clip` by its speed: dancing on the spot says little about paths."""
    recording = RecordingRows.from_recording(clip)
    poses = recording.poses
    assert poses is not None
    if not len(poses.stamps):
        return Site([recording], 0.0, "capture")
    order = poses.stamps.argsort()
    stamps = poses.stamps[order]
    times = stamps[:, None] + timing.step * np.array([-1, 0, 1, 3])
    paths = to_complex(recording.tracks.interpolate_positions(poses.people[order], times))
    velocities = np.nan_to_num(paths[:, 2] - paths[:, 0]) / (2 * timing.step)
    # The speed ahead counts too, so that a person who is about to set off has weight.
    later_speeds = np.abs(paths[:, 3] - paths[:, 1]) / (3 * timing.step)
    weights = np.fmax(np.abs(velocities), later_speeds).clip(max=1) ** 2 + 0.01
    is_sideways = mark_sideways_walking(poses.library[order].astype(np.float32), velocities)
    weights[is_sideways] *= _SIDEWAYS_CAPTURE_WEIGHT

    def compute_stamp_weights(scene_stamps: Floats) -> Floats:
        return np.interp(scene_stamps, stamps, weights)

    weight = float(weights.mean()) * len(recording.tracks.stamps) * recording.tracks.period
    return Site([recording], weight, "capture", None, compute_stamp_weights)


def _group_into_sites(recordings: Sequence[Recording], model_config: ModelConfig) -> list[Site]:
    """Make one site of the recordings that share a map, weighted by its number of windows."""
    groups: list[list[Recording]] = []
    for recording in recordings:
        for group in groups:
            if recording.map and group[0].map == recording.map:
                group.append(recording)
                break
        else:
            groups.append([recording])

    sites = []
    for group in groups:
        uses_map = model_config.use_scene_context and group[0].map
        max_people = MAPPED_SITE_MAX_PEOPLE if uses_map else MAX_SCENE_SIZE
        weight = estimate_window_count(group, model_config.timing, max_people)
        if model_config.use_scene_context:
            # Such a model learns more from many small sites than from one large site.
            weight = weight**0.5 * (MAPPED_SITE_WEIGHT if uses_map else 1)
        sites.append(Site.from_recordings(group, weight))
    return sites


def _make_site_variants(site: Site, timing: Timing) -> list[Site]:
    """Split the weight of `site` among rescaled and reversed copies, unless it has skeletons."""
    first_recording = site.recordings[0]
    if first_recording.poses:
        return [site]
    is_unscaled = site.map or first_recording.tracks.period < timing.step / 2
    return [
        replace(
            site,
            recordings=[rows.rescale(length_scale, time_scale) for rows in site.recordings],
            weight=site.weight * weight,
            # The rescaled copies are too rare to be worth extracting routes for.
            kind=site.kind if length_scale == 1 else "open",
        )
        for length_scale, time_scale, weight in (
            _UNSCALED_SITE_VARIANTS if is_unscaled else _SITE_VARIANTS
        )
    ]


def _add_generated_sites(
    sites: list[Site],
    augmentation: SceneAugmentation,
    model_config: ModelConfig,
    rng: np.random.Generator,
) -> list[Site]:
    """Add maneuvers to `sites`, and buildings and junctions if the model takes maps."""
    scene_count = augmentation.total_window_count / WINDOWS_PER_GENERATED_SCENE
    if model_config.use_scene_context:
        for generate_site, fraction, max_count in (
            (_generate_building_site, GENERATED_BUILDING_FRACTION, MAX_GENERATED_BUILDINGS),
            (_generate_junction_site, GENERATED_JUNCTION_FRACTION, MAX_GENERATED_JUNCTIONS),
        ):
            site_count = int(np.clip(fraction * scene_count, 1, max_count))
            new_sites = map_with_generators(generate_site, range(site_count), rng)
            sites = _add_sites(sites, new_sites, fraction)
    maneuvers = RecordingRows(generate_maneuvers(int(np.clip(scene_count, 20, 300)), rng))
    maneuver_site = Site([maneuvers], 1.0, "maneuvers", None, compute_maneuver_weights)
    return _add_sites(sites, [maneuver_site], MANEUVER_FRACTION * augmentation.maneuver_weight)


def _generate_building_site(_index: int, rng: np.random.Generator) -> Site:
    person_count = int(rng.integers(4, 13))
    tracks, occupancy_map = simulate_building_tracks(
        _BUILDING_DURATION, person_count, RETARGETING_PERIOD, rng
    )
    time_scale = rng.choice([0.5, 2 / 3]) if rng.random() < FAST_BUILDING_PROBABILITY else 1.0
    return Site([RecordingRows(tracks).rescale(1.0, time_scale)], 1.0, "generated", occupancy_map)


def _generate_junction_site(_index: int, rng: np.random.Generator) -> Site:
    tracks, occupancy_map = simulate_junction(_JUNCTION_WALKER_COUNT, rng)
    return Site([RecordingRows(tracks)], 1.0, "generated", occupancy_map)


def _attach_poses(
    sites: list[Site],
    library: PoseLibrary,
    retargetings: Sequence[_Retargeting],
    rng: np.random.Generator,
) -> list[Site]:
    """Give poses from `library` to the recordings of `sites` that have none."""
    subsets = [
        library.sample_subset(fraction, rng) if fraction < 1 else library
        for fraction, _ in retargetings
    ]
    recordings = [
        recording
        for index, site in enumerate(sites)
        if site.kind != "generated" or index % _GENERATED_SITES_PER_POSED_SITE == 0
        for recording in site.recordings
        if not recording.poses and (recording.tracks.people != recording.robot_index).any()
    ]

    def match_recording(
        index: int, job_rng: np.random.Generator
    ) -> tuple[Ints, Floats, Ints, Floats]:
        tracks = recordings[index].tracks
        rows = np.flatnonzero(tracks.people != recordings[index].robot_index)
        rows = rows[mark_subsampled_stamps(tracks.stamps[rows], RETARGETING_PERIOD)]
        people = tracks.people[rows]
        stamps = tracks.stamps[rows]
        subset = subsets[index % len(subsets)]
        continuity = retargetings[index % len(subsets)].continuity
        return people, stamps, *match_poses(tracks, people, stamps, subset, job_rng, continuity)

    centered_poses = center_poses(library.poses)
    matches = map_with_generators(match_recording, range(len(recordings)), rng)
    posed_by_identity = {
        id(recording): replace(recording, poses=PoseRows(*match, centered_poses))
        for recording, match in zip(recordings, matches, strict=True)
    }
    return [
        replace(
            site, recordings=[posed_by_identity.get(id(rows), rows) for rows in site.recordings]
        )
        for site in sites
    ]


def _remove_skeletons(site: Site) -> Site:
    recordings = [replace(recording, poses=None) for recording in site.recordings]
    return replace(site, recordings=recordings)


def _add_sites(sites: list[Site], new_sites: list[Site], fraction: float) -> list[Site]:
    """Return `sites` and `new_sites`, the latter reweighted to `fraction` of the total weight."""
    old_weight = sum(site.weight for site in sites)
    new_weight = sum(site.weight for site in new_sites) or 1.0
    return sites + [
        replace(site, weight=site.weight * old_weight / new_weight * fraction / (1 - fraction))
        for site in new_sites
    ]
