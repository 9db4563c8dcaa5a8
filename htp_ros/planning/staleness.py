"""The conditions under which a planner must not use a forecast."""

from htp_ros.core.errors import InputError

DEFAULT_MAX_FORECAST_AGE = 1.5  # seconds; equal to the default `timeout` of the Nav2 critic


class StaleForecast(InputError):
    """The forecast does not say where people are now. The robot must stop."""

    def __init__(self, message: str = "the forecast is STALE") -> None:
        super().__init__(message)


def check_forecast_age(age: float, max_age: float = DEFAULT_MAX_FORECAST_AGE) -> None:
    """Reject a forecast whose stamp is too far from the current time, in either direction.

    The status cannot replace this check: a predictor that has crashed publishes no STALE, and a
    tracker whose clock has an offset gives status OK.

    Args:
        age: The robot's current time minus `forecast.stamp`, in seconds.
        max_age: The largest accepted magnitude of `age`, in seconds.

    Raises:
        StaleForecast: The magnitude of `age` exceeds `max_age`, or `age` is NaN.
    """
    if not abs(age) <= max_age:
        direction = "ahead of" if age < 0 else "behind"
        raise StaleForecast(
            f"the forecast's stamp is {abs(age):.2f} s {direction} the robot's time, and the limit "
            f"is {max_age:g} s; check that the predictor is running, and that the tracker uses the "
            "robot's clock (use_sim_time)"
        )
