"""Defers a slow callback until the executor has emptied its input queues."""

import time
from collections.abc import Callable

from rclpy.node import Node

from htp_ros.core.stamps import NANOSECONDS_PER_SECOND
from htp_ros.ros.spin import create_steady_timer

MAX_DEFERRAL = 0.25  # seconds after which the callback runs even if input keeps arriving


class DeferredCallback:
    """Calls `callback` when a deadline has passed and no input is queued.

    An executor takes one message per topic in each iteration. With a forecast in every iteration,
    the queues would fill under load and each forecast would use old data. So the callback is
    deferred, one iteration at a time, until an iteration delivers no input.
    """

    def __init__(self, node: Node, callback: Callable[[], None]) -> None:
        self._node = node
        self._callback = callback
        # `schedule` sets the real period.
        self._deadline_timer = create_steady_timer(node, 1.0, self._on_deadline)
        self._deadline_timer.cancel()
        self._next_iteration = node.create_guard_condition(self._on_next_iteration)
        self._deferral_start_time: float | None = None  # None until the deadline has passed
        self._has_new_input = False

    def schedule(self, deadline: float) -> None:
        """Set the deadline. Call this after every input, and at the end of the callback.

        Args:
            deadline: Seconds on `time.monotonic`. While the callback is being deferred, it is
                ignored, and the call only signals that input arrived.
        """
        if self._deferral_start_time is not None:
            self._has_new_input = True
            return
        remaining_time = deadline - time.monotonic()
        if remaining_time <= 0:
            self._on_deadline()
        else:
            self._deadline_timer.timer_period_ns = int(remaining_time * NANOSECONDS_PER_SECOND) + 1
            self._deadline_timer.reset()

    def close(self) -> None:
        """Destroy the timer and the guard condition. The callback is not called again."""
        self._node.destroy_timer(self._deadline_timer)
        self._node.destroy_guard_condition(self._next_iteration)

    def _on_deadline(self) -> None:
        self._deadline_timer.cancel()
        self._deferral_start_time = time.monotonic()
        self._schedule_next_iteration()

    def _schedule_next_iteration(self) -> None:
        self._has_new_input = False
        self._next_iteration.trigger()

    def _on_next_iteration(self) -> None:
        if self._deferral_start_time is None:
            return
        deferral = time.monotonic() - self._deferral_start_time
        if self._has_new_input and deferral <= MAX_DEFERRAL:
            self._schedule_next_iteration()
        else:
            self._deferral_start_time = None
            self._callback()
