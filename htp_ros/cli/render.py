"""Draw a recording and its forecasts as an animation (.gif or .webp) or one image (.png).

example:
  htp render crowd.bag --out crowd.gif --start 5 --seconds 15
"""

import argparse
import math
from collections.abc import Iterator
from itertools import islice

from htp_ros.cli.inputs import add_input_arguments, get_read_options
from htp_ros.cli.options import (
    add_backend_option,
    add_model_options,
    add_output_options,
    load_forecaster,
)
from htp_ros.cli.predict import begin_recording
from htp_ros.core.errors import InputError
from htp_ros.core.io.files import check_output_path
from htp_ros.core.recording import Recording
from htp_ros.data.progress import show_progress
from htp_ros.data.read import find_inputs, read_inputs
from htp_ros.forecast import Forecaster, Settings
from htp_ros.forecast.schedule import replay_messages
from htp_ros.visualization.animation import check_animation_format, write_animation
from htp_ros.visualization.segment import AnimationSegment

MAX_DURATION = 120.0  # s; every frame is held in memory until the file is written
MIN_WIDTH = 760  # pixels; a narrower image would cut off its legend
MAX_WIDTH = 1920  # pixels


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add this subcommand's arguments to `parser`."""
    add_input_arguments(parser)
    add_output_options(parser, "a .gif or .webp file, or a .png of the last frame")
    add_model_options(parser)
    add_backend_option(parser)
    parser.add_argument(
        "--start", type=float, default=0.0, help="seconds into the recording (default: 0)"
    )
    parser.add_argument(
        "--seconds", type=float, default=30.0, help=f"length, up to {MAX_DURATION:g} (default: 30)"
    )
    parser.add_argument("--width", type=int, default=960, help="in pixels (default: 960)")


def run(args: argparse.Namespace) -> None:
    """Forecast the recording in `args.inputs`, and write the animation to `args.out`."""
    check_animation_format(args.out)
    check_output_path(args.out, args.force)
    if not 0 <= args.start < math.inf:
        raise InputError(f"--start must be 0 or more, not {args.start:g}")
    if not 0 < args.seconds <= MAX_DURATION:
        raise InputError(
            f"--seconds must be above 0 and at most {MAX_DURATION:g}, not {args.seconds:g}"
        )
    if not MIN_WIDTH <= args.width <= MAX_WIDTH:
        raise InputError(f"--width must be from {MIN_WIDTH} to {MAX_WIDTH}, not {args.width}")
    parts, *other_inputs = islice(read_inputs(find_inputs(args.inputs), get_read_options(args)), 2)
    if other_inputs:
        raise InputError("render draws one recording, but INPUT contains several")
    forecaster = load_forecaster(args, Settings(backend=args.backend))
    segments = list(predict_segments(forecaster, parts, args.start, args.start + args.seconds))
    write_animation(segments, args.out, args.force, args.width)


def predict_segments(
    forecaster: Forecaster, parts: list[Recording], start_time: float, end_time: float
) -> Iterator[AnimationSegment]:
    """Yield, for each part of a recording, the forecasts within a time range.

    Args:
        forecaster: Receives every message up to `end_time`.
        parts: The recording, split where its frame, clock or floor changes. They play end to end.
        start_time: Seconds from the start of the first part to the first forecast to keep.
        end_time: Likewise, to the last.
    """
    part_start_time = 0.0
    for part in parts:
        if not part.tracks:
            continue
        if part_start_time > end_time:
            return
        begin_recording(forecaster, part)
        zero_stamp = part.tracks[0].stamp - part_start_time
        messages = show_progress(part.merge_messages(), "forecasting", "msg")
        forecasts = []
        for forecast in replay_messages(forecaster, messages):
            if forecast.stamp > zero_stamp + end_time:
                break
            if forecast.stamp >= zero_stamp + start_time:
                forecasts.append(forecast)
        yield AnimationSegment(forecasts, part, part_start_time)
        part_start_time = part.tracks[-1].stamp - zero_stamp
