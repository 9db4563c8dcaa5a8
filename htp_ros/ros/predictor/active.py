"""The predictor in its active state: connects the inputs, pipeline, outputs and diagnostics."""

import time
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import Any

from rclpy.clock import JumpThreshold, TimeJump
from rclpy.duration import Duration
from rclpy.node import Node
from rclpy.subscription import Subscription

from htp_ros.core.stamps import NANOSECONDS_PER_SECOND
from htp_ros.core.time_reset import MAX_FORWARD_STEP, MAX_REORDER_DELAY
from htp_ros.forecast.forecaster import Forecaster
from htp_ros.forecast.health import HealthLevel
from htp_ros.ros.deferred_callback import DeferredCallback
from htp_ros.ros.diagnostics import DiagnosticsPublisher
from htp_ros.ros.polling import take_queued_messages
from htp_ros.ros.predictor.bond import maintain_bond
from htp_ros.ros.predictor.diagnostics import (
    ForecastDiagnostics,
    InputDiagnostics,
    build_field_of_view_section,
    build_routes_section,
)
from htp_ros.ros.predictor.map_input import MapInput
from htp_ros.ros.predictor.outputs import PredictorOutputs
from htp_ros.ros.predictor.route_autosaver import RouteAutosaver
from htp_ros.ros.predictor.settings import PredictorSettings
from htp_ros.ros.spin import create_steady_timer
from htp_ros.ros.subscriptions import INPUT_QUEUE_DEPTH, MonitoredSubscription, subscribe_to_input
from htp_ros.ros.transforms import LiveTransforms
from htp_ros.sources.adapters import SourceTopic
from htp_ros.sources.companion_topics import CompanionTopic
from htp_ros.sources.input_transformer import InputTransformer
from htp_ros.sources.pipeline import Pipeline

DIAGNOSTICS_PERIOD = 1.0  # seconds
_CLOCK_JUMP_THRESHOLD = JumpThreshold(
    min_forward=Duration(seconds=MAX_FORWARD_STEP),
    min_backward=Duration(seconds=-MAX_REORDER_DELAY),
)


