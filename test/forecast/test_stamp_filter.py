"""`StampFilter` alone."""

import numpy as np
import pytest

from htp_ros.core.recording import Skeletons, Tracks
from htp_ros.core.rejections import RejectionCounter, RejectionReason
from htp_ros.core.time_reset import ResetKind, TimeReset
from htp_ros.forecast.stamp_filter import StampFilter, StampFilterConfig, split_at_backward_jumps

EPOCH = 1.8e9


def make_tracks(stamp, sensor="", delay=0.0):
    return Tracks(stamp, ["a"], np.zeros((1, 2)), delay=delay, sensor=sensor)


def make_skeletons(stamp, sensor=""):
    return Skeletons(stamp, [], np.empty((0, 22, 3)), sensor=sensor)


def make_stream(sensor, rate, start, end, clock_offset=0.0, latency=None):
    """Return (arrival time, tracks) pairs. Receive times are known only if `latency` is given."""
    return [
        (
            time + (latency or 0),
            make_tracks(
                time + clock_offset, sensor, 0 if latency is None else latency - clock_offset
            ),
        )
        for time in (start + np.arange(round((end - start) * rate)) / rate).tolist()
    ]


def merge_streams(*streams):
    pairs = sorted((pair for stream in streams for pair in stream), key=lambda pair: pair[0])
    return [message for _, message in pairs]


class FilterRun:
    """The accepted messages, the resets and the rejections for a sequence of messages."""

    def __init__(self, messages, stamp_filter=None):
        stamp_filter = stamp_filter or StampFilter()
        self.accepted = []
        self.resets = []
        self.rejections = RejectionCounter()
        for message in messages:
            result = stamp_filter.push(message)
            self.rejections.extend(result.rejections)
            for event in result.events:
                (self.resets if isinstance(event, TimeReset) else self.accepted).append(event)

    def get_stamps(self, sensor=""):
        return [message.stamp for message in self.accepted if message.sensor == sensor]


def get_stream_stamps(stream):
    return [message.stamp for _, message in stream]


@pytest.mark.parametrize(
    ("stamps", "expected_stamps", "expected_resets"),
    [
        ([10, 11, 10.5, 15], [10, 11, 10.5, 15], []),
        ([10, 99, 11], [10, 11], []),
        ([10, 1, 11], [10, 11], []),
        ([10, 99, 100], [10, 99, 100], []),
        ([10, 14, 11, 12], [10, 14, 11, 12], [(ResetKind.ROLLBACK, 10)]),
        ([10, 12, 10.5, 11.5], [10, 12, 10.5, 11.5], [(ResetKind.ROLLBACK, 10)]),
        ([EPOCH, 10, 11], [EPOCH, 10, 11], [(ResetKind.CLOCK_RESTART, 10)]),
        ([10, 14, 18, 10, 11], [10, 14, 18, 10, 11], [(ResetKind.LOOP, 10)]),
    ],
)
def test_single_sensor_jump_needs_a_second_message(stamps, expected_stamps, expected_resets):
    run = FilterRun(map(make_tracks, stamps))
    assert run.get_stamps() == expected_stamps
    assert run.resets == expected_resets


@pytest.mark.parametrize(
    ("intervals", "expected_kinds"),
    [
        ([(500, 600), (550, 560)], ["LOOP"]),
        ([(500, 600), (490, 600), (490, 500)], ["LOOP", "LOOP"]),  # the first lap was joined late
        ([(500, 510), (900, 910), (500, 510)], ["LOOP"]),  # the bag has a gap
        ([(500, 600), (5, 10)], ["CLOCK_RESTART"]),
        ([(500, 600), (5, 7), (600, 610), (500, 510)], ["CLOCK_RESTART", "LOOP"]),
        ([(500, 600), (9000, 9010), (610, 620)], ["CLOCK_RESTART"]),  # a clock was corrected
        ([(5, 60), (EPOCH, EPOCH + 5), (5, 10)], ["CLOCK_RESTART"]),  # a second reboot
    ],
)
def test_step_back_is_a_loop_only_if_it_repeats_covered_time(intervals, expected_kinds):
    stamps = [stamp for start, end in intervals for stamp in np.arange(start, end)]
    run = FilterRun(map(make_tracks, stamps))
    assert [time_reset.kind.name for time_reset in run.resets] == expected_kinds


