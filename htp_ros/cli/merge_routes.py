"""Pool the routes that several robots have learned, floor by floor, in one route file.

The robots must use the same maps, and the same map_id for each floor. A route that is in several
inputs is written once. docs/routes.md describes sharing routes.

example: htp merge-routes robot1.routes robot2.routes --out fleet.routes
"""

import argparse
from pathlib import Path

from htp_ros.cli.options import add_output_options
from htp_ros.core.errors import InputError
from htp_ros.core.io.files import check_output_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add this subcommand's arguments to `parser`."""
    parser.add_argument("inputs", nargs="+", type=Path, metavar="FILE", help="route files")
    add_output_options(parser, "route file")


def run(args: argparse.Namespace) -> None:
    """Merge the files `args.inputs` into `args.out`, and print what each floor holds."""
    check_output_path(args.out, args.force)
    # Imported here, so that --help does not wait for NumPy.
    from htp_ros.context.config import ContextConfig
    from htp_ros.context.floors import FloorSet
    from htp_ros.context.route_file import RouteFile, read_route_file, write_route_file

    timing = read_route_file(args.inputs[0]).timing
    floors = FloorSet(ContextConfig(timing), map_id=None)
    for path in args.inputs:
        stored_floors = read_route_file(path, timing).floors
        try:
            floors.merge(stored_floors)
        except InputError as error:
            raise InputError(f"{path}: {error}") from error
    write_route_file(args.out, RouteFile(floors.export(), timing.step))

    print(f"wrote {args.out}")
    for number, floor in enumerate(floors, start=1):
        label = f" (map_id {floor.map_id!r})" if floor.map_id else ""
        print(
            f"floor {number}{label}: {len(floor.routes):,} segments over {floor.routes.area:g} m^2"
        )
