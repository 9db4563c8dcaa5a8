"""The limit on a forecast's age."""

import math

import numpy as np
import pytest

from htp_ros.planning import StaleForecast, check_forecast_age
from htp_ros.planning.local_planner import make_risk_function


@pytest.mark.parametrize(
    "age, expected_message",
    [
        (1.6, r"1\.60 s behind"),
        (8.0, r"8\.00 s behind"),
        (-8.0, r"8\.00 s ahead"),
        (1.8e9, "use_sim_time"),
        (math.nan, "nan"),
    ],
)
def test_age_beyond_the_limit_is_stale_even_with_no_people(make_forecast, age, expected_message):
    with pytest.raises(StaleForecast, match=expected_message):
        check_forecast_age(age)
    with pytest.raises(StaleForecast, match=expected_message):
        make_risk_function(make_forecast([]), np.zeros(2), age, margin=0.7)


@pytest.mark.parametrize("sign", [1, -1])
def test_limit_is_inclusive_and_configurable(sign):
    check_forecast_age(sign * 1.5)
    check_forecast_age(sign * 2.5, max_age=3.0)
    with pytest.raises(StaleForecast, match=r"limit is 0\.5 s"):
        check_forecast_age(sign * 0.6, max_age=0.5)
