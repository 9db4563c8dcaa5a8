"""No stamp erases learned routes, and a looping bag does not learn from its own future."""

import numpy as np
import pytest

from htp_ros.core.surroundings import RAY_REACH

EPOCH = 1.8e9


def feed_empty_messages(forecaster, *stamps):
    for stamp in stamps:
        forecaster.observe_tracks(stamp, [], [])


def count_saved_segments(forecaster, make_forecaster, route_path):
    forecaster.save_routes(route_path)
    restarted = make_forecaster()
    restarted.load_routes(route_path)
    return len(restarted.routes)


@pytest.mark.parametrize("wrong_stamp", [5.0, EPOCH - 10, EPOCH + 3, EPOCH + 20, EPOCH + 3600])
def test_two_wrong_stamps_erase_no_route(forecaster, make_forecaster, route_path, wrong_stamp):
    forecaster.feed_lane(1, start=EPOCH)
    forecaster.feed_lane(2)
    segment_count = len(forecaster.routes)
    newest_stamp = forecaster.newest_stamp

    feed_empty_messages(forecaster, wrong_stamp, wrong_stamp + 0.1)
    assert count_saved_segments(forecaster, make_forecaster, route_path) == segment_count
    feed_empty_messages(forecaster, newest_stamp + 0.2, newest_stamp + 0.4)
    assert len(forecaster.routes) == segment_count
    forecaster.feed_lane(3)
    assert forecaster.get_lanes() == {1, 2, 3}


def test_routes_stay_in_use_after_the_clock_restarts(forecaster):
    forecaster.feed_lane(1, start=EPOCH)
    forecaster.feed_lane(2, start=5.0)
    assert forecaster.get_lanes() == {1, 2}
    assert forecaster.get_route_end((2.0, 1.0)) is not None


def test_loop_hides_the_routes_of_this_recording_but_not_of_earlier_ones(forecaster):
    forecaster.feed_walk()
    forecaster.forget_people()
    earlier_count = len(forecaster.routes)
    forecaster.feed_walk(start=100.0)
    assert len(forecaster.routes) == pytest.approx(2 * earlier_count, abs=2)
    feed_empty_messages(forecaster, 100.0, 100.1)
    assert len(forecaster.routes) == earlier_count


@pytest.mark.parametrize("has_wrong_stamps", [False, True])
@pytest.mark.parametrize("phase", [0.0, 0.2, 0.6])
def test_laps_of_a_looping_bag_see_no_future_and_add_no_duplicates(
    forecaster, make_forecaster, route_path, phase, has_wrong_stamps
):
    segment_counts = []
    for lap in range(3):
        feed_empty_messages(forecaster, *np.arange(EPOCH + lap * phase, EPOCH + 1.9, 0.2))
        assert forecaster.get_lanes() == set()
        forecaster.feed_lane(1, start=EPOCH + 2)
        if has_wrong_stamps:
            feed_empty_messages(forecaster, 5.0, 5.1)
        feed_empty_messages(forecaster, EPOCH + 16, EPOCH + 16.2)
        assert forecaster.get_lanes() == {1}
        assert forecaster.get_route_end((2.0, 9.0)) is None
        forecaster.feed_lane(9)
        assert forecaster.get_lanes() == {1, 9}
        segment_counts.append(count_saved_segments(forecaster, make_forecaster, route_path))
    assert len(set(segment_counts)) == 1


def test_restarted_simulation_learns_its_new_routes_beside_the_old(forecaster):
    forecaster.feed_lane(1, start=100.0)
    forecaster.feed_lane(5, start=100.0)
    assert forecaster.get_lanes() == {1, 5}


def test_loop_closes_a_door_until_time_passes_its_crossing_again(forecaster, make_room):
    forecaster.set_map(*make_room())
    forecaster.feed_lane(0.1, start=100.0)
    feed_empty_messages(forecaster, 100.0, 100.1)
    assert forecaster.get_wall_distance((3.0, 0.1)) < 1.2
    feed_empty_messages(forecaster, *np.arange(101.0, 112.0))
    assert forecaster.get_wall_distance((3.0, 0.1)) == RAY_REACH


def test_looping_bag_of_two_floors_hides_the_future_of_both(forecaster, make_floor):
    for _ in range(2):
        forecaster.set_map(*make_floor(10))
        feed_empty_messages(forecaster, 100.0, 100.1)
        assert forecaster.get_lanes() == set()
        forecaster.feed_lane(1)
        forecaster.set_map(*make_floor(20))
        assert forecaster.get_lanes() == set()
        forecaster.feed_lane(2)
        assert forecaster.get_lanes() == {2}


def test_loop_keeps_the_end_of_a_track_that_was_still_in_view(make_forecaster):
    segment_counts = []
    for wrong_stamp in (101.0, 5.0):  # a loop, and a restarted clock
        forecaster = make_forecaster()
        forecaster.feed_walk(pause=0)
        forecaster.feed_walk(duration=0, start=wrong_stamp, pause=0.2)
        segment_counts.append(forecaster.routes.stored_count)
    assert segment_counts[0] == segment_counts[1] > 0
