"""Train the shipped weights from nothing: the skeleton encoder, and then the predictor.

It trains OUT/encoder and OUT/predictor. OUT/robot, the result, is the latter with the influence of
skeletons scaled down. The same command resumes an interrupted run. Options that are not listed
here, such as --device and --workers, go to `htp pretrain` and `htp train`.

example: python scripts/train_weights.py --data DIR --out runs/shipped
"""

import argparse
import sys
from pathlib import Path

from htp_ros.cli.main import main as run_htp

CONFIG_PATH = Path(__file__).parents[1] / "config" / "training" / "shipped.yaml"

# Glob patterns under the data directory, in which {split} is "train" or "val".
CAPTURE_PATTERNS = ("mocap/{split}/*.npz", "locomotion/{split}/*.npz")
TRACK_PATTERNS = (
    "crowds/{split}/crowds_zara0[23]_{split}.txt",
    "crowds/{split}/students00[13]_{split}.txt",
    "crowds/{split}/uni_examples_{split}.txt",
    "indoor/thor/{split}",
    "indoor/navware/{split}",
    "corridors/*/{split}",
)
TRAINING_ONLY_PATTERNS = ("crowds/seq_eth_obsmat.txt", "indoor/edinburgh/train")
EXCLUDED_PREFIX = "cmu_123_"  # These clips are copies of the validation subject 70's.
POSE_SCALE = 0.8  # chosen with `benchmarks/estimators.py --split val`


def list_inputs(data_directory: Path, patterns: tuple[str, ...], split: str) -> list[str]:
    """Return the paths in `data_directory` that match `patterns` for `split`, in a fixed order."""
    paths = []
    for template in patterns:
        pattern = template.format(split=split)
        matches = sorted(data_directory.glob(pattern))
        if not matches:
            sys.exit(f"{data_directory} has no {pattern}; build it with scripts/prepare_data.py")
        paths += [str(path) for path in matches if not path.name.startswith(EXCLUDED_PREFIX)]
    return paths


def list_data_arguments(
    data_directory: Path, patterns: tuple[str, ...], training_only_patterns: tuple[str, ...] = ()
) -> list[str]:
    """Return a stage's inputs and its `--validation` option, from `patterns` in `data_directory`.

    The `training_only_patterns` have no validation split.
    """
    training = list_inputs(data_directory, patterns + training_only_patterns, "train")
    return [*training, "--validation", *list_inputs(data_directory, patterns, "val")]


def write_scaled_checkpoint(source_directory: Path, output_directory: Path) -> None:
    """Copy the predictor in `source_directory` to `output_directory`, with POSE_SCALE applied."""
    from htp_ros.model.checkpoint import load_network, save_checkpoint
    from htp_ros.model.checkpoint_files import read_checkpoint
    from htp_ros.training.pose_scaling import scale_pose_inputs

    source = read_checkpoint(source_directory)
    network = load_network(source_directory)
    scale_pose_inputs(network, POSE_SCALE)
    record = source.training | {"pose_scale": POSE_SCALE}
    save_checkpoint(network, output_directory, source.terms, record, overwrite=True)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--data", type=Path, required=True, help="from scripts/prepare_data.py")
    parser.add_argument("--out", type=Path, required=True, help="directory of the checkpoints")
    parser.add_argument("--config", type=Path, default=CONFIG_PATH, help="training settings")
    args, other_options = parser.parse_known_args()
    encoder_directory = args.out / "encoder"
    predictor_directory = args.out / "predictor"
    capture = list_data_arguments(args.data, CAPTURE_PATTERNS)
    all_data = list_data_arguments(
        args.data, TRACK_PATTERNS + CAPTURE_PATTERNS, TRAINING_ONLY_PATTERNS
    )
    commands = {
        encoder_directory: ["pretrain", *capture],
        predictor_directory: ["train", *all_data, "--encoder", str(encoder_directory)],
    }

    from htp_ros.training.run import TrainingRun  # It imports torch, which `--help` avoids.

    for output_directory, command in commands.items():
        if TrainingRun.is_finished(output_directory):
            print(f"{output_directory} is already trained")
            continue
        options = ["--config", str(args.config), "--out", str(output_directory), *other_options]
        if exit_status := run_htp([*command, *options]):
            return exit_status
    write_scaled_checkpoint(predictor_directory, args.out / "robot")
    return 0


if __name__ == "__main__":
    sys.exit(main())
