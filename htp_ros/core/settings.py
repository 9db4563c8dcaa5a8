"""Dataclass fields that carry their description and range, so that a setting is defined once.

ROS parameters, command-line flags, YAML keys and the reference page are derived from these fields.
"""

from contextlib import suppress
from dataclasses import Field, field, fields
from typing import Any

from htp_ros.core.errors import InputError

_TYPE_DESCRIPTIONS = {
    bool: "true or false",
    int: "an integer",
    float: "a number",
    str: "a string",
    tuple: "a list of names",
}


def define_setting(
    default: Any, description: str, limits: tuple[float, float] | None = None
) -> Any:
    """Return a dataclass field for one setting.

    Args:
        default: The default value. Its type (bool, int, float, str or tuple) is the setting's type.
        description: The text for `--help`, `ros2 param describe` and the reference page.
        limits: The inclusive range of a numeric setting, which `check_limits` enforces.
    """
    return field(default=default, metadata={"description": description, "limits": limits})


def describe_allowed_values(setting: Field[Any]) -> str:
    """Return the type and range of `setting` as text, such as "an integer from 0 to 100"."""
    type_description = _TYPE_DESCRIPTIONS[type(setting.default)]
    limits = setting.metadata.get("limits")
    if limits is None:
        return type_description
    minimum, maximum = limits
    return f"{type_description} from {minimum:.10g} to {maximum:.10g}"


def check_limits(settings: Any) -> None:
    """Raise `InputError` if a field of the dataclass instance `settings` is outside its limits."""
    for setting in fields(settings):
        limits = setting.metadata.get("limits")
        if limits is None:
            continue
        minimum, maximum = limits
        value = getattr(settings, setting.name)
        allowed_types = int if isinstance(setting.default, int) else (int, float)
        if not (isinstance(value, allowed_types) and minimum <= value <= maximum):
            raise _make_value_error(setting, value)


def coerce_setting(setting: Field[Any], value: Any) -> Any:
    """Convert a value from a YAML file or a ROS parameter to the type of a setting.

    Args:
        setting: A field made by `define_setting`.
        value: The parsed value. YAML infers its type from the spelling, so `5` is an integer even
            for a float or string setting, and `1e-4` is a string.

    Raises:
        InputError: If `value` cannot be converted without loss. The range is not checked here.
    """
    setting_type = type(setting.default)
    value_type = type(value)
    if value_type is setting_type:
        return value
    if setting_type is str and value_type is int:
        return str(value)
    if setting_type in (int, float) and value_type in (int, float, str):
        with suppress(ValueError, OverflowError):
            number = float(value)
            if setting_type is float or number.is_integer():
                return setting_type(number)
    if setting_type is tuple:
        if value is None:  # ROS parses `[]` as no value.
            return ()
        # Nav2 writes a list of names as one string.
        names = value.replace(",", " ").split() if isinstance(value, str) else value
        if isinstance(names, list) and all(isinstance(name, str) for name in names):
            return tuple(name for name in names if name)
    raise _make_value_error(setting, value)


def _make_value_error(setting: Field[Any], value: Any) -> InputError:
    return InputError(f"{setting.name} must be {describe_allowed_values(setting)}, not {value!r}")