@pytest.mark.parametrize("latency", [None, 0.05])
@pytest.mark.parametrize("offset", [-EPOCH, -3600, -3, -2.2, 1.5, 3, 4.9, 6, 3600, 1e9])
@pytest.mark.parametrize(("camera_rate", "lidar_rate"), [(30, 10), (10, 30), (2.5, 10), (30, 1)])
@pytest.mark.parametrize("camera_phase", [-0.01, 0.01])
def test_sensor_whose_clock_jumps_is_rejected_until_it_is_correct(
    latency, offset, camera_rate, lidar_rate, camera_phase
):
    start = EPOCH + camera_phase
    lidar = make_stream("lidar", lidar_rate, EPOCH, EPOCH + 16, latency=latency)
    before = make_stream("camera", camera_rate, start, start + 4, latency=latency)
    wrong = make_stream("camera", camera_rate, start + 4, start + 12, offset, latency)
    after = make_stream("camera", camera_rate, start + 12, start + 16, latency=latency)
    run = FilterRun(merge_streams(lidar, before, wrong, after))
    assert run.get_stamps("lidar") == get_stream_stamps(lidar)
    assert run.get_stamps("camera") == get_stream_stamps(before + after)
    assert run.resets == []
    assert sum(run.rejections.counts.values()) == len(wrong)
    reason = RejectionReason.CLOCK_AHEAD if offset > 0 else RejectionReason.CLOCK_BEHIND
    assert "sensor camera" in run.rejections.describe(reason)


@pytest.mark.parametrize(
    ("offset", "latency"),
    [(-EPOCH, None), *((offset, 0.05) for offset in (-EPOCH, -60, -3, 3, 60, 1e9))],
)
@pytest.mark.parametrize("camera_head_start", [-3, -0.01, 0.01, 3])
def test_sensor_with_a_wrong_clock_from_the_start_loses_in_any_order(
    offset, latency, camera_head_start
):
    lidar = make_stream("lidar", 10, EPOCH + 5, EPOCH + 15, latency=latency)
    camera = make_stream("camera", 30, EPOCH + 5 - camera_head_start, EPOCH + 15, offset, latency)
    run = FilterRun(merge_streams(lidar, camera))
    assert run.get_stamps("lidar")[-98:] == get_stream_stamps(lidar)[-98:]
    assert {message.sensor for message in run.accepted[-98:]} == {"lidar"}


@pytest.mark.parametrize("offset", [-100, 100])
def test_two_sensors_with_one_wrong_clock_do_not_outvote_a_third(offset):
    lidar = make_stream("lidar", 10, 500, 510)
    cameras = [
        make_stream(name, 30, 500, 502) + make_stream(name, 30, 502, 510, offset)
        for name in ("front", "rear")
    ]
    run = FilterRun(merge_streams(lidar, *cameras))
    assert run.get_stamps("lidar") == get_stream_stamps(lidar)
    assert run.resets == []


def test_wrong_clock_does_not_confirm_an_outlier_of_the_correct_sensor():
    lidar = make_stream("lidar", 10, 500, 510)
    camera = make_stream("camera", 30, 500, 502) + make_stream("camera", 30, 502, 510, -100)
    outlier = [(505.05, make_tracks(405.0, "lidar"))]
    assert FilterRun(merge_streams(lidar, camera, outlier)).resets == []


@pytest.mark.parametrize("latency", [None, 0.05])
@pytest.mark.parametrize("offset", [-100, 3, 100])
def test_wrong_clock_is_used_only_while_the_correct_sensor_is_absent(offset, latency):
    lidar = make_stream("lidar", 10, 500, 504, latency=latency)
    returned_lidar = make_stream("lidar", 10, 514, 518, latency=latency)
    camera = make_stream("camera", 30, 500, 502, latency=latency)
    camera += make_stream("camera", 30, 502, 518, offset, latency)
    run = FilterRun(merge_streams(lidar, returned_lidar, camera))
    assert pytest.approx(512 + offset) in run.get_stamps("camera")
    assert run.get_stamps("lidar")[-38:] == get_stream_stamps(returned_lidar)[-38:]
    assert {message.sensor for message in run.accepted[-38:]} == {"lidar"}


