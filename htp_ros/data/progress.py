"""Progress output on stderr: a bar on a terminal, and plain lines in a file or a pipe."""

import sys
import threading
import time
from collections.abc import Iterable
from typing import Any, TypeVar

from tqdm import tqdm

BAR_DELAY = 1.0  # seconds before a bar appears, so that short work prints nothing
FIRST_LINE_DELAY = 5.0  # seconds before the first plain line
LINE_INTERVAL = 30.0  # seconds between plain lines

Item = TypeVar("Item")


class _ProgressBar(tqdm):
    """tqdm with a thread lock. Its default lock makes `multiprocessing` start a helper process."""


_ProgressBar.set_lock(threading.RLock())


class _LineProgress(_ProgressBar):
    """Prints complete lines at a limited rate, since a log file cannot redraw a bar."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._next_line_time = time.monotonic() + FIRST_LINE_DELAY
        super().__init__(*args, ncols=0, **kwargs)  # A width of 0 omits the bar itself.

    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        """Print the status if a line is due. tqdm passes `msg` only to erase the bar."""
        if msg is None and time.monotonic() >= self._next_line_time:
            self._next_line_time = time.monotonic() + LINE_INTERVAL
            print(self, file=sys.stderr, flush=True)


def make_progress_bar(
    description: str,
    unit: str,
    total: int | None = None,
    initial: int = 0,
    items: Iterable[Any] | None = None,
) -> tqdm:
    """Return a tqdm progress indicator that suits what stderr is connected to.

    Args:
        description: The text in front of the count.
        unit: What is counted, such as "files".
        total: The final count; by default the length of `items`, if it has one.
        initial: The count to start from, for resumed work.
        items: What iterating over the indicator yields. Without it, call `update`.
    """
    arguments = {"unit": f" {unit}", "initial": initial, "leave": False}
    if sys.stderr.isatty():
        return _ProgressBar(items, description, total, delay=BAR_DELAY, **arguments)
    return _LineProgress(items, description, total, **arguments)


def show_progress(items: Iterable[Item], description: str, unit: str) -> Iterable[Item]:
    """Iterate over `items` and report progress, labelled with `description` and `unit`."""
    return make_progress_bar(description, unit, items=items)
