"""Conversion and range checks of settings."""

from dataclasses import dataclass, fields

import pytest

from htp_ros.core.errors import InputError
from htp_ros.core.settings import check_limits, coerce_setting, define_setting


@dataclass(frozen=True)
class ExampleSettings:
    rate: float = define_setting(1.0, "", (0.0, 10.0))
    seed: int = define_setting(0, "", (0, 2**32 - 1))
    is_enabled: bool = define_setting(True, "")
    name: str = define_setting("", "")
    sensors: tuple[str, ...] = define_setting((), "")


SETTING_BY_NAME = {setting.name: setting for setting in fields(ExampleSettings)}


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("rate", 5, 5.0),
        ("rate", "1e-4", 1e-4),
        ("seed", 64.0, 64),
        ("seed", "1e3", 1000),
        ("is_enabled", False, False),
        ("name", 2, "2"),
        ("sensors", "front, rear", ("front", "rear")),
        ("sensors", [""], ()),
        ("sensors", None, ()),
    ],
)
def test_value_is_converted_to_the_type_of_the_default(name, value, expected):
    converted = coerce_setting(SETTING_BY_NAME[name], value)
    assert (converted, type(converted)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("rate", "fast"),
        ("rate", True),
        ("rate", None),
        ("rate", 10**400),
        ("seed", 2.5),
        ("seed", float("inf")),
        ("is_enabled", 1),
        ("name", 1.10),
        ("name", True),
        ("sensors", [1, 2]),
        ("sensors", 0),
    ],
)
def test_lossy_conversion_raises_with_the_name_and_value(name, value):
    with pytest.raises(InputError, match=f"^{name} must be") as error:
        coerce_setting(SETTING_BY_NAME[name], value)
    assert str(error.value).endswith(f"not {value!r}")


@pytest.mark.parametrize("seed", [-1, 2**32, 1.0, float("nan")])
def test_value_outside_the_limits_raises_with_the_exact_range(seed):
    with pytest.raises(InputError, match="seed must be an integer from 0 to 4294967295"):
        check_limits(ExampleSettings(seed=seed))
