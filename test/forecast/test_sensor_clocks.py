"""What a wrong clock does to the forecast and to the routes, through the public `Forecaster`."""

import numpy as np
import pytest

EPOCH = 1.8e9


@pytest.mark.parametrize("offset", [-EPOCH, -3, 3, 3600])
@pytest.mark.parametrize(("camera_interval", "lidar_interval"), [(1, 3), (3, 1)])
def test_camera_with_a_wrong_clock_is_dropped_named_and_accepted_again(
    make_forecaster, offset, camera_interval, lidar_interval
):
    forecaster = make_forecaster()
    for frame in range(330):
        time = frame / 30
        is_clock_wrong = 3 <= time < 9
        if frame % camera_interval == 0:
            camera_stamp = EPOCH + time + offset * is_clock_wrong
            forecaster.observe_tracks(camera_stamp, ["c"], [[time, 5]], sensor="camera")
        if frame % lidar_interval == 0:
            forecaster.observe_tracks(EPOCH + time, ["l"], [[time, 0]], sensor="lidar")
        if frame % 3:
            continue
        forecast = forecaster.predict()
        assert forecast.stamp == EPOCH + time
        lidar_position = forecast.position[forecast.ids.index("l")]
        np.testing.assert_allclose(lidar_position, [time, 0], atol=1e-4)
        if 4.6 < time < 9:
            assert forecaster.status.silent == ["camera"]
        if not 9 <= time < 9.2:
            assert forecaster.status.degraded == is_clock_wrong
    assert sorted(forecast.ids) == ["c", "l"]


def feed_walkers(forecaster, start_stamp, duration):
    """Observe a new person every 10 s, who walks along x."""
    for time in np.arange(duration * 5) / 5:
        forecaster.observe_tracks(start_stamp + time, [f"{time // 10}"], [[time % 10, 0]])


def count_saved_routes(forecaster, make_forecaster, path):
    forecaster.save_routes(path)
    reader = make_forecaster()
    reader.load_routes(path)
    return len(reader.routes)


@pytest.mark.parametrize("old_stamp", [5.0, EPOCH - 100, EPOCH, EPOCH + 20])
def test_two_old_stamps_erase_no_route(make_forecaster, tmp_path, old_stamp):
    forecaster = make_forecaster()
    feed_walkers(forecaster, EPOCH, 40)
    route_count = len(forecaster.routes)
    assert route_count > 20
    for stamp in (old_stamp, old_stamp + 0.1):
        forecaster.observe_tracks(stamp, [], [])
    assert count_saved_routes(forecaster, make_forecaster, tmp_path / "routes") >= route_count
    for stamp in (EPOCH + 40, EPOCH + 40.1):
        forecaster.observe_tracks(stamp, [], [])
    assert len(forecaster.routes) >= route_count


def test_routes_stay_in_use_after_the_only_clock_restarts(make_forecaster):
    forecaster = make_forecaster()
    feed_walkers(forecaster, EPOCH, 40)
    feed_walkers(forecaster, 5.0, 1)
    forecast = forecaster.predict()
    assert forecast.window.surroundings.routes(forecast.position, forecast.velocity).known.any()


def test_looping_bag_does_not_use_routes_from_its_future(make_forecaster):
    forecaster = make_forecaster()
    feed_walkers(forecaster, EPOCH, 40)
    feed_walkers(forecaster, EPOCH, 1)
    forecast = forecaster.predict()
    assert not forecast.window.surroundings.routes(forecast.position, forecast.velocity).known.any()
