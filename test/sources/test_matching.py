"""Giving skeletons the ids of tracks, as the matcher node does."""

import itertools

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from htp_ros.core.recording import Skeletons, Tracks
from htp_ros.core.skeleton.joints import PELVIS, REST_POSE
from htp_ros.sources.matching import label_skeletons

MAX_DISTANCE = 0.6


def match_pelvises(pelvis_positions, track_ids, track_positions):
    """Return the (x, y) of the pelvis that each track id is given."""
    pelvises = np.insert(np.reshape(pelvis_positions, (-1, 2)), 2, 0.9, axis=1)
    skeletons = Skeletons(10.0, [""] * len(pelvises), REST_POSE + pelvises[:, None])
    tracks = Tracks(10.05, track_ids, np.reshape(track_positions, (-1, 2)))
    labeled = label_skeletons(skeletons, tracks, MAX_DISTANCE)
    assert labeled.stamp == skeletons.stamp
    return dict(zip(labeled.ids, labeled.joints[:, PELVIS, :2], strict=True))


def match_on_x_axis(pelvis_xs, track_ids, track_xs):
    """Return the x of the pelvis that each track id is given."""
    matches = match_pelvises([(x, 0.0) for x in pelvis_xs], track_ids, [(x, 0.0) for x in track_xs])
    return {track_id: position[0] for track_id, position in matches.items()}


def test_common_offset_does_not_swap_two_skeletons():
    assert match_on_x_axis([0.3, 0.8], ["a", "b"], [0.0, 0.5]) == {"a": 0.3, "b": 0.8}


def test_skeleton_beyond_max_distance_is_dropped():
    assert match_on_x_axis([0.0, 5.0], ["a", "b"], [0.0, 4.0]) == {"a": 0.0}


@pytest.mark.parametrize("track_ids", [["", "b", "c"], ["c", "b", "c"]])
def test_skeleton_of_track_without_unique_id_is_not_given_to_neighbor(track_ids):
    assert match_on_x_axis([0.0], track_ids, [0.0, 0.4, 9.0]) == {}


def test_invalid_positions_do_not_affect_other_matches():
    assert match_on_x_axis([np.nan, 1.0, 1e300], ["a", "b"], [np.inf, 1.1]) == {"b": 1.0}


def test_empty_message_gives_no_matches():
    assert match_on_x_axis([], ["a"], [0.0]) == {}
    assert match_on_x_axis([0.0], [], []) == {}


@pytest.mark.parametrize("seed", range(10))
def test_matches_minimize_squared_distance(seed):
    pelvises, positions = np.random.default_rng(seed).uniform(0, 1.5, (2, 5, 2))
    costs = np.minimum(cdist(pelvises, positions), MAX_DISTANCE) ** 2
    optimal_cost = min(costs[range(5), order].sum() for order in itertools.permutations(range(5)))

    matches = match_pelvises(pelvises, list("01234"), positions)
    matched_pelvises = np.reshape(list(matches.values()), (-1, 2))
    matched_positions = positions[list(map(int, matches))]
    assert len(np.unique(matched_pelvises, axis=0)) == len(matches)
    cost = ((matched_pelvises - matched_positions) ** 2).sum()
    cost += MAX_DISTANCE**2 * (5 - len(matches))
    assert cost == pytest.approx(optimal_cost, abs=1e-5)
