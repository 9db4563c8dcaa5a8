"""Convert a recording to a ROS 2 bag that `htp replay` and `ros2 bag play` can play.

The bag has /tracked_persons and /tf_static. If the input has them, it also has /skeletons, /map,
the field of view, the tracker's velocities and the robot (as base_link). Several recordings, or a
directory of them, give a directory with one bag each.

examples:
  htp convert crowd.json --out crowd_bag
  htp convert jta/annotations/test --out bags --storage mcap
"""

import argparse

from htp_ros.cli.inputs import add_input_arguments, get_read_options
from htp_ros.cli.options import add_output_options
from htp_ros.core.io.files import atomic_output
from htp_ros.data.bags.writer import STORAGE_FORMATS, write_bag
from htp_ros.data.progress import show_progress
from htp_ros.data.read import find_inputs, read_inputs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `htp convert` to `parser`."""
    add_input_arguments(parser)
    add_output_options(parser, "the bag's directory")
    parser.add_argument(
        "--storage",
        choices=STORAGE_FORMATS,
        default="sqlite3",
        help="default: sqlite3, which Humble plays without a plug-in",
    )


def run(args: argparse.Namespace) -> None:
    """Convert `args.inputs` one at a time, and write the bags to `args.out`."""
    options = get_read_options(args)
    inputs = find_inputs(args.inputs)
    is_single_input = len(inputs) == 1 and inputs[0].is_explicit
    with atomic_output(args.out, args.force) as temporary_path:
        for recordings in show_progress(read_inputs(inputs, options), "converting", "files"):
            is_single_bag = is_single_input and len(recordings) == 1
            for recording in recordings:
                bag_path = temporary_path if is_single_bag else temporary_path / recording.name
                write_bag(recording, bag_path, args.storage, options.fixed_frame)
