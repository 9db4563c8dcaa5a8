"""Simulated people in generated floor plans."""

from collections import defaultdict
from functools import cache

import numpy as np
import pytest

from htp_ros.core.arrays import compute_norm
from htp_ros.core.errors import InputError
from htp_ros.core.skeleton.joints import PELVIS
from htp_ros.data.synthetic.simulate import simulate_indoors

LAYOUTS = ["corridors", "suite", "aisles", "hall", "room"]
PERSON_COUNT = 6
FRAME_RATE = 10  # Hz


@cache
def simulate_layout(layout):
    """Return one minute of people in a floor plan of this `layout`."""
    return simulate_indoors(60, PERSON_COUNT, LAYOUTS.index(layout), layout)


def collect_paths(recording):
    """Return the (P, 2) positions of each person who has more than one."""
    positions_by_id = defaultdict(list)
    for tracks in recording.tracks:
        for person_id, position in zip(tracks.ids, tracks.positions, strict=True):
            positions_by_id[person_id].append(position)
    return [np.array(positions) for positions in positions_by_id.values() if len(positions) > 1]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_people_walk_at_human_speeds_and_cross_no_wall(layout):
    recording = simulate_layout(layout)
    paths = collect_paths(recording)
    assert not any(recording.map.is_crossed_by(path) for path in paths)
    speeds = np.concatenate([FRAME_RATE * compute_norm(np.diff(path, axis=0)) for path in paths])
    assert 0.6 < np.median(speeds[speeds > 0.25]) < 1.6
    assert speeds.max() < 2.2
    assert np.mean(speeds < 0.25) < 0.5


def test_people_avoid_each_other_and_are_replaced_after_they_exit():
    nearest_distances = []
    people = set()
    for layout in LAYOUTS:
        for tracks in simulate_layout(layout).tracks:
            distances = compute_norm(tracks.positions - tracks.positions[:, None])
            np.fill_diagonal(distances, np.inf)
            nearest_distances += distances.min(axis=1, initial=np.inf).tolist()
            people.update((layout, person_id) for person_id in tracks.ids)
    assert np.mean(np.array(nearest_distances) < 0.35) < 0.02
    assert len(people) > PERSON_COUNT * len(LAYOUTS)


def test_seed_determines_the_map_and_tracks_with_or_without_skeletons():
    plain = simulate_indoors(5, 4, 1, with_skeletons=False)
    posed = simulate_indoors(5, 4, 1, with_skeletons=True)
    assert np.array_equal(plain.map.cells, posed.map.cells)
    for tracks, posed_tracks, skeletons in zip(
        plain.tracks, posed.tracks, posed.skeletons, strict=True
    ):
        assert tracks.ids == skeletons.ids
        assert np.array_equal(tracks.positions, posed_tracks.positions)
        assert np.allclose(skeletons.joints[:, PELVIS, :2], tracks.positions, atol=0.1)
    assert not np.array_equal(simulate_indoors(5, 4, 2).map.cells, plain.map.cells)


@pytest.mark.parametrize(
    ("duration", "person_count"), [(0, 4), (np.nan, 4), (10, 0), (10, 101), (1e9, 1)]
)
def test_duration_or_person_count_outside_the_limits_is_rejected(duration, person_count):
    with pytest.raises(InputError, match="limits"):
        simulate_indoors(duration, person_count)
