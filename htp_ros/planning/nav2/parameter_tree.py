"""Access to one node's parameters in a ROS parameter file, by their dotted names."""

from collections.abc import Iterator
from typing import Any

from htp_ros.core.errors import InputError


class ParameterTree:
    """A view of a `ros__parameters` mapping, which it modifies in place.

    ROS reads `a: {b: 1}` and `a.b: 1` as the same parameter, and Nav2's files use both forms. A
    parameter keeps the form that it has, so that it never gets two values.
    """

    def __init__(self, mapping: dict[str, Any]) -> None:
        self._mapping = mapping

    @classmethod
    def from_document(cls, document: dict[str, Any], *node_path: str) -> "ParameterTree":
        """Return the parameters of one node, adding an empty section if there is none.

        Args:
            document: A whole parameter file.
            node_path: The node's namespaces and its name.
        """
        section = document
        for key in (*node_path, "ros__parameters"):
            section = section.setdefault(key, {})
            if not isinstance(section, dict):
                raise InputError(f"{key} of {node_path[0]} must be a mapping, not {section!r}")
        return cls(section)

    def get_values(self) -> dict[str, Any]:
        """Return all parameters by their dotted names."""
        return {name: parent[key] for name, parent, key in _iter_leaves(self._mapping)}

    def get_value(self, name: str, default: Any = None) -> Any:
        """Return the parameter `name`, or `default` if it is not set."""
        return self.get_values().get(name, default)

    def get_number(self, name: str, default: float) -> float:
        """Return the positive number `name`, or `default` if it is not set."""
        value = self.get_value(name, default)
        if not isinstance(value, int | float) or not value > 0:
            raise InputError(f"{name} must be a positive number, not {value!r}")
        return value

    def get_names(self, name: str, default: tuple[str, ...] = ()) -> list[str]:
        """Return a copy of the list of strings `name`, or `default` if it is empty or not set."""
        value = self.get_value(name) or list(default)
        if not isinstance(value, list) or not all(isinstance(entry, str) for entry in value):
            raise InputError(f"{name} must be a list of names, not {value!r}")
        return list(value)

    def set_value(self, name: str, value: Any) -> None:
        """Set the parameter with the dotted `name` to `value`."""
        leaves = [leaf for leaf in _iter_leaves(self._mapping) if leaf[0] == name]
        for _, parent, key in leaves:
            parent[key] = value
        if not leaves:
            *groups, key = name.split(".")
            parent = self._mapping
            while groups and isinstance(parent.setdefault(groups[0], {}), dict):
                parent = parent[groups.pop(0)]
            parent[".".join([*groups, key])] = value

    def set_values(self, values: dict[str, Any], prefix: str = "") -> None:
        """Set each parameter of the nested mapping `values`, with `prefix` before its name."""
        for name, value in ParameterTree(values).get_values().items():
            self.set_value(prefix + name, value)


def _iter_leaves(
    mapping: dict[str, Any], prefix: str = ""
) -> Iterator[tuple[str, dict[str, Any], str]]:
    """Yield each parameter's dotted name, the mapping that holds it, and its key there."""
    for key, value in mapping.items():
        if isinstance(value, dict):
            yield from _iter_leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", mapping, key
