"""ROS parameters derived from dataclasses whose fields are made by `define_setting`."""

import difflib
from collections.abc import Container, Iterable
from dataclasses import fields, replace
from typing import Any, TypeVar

from rcl_interfaces.msg import ParameterDescriptor
from rclpy.node import Node
from rclpy.parameter import Parameter

from htp_ros.core.errors import InputError
from htp_ros.core.settings import coerce_setting, describe_allowed_values
from htp_ros.ros.reference import get_parameter_default

SettingsT = TypeVar("SettingsT")

# difflib's ratio. `robot_base_frame`, a parameter of Nav2, is less similar to `robot_frame`.
MIN_MISSPELLING_SIMILARITY = 0.85


def declare_settings(
    node: Node,
    settings_class: type[SettingsT],
    prefix: str = "",
    writable_names: Container[str] = (),
) -> SettingsT:
    """Declare one parameter for each field of a settings dataclass, and return their values.

    Args:
        node: The node that gets the parameters.
        settings_class: A dataclass whose fields are made by `define_setting`.
        prefix: Prepended to each field name, such as "front." for the sensor `front`.
        writable_names: The fields that may change at run time. The others are read-only.

    Raises:
        InputError: If an override has an invalid value. The message names the parameter.
    """
    values = {}
    try:
        for setting in fields(settings_class):  # type: ignore[arg-type]
            descriptor = ParameterDescriptor(
                description=setting.metadata["description"],
                additional_constraints=describe_allowed_values(setting),
                read_only=setting.name not in writable_names,
                dynamic_typing=True,  # With static typing, ROS rejects `max_rate: 5` as an integer.
            )
            default = get_parameter_default(setting)
            parameter = node.declare_parameter(prefix + setting.name, default, descriptor)
            values[setting.name] = coerce_setting(setting, parameter.value)
        return settings_class(**values)
    except InputError as error:
        raise InputError(f"{prefix}{error}") from None


def update_settings(settings: SettingsT, parameters: Iterable[Parameter]) -> SettingsT:
    """Return a copy of the dataclass `settings` with the values of `parameters`.

    Parameters that are not fields of `settings` are ignored. An invalid value raises `InputError`.
    """
    new_values = {parameter.name: parameter.value for parameter in parameters}
    changes = {
        setting.name: coerce_setting(setting, new_values[setting.name])
        for setting in fields(settings)  # type: ignore[arg-type]
        if setting.name in new_values
    }
    return replace(settings, **changes)  # type: ignore[type-var]


class OverrideCheckMixin(Node):
    """Detects misspelt names in a node's parameter files, which ROS ignores silently.

    rclpy has no getter for the overrides. It only passes them to `declare_parameters`, if the node
    is constructed with `automatically_declare_parameters_from_overrides=True`. This class records
    their names from that call and declares none of them, since the automatic declaration has no
    descriptors and, from Jazzy on, raises for an override without a value.
    """

    _override_names: Iterable[str] = ()

    def declare_parameters(
        self, namespace: str, parameters: Any, ignore_override: bool = False
    ) -> Any:
        """As `Node.declare_parameters`. Only the automatic declaration sets `ignore_override`."""
        if not ignore_override:
            return super().declare_parameters(namespace, parameters)
        self._override_names = [name for name, *_ in parameters]
        return []

    def check_parameter_overrides(self) -> None:
        """Raise `InputError` for an override whose name is similar to a declared parameter's.

        Other unknown names only log a warning, since one parameter file may serve several nodes.
        Call this after all parameters are declared.
        """
        declared_names = list(self.get_parameters_by_prefix(""))
        for name in self._override_names:
            if name in declared_names or name.startswith("qos_overrides."):
                continue
            similar_name = _find_similar_name(name, declared_names)
            if similar_name is not None:
                raise InputError(f"there is no parameter {name!r}; did you mean {similar_name}?")
            self.get_logger().warning(f"ignoring the unknown parameter {name!r}")


def _find_similar_name(name: str, declared_names: Iterable[str]) -> str | None:
    """Return the declared name that `name` probably misspells, or None.

    Only names with the same prefix are compared: `cam2.topic` belongs to a sensor that is not
    listed in `sensors`, and is not a misspelling of `cam1.topic`.
    """
    prefix, _, suffix = name.rpartition(".")
    name_by_suffix = {}
    for declared_name in declared_names:
        declared_prefix, _, declared_suffix = declared_name.rpartition(".")
        if declared_prefix == prefix:
            name_by_suffix[declared_suffix] = declared_name
    matches = difflib.get_close_matches(
        suffix.lower(), name_by_suffix, n=1, cutoff=MIN_MISSPELLING_SIMILARITY
    )
    return name_by_suffix[matches[0]] if matches else None
