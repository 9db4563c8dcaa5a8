"""Forecast a recording exactly as the node would, and write the best paths as CSV.

Columns: stamp,id,step,x,y,cov_xx,cov_xy,cov_yy,recording. Step 0 is the person's position at the
stamp, and each further step is 0.4 s later with the shipped weights.

examples:
  htp predict crowd_bag --out forecasts.csv
  htp predict tracks.csv --map map.yaml --modes 3 --max-rate 2.5 --out forecasts.csv
"""

import argparse
import logging

from htp_ros.cli.inputs import add_input_arguments, get_read_options
from htp_ros.cli.options import (
    add_dataclass_options,
    add_model_options,
    add_output_options,
    load_forecaster,
    read_dataclass_options,
)
from htp_ros.core.errors import InputError
from htp_ros.core.io.files import atomic_output
from htp_ros.core.recording import Recording
from htp_ros.data.formats.forecast_csv import format_csv_header, format_csv_rows
from htp_ros.data.map_alignment import apply_recording_map
from htp_ros.data.progress import show_progress
from htp_ros.data.read import find_inputs, read_inputs
from htp_ros.forecast import Forecaster, Settings
from htp_ros.forecast.schedule import replay_messages

MAX_MODES = 100

logger = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add this subcommand's arguments to `parser`, with one for each field of `Settings`."""
    add_input_arguments(parser)
    add_output_options(parser, "a CSV file")
    add_model_options(parser)
    parser.add_argument(
        "--modes",
        type=int,
        default=0,
        metavar="K",
        help="also write K distinct futures, each with its probability and covariance",
    )
    parser.add_argument(
        "--share-routes",
        action="store_true",
        help="the inputs show one site in one frame, so each starts with the earlier ones' routes",
    )
    add_dataclass_options(parser, "forecasting", Settings)


def run(args: argparse.Namespace) -> None:
    """Forecast each of `args.inputs` independently, unless `args.share_routes` is set."""
    settings = read_dataclass_options(args, Settings)
    if not 0 <= args.modes <= MAX_MODES:
        raise InputError(f"--modes must be from 0 to {MAX_MODES}, not {args.modes}")
    if args.share_routes and not settings.learn_routes:
        raise InputError("--share-routes contradicts --no-learn-routes")
    if args.out.is_dir():
        raise InputError(f"--out must be a file, but {args.out} is a directory")
    read_options = get_read_options(args)
    inputs = find_inputs(args.inputs)
    forecaster = None
    with (
        atomic_output(args.out, args.force) as temporary_path,
        temporary_path.open("w", encoding="utf-8", errors="replace", newline="") as csv_file,
    ):
        csv_file.write(format_csv_header(args.modes))
        for parts in read_inputs(inputs, read_options):
            if forecaster is None:  # loaded after the first read, so that a bad file fails at once
                forecaster = load_forecaster(args, settings)
            elif args.share_routes:
                forecaster.forget_people()
            else:
                forecaster = Forecaster(forecaster.model, settings)
            for part in parts:
                begin_recording(forecaster, part)
                messages = show_progress(part.merge_messages(), part.name, "msg")
                for forecast in replay_messages(forecaster, messages):
                    csv_file.write(format_csv_rows(forecast, part.name, args.modes))
                _report_rejections(forecaster, part.name)


def begin_recording(forecaster: Forecaster, recording: Recording) -> None:
    """Prepare `forecaster` for `recording`, which may be the next part of a split bag.

    A bag is split where its frame or its clock jumps, and the forecaster is told as in the node.
    """
    if forecaster.newest_stamp is not None:
        first_tracks = recording.tracks[0]
        if first_tracks.stamp > forecaster.newest_stamp:
            forecaster.restart()
        else:
            forecaster.notify_clock_jump(True, first_tracks.receive_time)
    apply_recording_map(forecaster, recording)


def _report_rejections(forecaster: Forecaster, recording_name: str) -> None:
    """Log what `forecaster` has rejected since the last call, and clear those counts."""
    rejections = forecaster.status.rejections
    if rejections.counts:
        counts = rejections.counts.items()
        summary = "; ".join(f"{count} x {rejections.describe(key)}" for key, count in counts)
        logger.warning(f"{recording_name}: {summary}")
        rejections.counts.clear()
        rejections.details.clear()
