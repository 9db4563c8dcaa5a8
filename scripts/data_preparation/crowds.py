"""The ETH and UCY crowds, from Trajectron++ and OpenTraj."""

import shutil
from pathlib import Path

from .files import find_file

CROWD_SCENES = (
    "biwi_eth",
    "biwi_hotel",
    "crowds_zara01",
    "crowds_zara02",
    "crowds_zara03",
    "students001",
    "students003",
    "uni_examples",
)


def prepare_crowds(source_directory: Path, output_directory: Path) -> None:
    """Copy the ETH/UCY files unchanged. Trajectron++ has several identical copies of each."""
    for split, suffix in (("train", "_train"), ("val", "_val"), ("whole", "")):
        (output_directory / split).mkdir(parents=True)
        for scene in CROWD_SCENES:
            path = find_file(source_directory, f"pedestrians/raw/*/*/{scene}{suffix}.txt")
            shutil.copy(path, output_directory / split)
    obsmat_path = find_file(source_directory, "ETH/seq_eth/obsmat.txt")
    shutil.copy(obsmat_path, output_directory / "seq_eth_obsmat.txt")
