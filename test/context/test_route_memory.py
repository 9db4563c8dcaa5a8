"""The search among route segments, and the bounds of their memory."""

import numpy as np
import pytest

from htp_ros.context.route_memory import RouteMemory
from htp_ros.context.routes import (
    compute_descriptors,
    count_older_segments,
    extract_segments,
    find_nearest_neighbors,
    gather_nearby_routes,
    search_segments,
)
from htp_ros.core.window import Timing

UTM_OFFSET = 5e6  # m


def make_random_memory(seed, step_count, capacity=40_000, offset=0.0):
    """Return a memory that has learned 20 random walks at each of `step_count` stamps."""
    rng = np.random.default_rng(seed)
    memory = RouteMemory(Timing(), capacity)
    for step in range(step_count):
        add_random_walks(memory, rng, step, offset)
    return memory


def add_random_walks(memory, rng, step, offset=0.0):
    tracks = rng.uniform(0, 9, (20, 1, 2)) + rng.normal(0, 0.3, (20, 17, 2)).cumsum(axis=1)
    memory.add(extract_segments(tracks + offset, np.full(20, step), 0.4), stamp=step)


@pytest.mark.parametrize("candidate_count", [0, 3, 8, 9, 1500, 20_000])
def test_nearest_neighbors_equal_those_of_a_full_sort(candidate_count):
    rng = np.random.default_rng(candidate_count)
    descriptors = rng.normal(UTM_OFFSET, 5, (candidate_count, 4))
    queries = rng.normal(UTM_OFFSET, 5, (32, 4))
    expected = np.linalg.norm(descriptors - queries[:, None], axis=-1).argsort(axis=1)[:, :8]
    expected = np.pad(expected, [(0, 0), (0, 8 - expected.shape[1])], constant_values=-1)
    actual = find_nearest_neighbors(descriptors, queries, 8)
    np.testing.assert_array_equal(np.sort(actual), np.sort(expected))


def test_nearest_neighbors_with_tied_distances_are_distinct_and_nearest():
    descriptors = np.repeat([[0.0], [1.0], [2.0]], [5, 10, 10], axis=0) * np.ones(4)
    (rows,) = find_nearest_neighbors(descriptors, np.zeros((1, 4)), 8)
    assert len(set(rows)) == 8
    assert sorted(descriptors[rows, 0]) == [0] * 5 + [1] * 3


def test_indexed_search_equals_exhaustive_search():
    memory = make_random_memory(seed=0, step_count=100, offset=UTM_OFFSET)
    rng = np.random.default_rng(1)
    queries = compute_descriptors(
        rng.uniform(0, 9, (5, 2)) + UTM_OFFSET, rng.normal(0, 0.5, (5, 2))
    )
    assert count_older_segments(len(memory)) > 0
    rows = search_segments(memory.segments.descriptor, queries)
    expected = gather_nearby_routes(memory.segments, rows, queries, 39.6)
    actual = memory.get_search(stamp=99).find_routes(queries)
    np.testing.assert_allclose(np.sort(actual.points, 1), np.sort(expected.points, 1))


def test_merge_at_capacity_does_not_restore_evicted_segments():
    memory = make_random_memory(seed=0, step_count=20, capacity=1000)
    other_routes = make_random_memory(seed=1, step_count=20, capacity=1000).export()
    assert memory.merge(other_routes)
    assert len(memory) == 1000

    rng = np.random.default_rng(2)
    for step in range(20, 40):
        add_random_walks(memory, rng, step)
    restarted = RouteMemory(Timing(), 1000)
    restarted.merge(memory.export())
    assert len(restarted) == len(memory) < 1000
    assert not restarted.merge(other_routes)


@pytest.mark.parametrize("seed", range(5))
def test_any_sequence_of_operations_keeps_the_memory_ordered_and_bounded(seed):
    rng = np.random.default_rng(seed)
    memory = RouteMemory(Timing(), capacity=400)
    stamp = 0
    for _ in range(60):
        operation = rng.choice(["learn", "learn", "learn", "rewind", "merge", "end"])
        if operation == "learn":
            stamp += 1
            memory.restore_hidden_segments(stamp)
            step = round(memory.segments.active_time.max(initial=0) / 0.4) + 1
            tracks = rng.uniform(0, 90, (9, 1, 2)) + rng.normal(0, 0.3, (9, 17, 2)).cumsum(axis=1)
            memory.add(extract_segments(tracks, np.full(9, step), 0.4), stamp)
        elif operation == "rewind":
            saved_count = len(memory.export().hashes)
            previous_stamp = stamp
            stamp -= int(rng.integers(1, 9))
            memory.rewind(stamp, previous_stamp)
            assert len(memory.export().hashes) == saved_count
        elif operation == "merge":
            memory.merge(make_random_memory(int(rng.integers(4)), step_count=2).export())
        else:
            memory.clear_timestamps()

        exported = memory.export()
        assert len(set(exported.hashes)) == len(exported.hashes) <= 400
        assert (np.diff(exported.segments.active_time) >= 0).all()
        search = memory.get_search(stamp)
        assert (len(search.segments.points) if search else 0) == len(memory)
