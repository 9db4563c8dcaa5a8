"""The corridor simulation, in an L-shaped corridor."""

from functools import partial

import numpy as np
import pytest

pytest.importorskip("jupedsim", reason="needs JuPedSim: pip install jupedsim")

from corridor_simulation.drive import DriveResult, record_contacts, simulate_drive
from corridor_simulation.people import People
from corridor_simulation.site import DRIVE_LENGTH, Site
from corridors import ARMS, compute_forecast

from htp_ros.core.displacement import ConstantVelocity
from htp_ros.core.occupancy_map import OccupancyMap
from htp_ros.core.recording import Tracks
from htp_ros.core.window import Timing
from htp_ros.data.synthetic.robot_sensor import SENSOR_MODELS, SimulatedSensor
from htp_ros.forecast import Forecaster
from htp_ros.planning.local_planner import LocalPlannerSettings


@pytest.fixture(scope="module")
def site():
    """Arms of 3 m width along x = 2.5 and y = 2.5, with unknown cells around them."""
    cells = np.full((160, 160), -1)
    cells[10:40, 10:150] = 0
    cells[10:150, 10:40] = 0
    return Site(OccupancyMap.from_cells(cells, 0.1, (0, 0, 0)), (8.0, 8.0))


def measure_min_distance(site, give_way_fraction, robot):
    people = People(site, give_way_fraction, 0, robot)
    distances = []
    for _ in range(200):
        people.advance(0.2, robot, np.zeros(2))
        positions = people.get_positions()[1]
        assert not site.true_map.is_wall(positions).any()
        distances.extend(np.linalg.norm(positions - robot, axis=1))
    return min(distances)


def test_first_destinations_are_the_corridor_ends(site):
    assert site.destinations[:2].max(axis=0).min() > 13


def test_only_people_who_give_way_keep_clear_of_the_robot(site):
    path = site.find_path(*site.destinations[:2])
    robot = np.array(path.interpolate(0.25, normalized=True).coords[0])
    assert measure_min_distance(site, 0.0, robot) < 0.3
    assert measure_min_distance(site, 1.0, robot) > 0.5


@pytest.mark.parametrize(
    ("robot_path", "person_path", "expected_blind_spots"),
    [
        ([(6, 2), (6.2, 2), (6.4, 2)], [(7.4, 2), (7.1, 2), (6.8, 2)], [False]),
        ([(5, 3.7), (4.5, 3.7), (4.2, 3.7)], [(3.7, 5), (3.7, 4.4), (3.7, 3.9)], [True]),
        ([(6, 2), (6, 2), (6, 2)], [(7, 2), (6.7, 2), (6.4, 2)], []),  # The robot stands.
        ([(6, 2), (6.1, 2), (6.2, 2)], [(5, 2), (5.4, 2), (5.8, 2)], []),  # from behind
    ],
)
def test_contact_is_a_collision_only_if_the_robot_approaches(
    site, robot_path, person_path, expected_blind_spots
):
    result = DriveResult(
        list(np.array(robot_path, float)), [{"a": point} for point in np.array(person_path, float)]
    )
    record_contacts(result, site, set())
    assert result.contact_names == {"a"}
    assert [collision.is_at_blind_spot for collision in result.collisions] == expected_blind_spots


@pytest.mark.parametrize(
    ("detected_ticks", "is_seen_late"),
    [([], True), ([17, 18, 19], True), ([2], True), ([14], False)],
)
def test_person_is_seen_late_without_a_timely_detection(site, detected_ticks, is_seen_late):
    result = DriveResult(
        robot_path=list(np.array([(6, 2), (6.2, 2)])),
        person_paths=[{"a": np.array([x, 2])} for x in (6.8, 6.6)],
        detected_names=[{"a"} if tick in detected_ticks else set() for tick in range(20)],
    )
    record_contacts(result, site, set())
    assert [collision.is_seen_late for collision in result.collisions] == [is_seen_late]


def test_oracle_forecasts_where_a_listed_person_walks(site):
    robot = np.array([-10.0, -10.0])
    people = People(site, 0.0, 0, robot)
    names, positions = people.get_positions()
    forecaster = Forecaster(ConstantVelocity(Timing()))
    tracks = Tracks(0.0, ["listed"], positions[-1:] + 0.05)
    forecast = compute_forecast(ARMS["oracle"], forecaster, people, tracks)
    for _ in range(8):
        people.advance(0.2, robot, np.zeros(2))
    later_position = dict(zip(*people.get_positions(), strict=True))[names[-1]]
    assert np.linalg.norm(later_position - positions[-1]) > 1
    assert np.linalg.norm(later_position - forecast.path[0, 3]) < 0.4


def test_robot_reaches_its_goal_inside_the_walls(site):
    (drive,) = site.sample_drives(1, np.random.default_rng(0))
    forecaster = Forecaster(ConstantVelocity(Timing()))
    forecaster.set_occupancy_map(site.map)
    people = People(site, 1.0, 0, drive.start)
    result = simulate_drive(
        site,
        drive,
        people,
        SimulatedSensor(SENSOR_MODELS["camera"], site.true_map, np.random.default_rng(0)),
        partial(compute_forecast, ARMS["htp"], forecaster, people),
        LocalPlannerSettings(collision_cost=10),
        start_stamp=100.0,
    )
    assert DRIVE_LENGTH - 2 < result.duration < 25
    assert not site.true_map.is_crossed_by(np.array(result.robot_path))