@pytest.mark.parametrize(("sensor_timeout", "is_camera_used"), [(1.5, True), (10.0, False)])
def test_sensor_timeout_sets_how_long_the_timeline_waits(sensor_timeout, is_camera_used):
    lidar = make_stream("lidar", 10, 0, 2)
    camera = make_stream("camera", 10, 0, 1) + make_stream("camera", 10, 1, 6, 100)
    stamp_filter = StampFilter(StampFilterConfig(sensor_timeout=sensor_timeout))
    FilterRun(merge_streams(lidar, camera), stamp_filter)
    assert (stamp_filter.newest_stamp > 100) == is_camera_used


@pytest.mark.parametrize("step", [-8, 3, 100])
def test_jump_of_all_sensors_loses_no_message(step):
    streams = [
        make_stream(name, rate, 500, 510) + make_stream(name, rate, 510, 512, step)
        for name, rate in (("camera", 30), ("lidar", 10), ("radar", 2))
    ]
    messages = merge_streams(*streams)
    run = FilterRun(messages)
    assert len(run.accepted) == len(messages)
    assert run.resets == ([(ResetKind.LOOP, 502)] if step < 0 else [])


def test_backlog_of_one_sensor_is_no_reset():
    lidar = make_stream("lidar", 10, 0, 8)
    camera = make_stream("camera", 30, 0, 6)
    camera[60:] = [(6.05, message) for _, message in camera[60:]]
    assert FilterRun(merge_streams(lidar, camera)).resets == []


def test_backward_clock_jump_drops_messages_in_flight_and_needs_no_confirmation():
    stamp_filter = StampFilter()
    FilterRun([make_tracks(stamp, delay=0.01) for stamp in (102, 103)], stamp_filter)
    stamp_filter.notify_clock_jump(is_backward=True, clock_time=100.0)
    messages = [make_tracks(103.1, delay=-3.1), make_tracks(100.0), make_tracks(103.2, delay=-3.1)]
    run = FilterRun(messages, stamp_filter)
    assert run.get_stamps() == [100.0]
    assert run.resets == [(ResetKind.LOOP, 100.0)]


@pytest.mark.parametrize("first_stamp", [100, 104])
def test_clock_that_pauses_after_its_jump_does_not_block_input(first_stamp):
    stamp_filter = StampFilter()
    stamp_filter.push(make_tracks(103))
    stamp_filter.notify_clock_jump(is_backward=True, clock_time=100.0)
    stamps = first_stamp + np.arange(40) / 2
    run = FilterRun([make_tracks(stamp, delay=100 - stamp) for stamp in stamps], stamp_filter)
    assert run.get_stamps()[-30:] == stamps[-30:].tolist()


def test_skeletons_do_not_move_time_and_are_released_before_their_tracks():
    messages = [make_tracks(10), make_skeletons(99), make_skeletons(100)]
    stamp_filter = StampFilter()
    assert FilterRun(messages, stamp_filter).get_stamps() == [10]
    run = FilterRun([make_tracks(99), make_tracks(100)], stamp_filter)
    assert [type(message) for message in run.accepted] == [Skeletons, Skeletons, Tracks, Tracks]


def test_pending_messages_are_bounded_and_the_excess_is_counted():
    config = StampFilterConfig(sensor_timeout=60, max_pending_tracks=5, max_pending_skeletons=3)
    messages = [make_tracks(0, "lidar"), *(make_tracks(100 + n, "camera") for n in range(20))]
    messages += [make_skeletons(100 + n, "camera") for n in range(20)]
    assert FilterRun(messages, StampFilter(config)).rejections.counts == {
        RejectionReason.CLOCK_AHEAD: 15,
        RejectionReason.SKELETON_STAMP_OUT_OF_RANGE: 17,
    }


def test_split_cuts_at_a_loop_and_keeps_every_message():
    lap = [
        message
        for stamp in range(100, 110)
        for message in (make_skeletons(stamp), make_tracks(stamp), make_tracks(stamp, "rear"))
    ]
    parts = split_at_backward_jumps(lap + lap)
    assert [list(map(id, part)) for part in parts] == [list(map(id, lap))] * 2


def test_split_does_not_cut_at_one_sensors_restart():
    camera = make_stream("camera", 30, 500, 502) + make_stream("camera", 30, 502, 510, -500)
    messages = merge_streams(make_stream("lidar", 10, 500, 510), camera)
    assert list(map(len, split_at_backward_jumps(messages))) == [len(messages)]