class ActivePredictor:
    """Owns the node's topics and timers from activation until `close`.

    Timeouts use the steady clock, so the node publishes STALE even while simulated time is paused.

    Attributes:
        subscriptions: One for each topic of tracks or skeletons.
    """

    def __init__(self, node: Node, forecaster: Forecaster, settings: PredictorSettings) -> None:
        self._node = node
        forecaster.forget_people()
        with ExitStack() as cleanup:  # If a step raises, the earlier steps are undone.
            self._transforms = LiveTransforms(node, self._on_frames_changed)
            cleanup.callback(self._transforms.close)
            transformer = InputTransformer(settings.input, self._transforms, settings.sensors)
            self._pipeline = Pipeline(forecaster, transformer, time.monotonic())
            self._outputs = PredictorOutputs(node, settings, forecaster)
            cleanup.callback(self._outputs.close)
            # These come first, so that they are served before tracks that arrive together.
            for companion in transformer.list_companion_topics():
                cleanup.callback(node.destroy_subscription, self._subscribe_to_companion(companion))
            self.subscriptions = [
                cleanup.enter_context(closing(MonitoredSubscription(node, topic, self._on_message)))
                for topic in transformer.topics
            ]

            self._map_input = MapInput(
                node, forecaster, transformer, self._transforms, self._on_frames_changed
            )
            cleanup.callback(self._map_input.close)
            self._map_input.set_map_id(settings.node.map_id)
            self._route_autosaver: RouteAutosaver | None = None
            if settings.node.routes_file:
                self._route_autosaver = RouteAutosaver(
                    forecaster,
                    settings.node.routes_file,
                    settings.node.routes_save_period,
                    time.monotonic(),
                )
                cleanup.callback(self._close_route_autosaver, self._route_autosaver)
                self._route_autosaver.update(self._map_input.change_count, time.monotonic())

            self._input_diagnostics = InputDiagnostics(
                self.subscriptions, self._pipeline, self._transforms
            )
            self._forecast_diagnostics = ForecastDiagnostics(self._pipeline)
            self._diagnostics_publisher = DiagnosticsPublisher(node)
            cleanup.callback(self._diagnostics_publisher.close)
            timer = create_steady_timer(node, DIAGNOSTICS_PERIOD, self._on_diagnostics_timer)
            cleanup.callback(node.destroy_timer, timer)

            jump_handle = node.get_clock().create_jump_callback(
                _CLOCK_JUMP_THRESHOLD, post_callback=self._on_clock_jump
            )
            cleanup.callback(jump_handle.unregister)
            self._deadline_callback = DeferredCallback(node, self._on_pipeline_deadline)
            cleanup.callback(self._deadline_callback.close)
            self._deadline_callback.schedule(self._pipeline.deadline)
            if not settings.node.autostart:
                cleanup.enter_context(maintain_bond(node))
            self._cleanup = cleanup.pop_all()

    def apply_settings(self, settings: PredictorSettings) -> None:
        """Apply the writable parameters of `settings`, other than the forecaster's."""
        with self._run_callback():
            self._map_input.set_map_id(settings.node.map_id)
            self._outputs.apply_settings(settings)

    def close(self) -> None:
        """Publish a final STALE, save the routes, and destroy the topics and timers."""
        now = time.monotonic()
        with self._cleanup:
            self._outputs.publish(self._pipeline.make_stale_report(now), now)

    @contextmanager
    def _run_callback(self) -> Iterator[float]:
        """Enclose the body of a callback, and give it the current steady time in seconds.

        TF and the map are updated before the body. The route file and the next deadline are
        updated after it, even if it raised.
        """
        now = time.monotonic()
        with self._report_errors(now):
            self._transforms.update()
            self._map_input.update()
        with self._report_errors(now):
            yield now
        if self._route_autosaver is not None:
            with self._report_errors(now):
                self._route_autosaver.update(self._map_input.change_count, now)
        is_waiting_for_tf = self._pipeline.input_transformer.deadline is not None
        self._transforms.set_wakeup_enabled(is_waiting_for_tf)
        self._deadline_callback.schedule(self._pipeline.deadline)

    @contextmanager
    def _report_errors(self, now: float) -> Iterator[None]:
        """Report an unexpected exception on /diagnostics and in the log, and continue."""
        try:
            yield
        except Exception as error:
            self._forecast_diagnostics.record_error(error, now)
            if self._diagnostics_publisher.acquire_log_permit("traceback", now):
                self._node.get_logger().error(traceback.format_exc())

    def _get_ros_time(self) -> float:
        """Return the node's clock in seconds, which is simulated time if `use_sim_time` is set."""
        return float(self._node.get_clock().now().nanoseconds / NANOSECONDS_PER_SECOND)

    def _close_route_autosaver(self, autosaver: RouteAutosaver) -> None:
        # This ends the current tracks, so that they are saved as routes too.
        self._pipeline.forecaster.forget_people()
        autosaver.close()
        if autosaver.problem:
            self._node.get_logger().warning(autosaver.problem)

    def _subscribe_to_companion(self, companion: CompanionTopic) -> Subscription:
        """Return the subscription to `companion`.

        Its queue is longer than that of the tracks and is emptied at once, so that an overloaded
        node still has the companion of every message of tracks that it takes.
        """

        def on_message(first_message: Any) -> None:
            with self._run_callback() as now:
                for message in (first_message, *take_queued_messages(subscription)):
                    companion.add_message(message)
                self._pipeline.retry_pending_messages(now)

        name = self._node.resolve_topic_name(companion.tracks_topic.name) + companion.suffix
        subscription = subscribe_to_input(
            self._node, companion.message_type, name, on_message, depth=2 * INPUT_QUEUE_DEPTH
        )
        return subscription

    def _on_message(self, topic: SourceTopic, message: Any) -> None:
        with self._run_callback() as now:
            self._pipeline.add_message(topic, message, now, self._get_ros_time())

    def _on_frames_changed(self) -> None:
        """A transform or a map has arrived, which may release messages that wait for TF."""
        with self._run_callback() as now:
            self._pipeline.retry_pending_messages(now)

    def _on_pipeline_deadline(self) -> None:
        with self._run_callback() as now:
            report = self._pipeline.poll(now)
            if report is None:
                return
            publish_time = self._outputs.publish(report, now)
            if report.health is not HealthLevel.STALE:
                self._forecast_diagnostics.record_latency(publish_time - report.receive_time)

    def _on_diagnostics_timer(self) -> None:
        with self._run_callback() as now:
            self._pipeline.retry_pending_messages(now)
            sections = {
                "input": self._input_diagnostics.build_section(now),
                "forecast": self._forecast_diagnostics.build_section(now),
                "field of view": build_field_of_view_section(self._pipeline, now),
                "map": self._map_input.get_diagnostics(),
                "routes": build_routes_section(self._pipeline.forecaster, self._route_autosaver),
            }
            self._diagnostics_publisher.publish(sections, now)
            self._outputs.occupancy_publisher.publish_pending(now)

    def _on_clock_jump(self, jump: TimeJump) -> None:
        is_backward = jump.delta.nanoseconds < 0
        if is_backward:
            # Drain the queue first, or transforms from before the jump would be stored after it.
            self._transforms.update()
            self._transforms.reset()
        self._pipeline.notify_clock_jump(is_backward, self._get_ros_time())
