"""The validation and test splits of the real recordings, and options that benchmarks share."""

import argparse
import csv
import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from htp_ros.core.io.markdown import format_table
from htp_ros.core.recording import Recording
from htp_ros.data.read import read_recordings

# biwi_eth is excluded because its file runs 1.67 times too fast.
TRAINING_SCENES = ("crowds_zara02", "crowds_zara03", "students001", "students003", "uni_examples")
TEST_SCENES = ("crowds_zara01", "biwi_hotel")


def add_dataset_options(parser: argparse.ArgumentParser) -> None:
    """Add `--data`, `--split` and `--checkpoint` to `parser`."""
    add_data_option(parser)
    parser.add_argument(
        "--split", choices=("val", "test"), default="val", help="tune on val; report test"
    )
    parser.add_argument("--checkpoint", type=Path, help="default: the shipped weights")


def add_data_option(parser: argparse.ArgumentParser) -> None:
    """Add `--data` to `parser`. It is required unless HTP_DATA is set."""
    default_directory = os.environ.get("HTP_DATA")
    parser.add_argument(
        "--data",
        type=Path,
        default=default_directory,
        required=not default_directory,
        help="the directory with crowds/ and mocap/ (default: $HTP_DATA)",
    )


def load_crowds(data_directory: Path, split: str) -> list[Recording]:
    """Read the outdoor crowds in `data_directory`.

    The `split` "val" is the last part of each training scene, and "test" is two whole other scenes.
    """
    if split == "val":
        names = [f"val/{scene}_val.txt" for scene in TRAINING_SCENES]
    else:
        names = [f"whole/{scene}.txt" for scene in TEST_SCENES]
    return list(read_recordings([data_directory / "crowds" / name for name in names]))


def load_locomotion(data_directory: Path, split: str) -> list[Recording]:
    """Read the motion capture clips of walking and running in `data_directory` for `split`."""
    mocap_directory = data_directory / "mocap"
    with (mocap_directory / "index.csv").open(encoding="utf-8") as index_file:
        paths = [
            mocap_directory / split / f"{row['clip']}.npz"
            for row in csv.DictReader(index_file)
            if row["split"] == split and row["activity"] == "locomotion"
        ]
    return list(read_recordings(paths))


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print `header` and `rows` as a Markdown table under the heading `title`."""
    print(f"\n### {title}\n\n{format_table(header, rows)}", flush=True)
