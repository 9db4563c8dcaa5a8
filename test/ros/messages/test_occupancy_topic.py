"""`~/occupancy` over DDS, with the subscription of Nav2's keep-out filter."""

import numpy as np
from nav_msgs.msg import OccupancyGrid
from rclpy.qos import DurabilityPolicy, QoSProfile

LATCHED_QOS = QoSProfile(depth=10, durability=DurabilityPolicy.TRANSIENT_LOCAL)


def get_cost(grid, x, y):
    origin = grid.info.origin.position
    cells = np.array(grid.data).reshape(grid.info.height, grid.info.width)
    row = int((y - origin.y) / grid.info.resolution)
    column = int((x - origin.x) / grid.info.resolution)
    return cells[row, column]


def collect_grids(harness):
    """Return a list that fills with the predictor's grids, once it holds the first."""
    grids = harness.collect_messages(OccupancyGrid, "predictor/occupancy", LATCHED_QOS)
    harness.wait_until(lambda: grids, "the first grid")
    return grids


def test_grid_starts_empty_follows_a_person_and_is_cleared_when_they_leave(harness):
    grids = collect_grids(harness)
    assert grids[0].header.frame_id == "odom"
    assert not any(grids[0].data)
    harness.send_walk(0, 2)
    harness.wait_until(lambda: grids[-1].header == harness.make_header(2), "the last grid")
    assert 100 > get_cost(grids[-1], 2.4, 0) > get_cost(grids[-1], 4.5, 0) > 0
    assert get_cost(grids[-1], 2.4, 2) == 0
    for time in (3, 4, 5):
        harness.request_forecast(time, [])
    harness.wait_until(lambda: not any(grids[-1].data), "an empty grid")


def test_stale_input_keeps_the_grid_and_deactivation_clears_it(start_predictor):
    harness = start_predictor(stale_after=0.3)
    harness.request_forecast(0)
    harness.wait_for_stale()
    grids = collect_grids(harness)
    harness.wait_until(lambda: any(grids[-1].data), "a grid for a late subscriber")
    harness.wait_for_stale()
    assert any(grids[-1].data)
    harness.node.trigger_deactivate()
    harness.wait_until(lambda: not any(grids[-1].data), "an empty grid")


def test_occupancy_rate_limits_the_grids(start_predictor):
    harness = start_predictor(occupancy_rate=0.1)
    grids = collect_grids(harness)
    for step in range(8):
        harness.request_forecast(0.2 * step)
    harness.wait_until(lambda: len(grids) > 1, "a second grid")
    assert len(grids) < 5
