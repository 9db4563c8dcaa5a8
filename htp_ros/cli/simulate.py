"""Generate a crowd of walking skeletons, in JTA's annotation format.

People cross a plaza alone or in groups, avoid each other, turn and stop. A tilted camera sees them
at 30 Hz, and every joint is flagged when someone else or its own body is in the way.

example:
  htp simulate --people 12 --seconds 30 --out crowd.json
"""

import argparse

from htp_ros.cli.options import add_output
from htp_ros.core.errors import InputError
from htp_ros.core.files import atomic_output
from htp_ros.data.formats.jta import write_annotations
from htp_ros.data.synthetic.simulate import simulate


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """The verb's arguments."""
    add_output(parser, "a .json or .npy file")
    parser.add_argument("--people", type=int, default=12, help="in view at once (default: 12)")
    parser.add_argument("--seconds", type=float, default=30.0, help="length (default: 30)")
    parser.add_argument("--seed", type=int, default=0, help="the same seed gives the same crowd")


def run(args: argparse.Namespace) -> None:
    """Simulate and write."""
    if args.out.suffix.lower() not in (".json", ".npy"):
        raise InputError(f"--out must end in .json or .npy, not {args.out.name}")
    with atomic_output(args.out, args.force) as draft:
        write_annotations(simulate(args.people, args.seconds, args.seed).annotations, draft)
