"""The scales that training stores make the 90% ellipse hold 90% of the validation data."""

import pytest
import torch

from htp_ros.model.heads import Output
from htp_ros.training.calibration import calibrate_network
from htp_ros.training.samples.batches import ForecastExample

PERSON_COUNT = 20_000


class StationaryNetwork:
    """Forecasts no motion for three steps, with a std of 0.5 m along and 1 m across."""

    calibration = torch.full((3, 2), 7.0)

    def __call__(self, batch):
        scale_tril = torch.tensor([0.5, 0.0, 1.0]).expand(PERSON_COUNT, 3, 3)
        return Output(torch.zeros(PERSON_COUNT, 3, 2), scale_tril, None, None, None)


def test_scale_is_true_std_over_forecast_std_for_steps_with_enough_outcomes():
    torch.manual_seed(0)
    true_std = torch.tensor([[1.0, 0.5], [3.0, 2.0], [1.0, 1.0]])
    outcome_counts = torch.tensor([PERSON_COUNT, PERSON_COUNT // 2, 5])
    future_mask = (torch.arange(PERSON_COUNT)[:, None] < outcome_counts).float()
    future = torch.randn(PERSON_COUNT, 3, 2) * true_std * future_mask[..., None]
    unused = torch.empty(0)
    network = StationaryNetwork()
    calibrate_network(network, [ForecastExample(unused, future, future_mask, unused, unused)])
    expected = [2.0, 0.5, 6.0, 2.0, 7.0, 7.0]
    assert network.calibration.flatten().tolist() == pytest.approx(expected, rel=0.03)
