"""Convert one upstream download to its part of the data directory for training and benchmarks.

docs/model-card.md says where each download comes from.

example:
  python scripts/prepare_data.py edinburgh OpenTraj --out DIR
"""

import argparse
import sys
from pathlib import Path

from htp_ros.core.errors import InputError
from htp_ros.core.io.files import atomic_output

from .corridors import prepare_corridors
from .crowds import prepare_crowds
from .edinburgh import prepare_edinburgh
from .mocap import prepare_locomotion, prepare_mocap
from .navware import prepare_navware
from .slam_maps import prepare_slam_maps
from .thor import prepare_thor

# The function that prepares each data set, and its path under --out.
DATASETS = {
    "crowds": (prepare_crowds, "crowds"),
    "thor": (prepare_thor, "indoor/thor"),
    "navware": (prepare_navware, "indoor/navware"),
    "edinburgh": (prepare_edinburgh, "indoor/edinburgh"),
    "corridors": (prepare_corridors, "corridors"),
    "slam_maps": (prepare_slam_maps, "slam_maps"),
    "mocap": (prepare_mocap, "mocap"),
    "locomotion": (prepare_locomotion, "locomotion"),
}


def main(argv: list[str] | None = None) -> None:
    """Prepare the data set that the command line `argv` names."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("dataset", choices=DATASETS)
    parser.add_argument("source", type=Path, help="a directory with the download at any depth")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR")
    args = parser.parse_args(argv)
    prepare_dataset, relative_path = DATASETS[args.dataset]
    output_directory = args.out / relative_path
    try:
        if output_directory.exists():
            raise InputError(f"{output_directory} exists; remove it first")
        with atomic_output(output_directory) as temporary_path:
            prepare_dataset(args.source, temporary_path)
    except ModuleNotFoundError as error:
        sys.exit(f"{args.dataset} needs {error.name}: pip install {error.name}")
    except KeyError as error:
        sys.exit(f"a file in {args.source} lacks the field {error}")
    except (ValueError, OSError) as error:
        sys.exit(str(error))
    print(f"wrote {output_directory}")
