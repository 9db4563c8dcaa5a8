"""Loading and validating a user's own model."""

import sys
from dataclasses import replace

import numpy as np
import pytest

from htp_ros.core.displacement import ConstantVelocity
from htp_ros.core.errors import InputError
from htp_ros.core.window import Timing
from htp_ros.forecast import Forecaster
from htp_ros.forecast.plugin import OwnModel, load_model

MODULE_SOURCE = """
from dataclasses import replace
from htp_ros.core.displacement import ConstantVelocity
from htp_ros.core.window import Timing

def stay(window):
    return window.position[:, None].repeat(window.timing.horizon, axis=1)

class Stay:
    timing = Timing(history=4, horizon=6, step=0.5)
    __call__ = staticmethod(stay)

def make_model(unused=1):
    return stay

def divide_by_zero(window):
    return 1 / 0

instance = Stay()
number = 7

def compute_offsets(window):
    return window.velocity[:, None] * window.timing.future[:, None]

def walk_on(window):
    return window.position[:, None] + compute_offsets(window)

def drift_east(window):
    return stay(window) + window.timing.future[:, None] * (1, 0)

def add_position_twice(window):
    return walk_on(window) + window.position[:, None]

def use_millimetres(window):
    return 1000 * walk_on(window)

def use_offsets_in_feet(window):
    return stay(window) + 3.28 * compute_offsets(window)

def swap_axes(window):
    return walk_on(window)[..., ::-1]

def mirror_offsets(window):
    return stay(window) + compute_offsets(window) * (1, -1)

def use_body_axes(window):
    return stay(window) + (compute_offsets(window) ** 2).sum(-1, keepdims=True) ** 0.5 * (1, 0)

def use_relative_modes(window):
    return replace(ConstantVelocity()(window), modes=compute_offsets(window)[:, None])

def use_square_centimetres(window):
    prediction = ConstantVelocity()(window)
    return replace(prediction, covariance=1e4 * prediction.covariance)
"""


@pytest.fixture(autouse=True)
def write_model_module(tmp_path, monkeypatch):
    (tmp_path / "user_models.py").write_text(MODULE_SOURCE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    yield
    sys.modules.pop("user_models", None)


def predict_two_people(model):
    forecaster = Forecaster(model)
    assert forecaster.predict().ids == []
    for stamp in (0.0, 0.4, 0.8):
        forecaster.observe_tracks(stamp, ["a", "b"], [[stamp, 0], [0, 5]])
    return forecaster.predict()


def make_modified_model(**changes):
    return OwnModel(lambda window: replace(ConstantVelocity()(window), **changes), "own")


@pytest.mark.parametrize(
    ("name", "horizon"), [("stay", 12), ("make_model", 12), ("Stay", 6), ("instance", 6)]
)
def test_model_may_be_a_function_factory_class_or_instance(name, horizon):
    forecast = predict_two_people(load_model(f"user_models:{name}"))
    assert forecast.path == pytest.approx(np.tile([[[0.8, 0]], [[0, 5]]], (1, horizon, 1)))
    assert np.linalg.eigvalsh(forecast.covariance).min() > 0
    assert forecast.modes.shape == (2, 1, horizon, 2)


def test_baseline_loads_as_an_own_model():
    model = load_model("htp_ros.core.displacement:ConstantVelocity")
    assert model.tracks_only
    assert np.array_equal(
        predict_two_people(model).covariance, predict_two_people(ConstantVelocity()).covariance
    )


def test_modes_are_sorted_by_probability():
    modes = np.arange(2.0)[:, None, None] * np.ones((2, 2, 12, 2))
    forecast = predict_two_people(
        make_modified_model(modes=modes, mode_probability=[[0.25, 0.75], [0.75, 0.25]])
    )
    assert forecast.modes[:, 0, 0, 0].tolist() == [1, 0]
    assert (forecast.mode_probability[:, 0] == 0.75).all()


def test_model_gets_a_copy_of_the_window():
    def shift_positions(window):
        window.position[:] += 9
        return np.zeros((len(window), 12, 2))

    assert predict_two_people(OwnModel(shift_positions, "own")).position[1] == pytest.approx([0, 5])


def test_non_finite_path_is_replaced_by_constant_velocity():
    forecast = predict_two_people(
        OwnModel(lambda window: np.full((len(window), 12, 2), np.nan), "own")
    )
    assert forecast.path[0, -1] == pytest.approx([5.6, 0])


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("user_models", "package.module:name"),
        ("user_models.py:a/b", "package.module:name"),
        ("not_installed:model", "No module named 'not_installed'"),
        ("user_models:missing", "no attribute 'missing'"),
        ("user_models:number", "must be callable"),
        ("user_models:divide_by_zero", r"ZeroDivisionError.*user_models.py, line 17"),
    ],
)
def test_unusable_model_is_rejected_at_load(name, cause):
    with pytest.raises(InputError, match=cause):
        load_model(name)


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (OwnModel(lambda window: None, "own"), "None as its path"),
        (OwnModel(lambda window: {"path": 1}, "own"), "a dict as its path"),
        (make_modified_model(path=np.zeros((12, 2, 2))), r"\(12, 2, 2\) as its path.*\(2, 12, 2\)"),
        (make_modified_model(modes=np.zeros((2, 3, 12, 2))), "as its modes"),
        (make_modified_model(covariance=np.zeros((2, 12, 2, 2))), "positive definite"),
        (make_modified_model(mode_probability=np.full((2, 1), 3.0)), "sum to 1"),
    ],
)
def test_invalid_result_raises_with_the_cause(model, cause):
    with pytest.raises(InputError, match=cause):
        predict_two_people(model)


def test_timing_out_of_range_is_rejected():
    with pytest.raises(InputError, match="timing"):
        OwnModel(ConstantVelocity(Timing(horizon=10**9)), "own")


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("compute_offsets", "path .* add window.position"),
        ("add_position_twice", "add window.position, once"),
        ("use_millimetres", "return metres"),
        ("use_offsets_in_feet", "return metres"),
        ("swap_axes", "in the fixed frame"),
        ("mirror_offsets", "axes of the fixed frame"),
        ("use_body_axes", "axes of the fixed frame"),
        ("use_relative_modes", "modes .* add window.position"),
        ("use_square_centimetres", "return square metres"),
    ],
)
def test_output_in_the_wrong_frame_or_unit_is_rejected_at_load(name, cause):
    with pytest.raises(InputError, match=cause):
        load_model(f"user_models:{name}")


@pytest.mark.parametrize(
    "name",
    [
        "user_models:walk_on",
        "user_models:drift_east",
        "htp_ros.evaluation.baselines.kalman:Kalman",
        "htp_ros.evaluation.baselines.social_force:SocialForce",
    ],
)
def test_plausible_model_is_accepted_however_inaccurate(name):
    assert predict_two_people(load_model(name)).ids == ["a", "b"]
