"""`SceneContext` alone, with no tracker and no model."""

import numpy as np
import pytest

from htp_ros.context.config import ContextConfig
from htp_ros.context.scene_context import SceneContext
from htp_ros.core.occupancy_map import OccupancyMap
from htp_ros.core.surroundings import RAY_REACH
from htp_ros.core.time_reset import ResetKind, TimeReset
from htp_ros.core.window import Samples, Timing
from htp_ros.tracking.windows import build_window

POSITION = np.array([[3.0, 0.0]])
VELOCITY = np.array([[1.0, 0.0]])


def make_walker_window(stamp):
    """Return the window of a person who is at x = `stamp` on the x axis."""
    times = Timing().past
    positions = np.column_stack([stamp + times, np.zeros_like(times)])
    return build_window(Timing(), Samples(np.zeros(len(times), dtype=int), times, positions))


def feed_walker(context, start, end):
    """Advance from `start` to `end`, and return the validation trials that were requested."""
    trials = []
    for stamp in np.arange(start, end, 0.1):
        for update_stamp in context.advance(stamp):
            window = make_walker_window(update_stamp)
            trials.append(context.update(update_stamp, np.array([7]), window))
    return [trial for trial in trials if trial is not None]


def test_updates_are_due_every_three_steps_and_lag_by_the_reorder_delay():
    context = SceneContext(ContextConfig(max_reorder_delay=0.5))
    assert context.advance(10.0) == context.advance(11.6) == []
    assert context.advance(11.7) == pytest.approx([11.2])
    assert context.advance(14.2) == pytest.approx([12.4, 13.6])


def test_no_tracks_are_requested_when_nothing_is_learned():
    context = SceneContext(ContextConfig(learn_routes=False))
    assert not any(context.advance(stamp) for stamp in range(10))


def test_view_is_not_changed_by_later_learning_maps_or_resets(make_room):
    context = SceneContext()
    context.set_map(OccupancyMap.from_cells(*make_room(wall_column=190)))
    feed_walker(context, 0, 10)
    view = context.get_view(100.0)
    near_wall = np.array([[9.0, 0.0]])

    def query_view():
        return view.routes(POSITION, VELOCITY), view.rays(near_wall, np.zeros(1)), view.map_doubt(1)

    expected = query_view()
    assert expected[0].known.any()
    assert expected[1].min() < RAY_REACH
    feed_walker(context, 10, 30)
    assert not np.array_equal(context.get_view(100.0).rays(near_wall, np.zeros(1)), expected[1])
    context.set_map_frame((5.0, 5.0, 1.0))
    context.reset(TimeReset(ResetKind.FULL))
    context.set_map(None)
    np.testing.assert_equal(query_view(), expected)


@pytest.mark.parametrize("kind", list(ResetKind))
@pytest.mark.parametrize("has_map_frame", [False, True])
def test_only_a_full_reset_or_a_jump_without_map_frame_drops_routes(kind, has_map_frame):
    context = SceneContext()
    if has_map_frame:
        context.set_map_frame((1.0, 2.0, 0.3))
    feed_walker(context, 0, 20)
    segment_count = len(context.routes)
    context.reset(TimeReset(kind, 5.0))
    (floor,) = context.export_routes().floors
    if kind is ResetKind.FULL or (kind is ResetKind.FRAME_JUMP and not has_map_frame):
        assert floor.is_empty
    else:
        assert len(floor.routes.hashes) >= segment_count > 0


@pytest.mark.parametrize("error_with_routes", [0.0, 2.0])
def test_validation_decides_from_the_paths_that_it_is_given(route_path, error_with_routes):
    teacher = SceneContext()
    feed_walker(teacher, 0, 20)
    teacher.save_routes(route_path)
    context = SceneContext(ContextConfig(learn_routes=False))
    context.load_routes(route_path)

    (trial,) = feed_walker(context, 0, 3)
    has_routes = [
        window.surroundings.routes(POSITION, VELOCITY).known.any() for window in trial.windows
    ]
    assert has_routes == [True, False]
    true_path = trial.windows[0].position[:, None] + Timing().future[:, None] * VELOCITY
    context.add_trial_paths(trial, [true_path + error_with_routes, true_path])
    feed_walker(context, 3, 5)
    assert context.get_view(5.0).routes(POSITION, VELOCITY).known.any() == (not error_with_routes)
