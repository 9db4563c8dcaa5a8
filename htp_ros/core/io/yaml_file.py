"""Reading a small YAML file, with limits that bound the memory and time that parsing takes."""

from pathlib import Path
from typing import Any

import yaml

from htp_ros.core.errors import InputError

MAX_FILE_SIZE = 100_000  # bytes
MAX_NESTING_DEPTH = 20
MAX_ALIAS_COUNT = 12  # Each alias can double the size of the document.


def read_yaml(path: Path) -> Any:
    """Return the single YAML document in the file `path`.

    Raises:
        InputError: The file is invalid or exceeds a limit. The caller adds the file's name.
    """
    with path.open("rb") as file:
        content = file.read(MAX_FILE_SIZE + 1)
    if len(content) > MAX_FILE_SIZE:
        raise InputError(f"it is over {MAX_FILE_SIZE:,} bytes long")
    try:
        _check_structure_limits(content)
        return yaml.safe_load(content)
    except (yaml.YAMLError, ValueError) as error:  # A date such as 2024-13-01 is a ValueError.
        raise InputError(" ".join(str(error).split())) from error


def _check_structure_limits(content: bytes) -> None:
    """Check the nesting depth and the alias count of `content` without building the document."""
    depth = 0
    alias_count = 0
    for event in yaml.parse(content):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        alias_count += isinstance(event, yaml.AliasEvent)
        if depth > MAX_NESTING_DEPTH:
            raise InputError(f"it is nested over {MAX_NESTING_DEPTH} levels deep")
        if alias_count > MAX_ALIAS_COUNT:
            raise InputError(f"it has over {MAX_ALIAS_COUNT} aliases")
