"""Runs a node until SIGINT or SIGTERM."""

import ctypes
import gc
import platform
import signal
import sys
from collections.abc import Callable
from contextlib import suppress

import rclpy
from rclpy.clock import Clock, ClockType
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.signals import SignalHandlerOptions
from rclpy.timer import Timer

from htp_ros.core.errors import InputError

SIGNAL_POLL_PERIOD = 0.5  # seconds
# Bytes. Maps and route arrays are larger than this, and a forecast's temporary arrays are smaller.
MMAP_THRESHOLD = 2_000_000
HEAP_TRIM_THRESHOLD = 8_000_000  # bytes of free memory that stay at the top of the heap
# Parameters of `mallopt`, from glibc's malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3


def create_steady_timer(node: Node, period: float, callback: Callable[[], None]) -> Timer:
    """Call `callback` on `node` every `period` seconds, even while simulated time is paused."""
    return node.create_timer(period, callback, clock=Clock(clock_type=ClockType.STEADY_TIME))


def run_node(make_node: Callable[[], Node]) -> int:
    """Spin a node on one thread until a signal arrives.

    rclpy's own signal handlers are disabled, so the context is still valid in `destroy_node`, and
    the node can publish a final message there.

    Args:
        make_node: Constructs the node. An `InputError` or `OSError` is printed as one line.

    Returns:
        The exit status: 1 if the node could not be constructed, else 0.
    """
    _limit_heap_retention()
    received_signals: list[int] = []
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, lambda number, _frame: received_signals.append(number))
    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    try:
        node = make_node()
    except (InputError, OSError) as error:
        # From Kilted on, shutdown calls `destroy_node` on the partly constructed node.
        with suppress(AttributeError):
            rclpy.shutdown()
        print(f"cannot start: {error}", file=sys.stderr)
        return 1
    executor = SingleThreadedExecutor()
    executor.add_node(node)
    # Python runs a signal handler only after the executor's wait returns.
    create_steady_timer(node, SIGNAL_POLL_PERIOD, lambda: None)
    # A full collection would traverse every imported library. With torch, that takes 0.1 s.
    gc.freeze()
    try:
        while not received_signals:
            executor.spin_once()
    finally:
        node.destroy_node()
        rclpy.shutdown()
        # `ros2 launch` forwards the terminal's SIGINT. That duplicate must not change the status.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
    return 0


def _limit_heap_retention() -> None:
    """Make glibc return large arrays to the operating system when they are freed.

    By default it raises both thresholds after each large block is freed, so the temporary arrays
    of a map update or of route learning would stay resident.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, MMAP_THRESHOLD)
        libc.mallopt(_M_TRIM_THRESHOLD, HEAP_TRIM_THRESHOLD)
