"""Markdown formatting for reports and benchmarks."""

import re
from collections.abc import Iterable, Sequence


def format_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a Markdown table of `header` and `rows`, whose cells are not escaped."""
    separator_row = ["---"] * len(header)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, separator_row, *rows))


def escape_markdown(text: str) -> str:
    """Return `text`, such as a file name, on one line and with Markdown and HTML syntax escaped."""
    single_line = " ".join(text.split())
    return re.sub(r"([\\`*_\[\]<>|&!#~])", r"\\\1", single_line)
