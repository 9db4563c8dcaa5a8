"""The options and the start-up that `htp pretrain`, `train` and `reproduce` share."""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from htp_ros.cli.inputs import add_input_arguments, get_read_options, read_input_recordings
from htp_ros.cli.options import add_device_option, add_output_options
from htp_ros.data.read import read_recordings
from htp_ros.training.config import TRAINING_PRESETS, Config
from htp_ros.training.samples.dataset import VALIDATION_FRACTION, Dataset

if TYPE_CHECKING:
    from htp_ros.training.run import TrainingRun

MAX_WORKER_COUNT = 64


def add_settings_options(parser: argparse.ArgumentParser) -> None:
    """Add the options for validation data, settings, device and workers to `parser`."""
    parser.add_argument(
        "--validation",
        nargs="+",
        type=Path,
        default=[],
        metavar="INPUT",
        help=f"default: the last {VALIDATION_FRACTION:.0%}% of each recording",
    )
    parser.add_argument("--config", type=Path, metavar="YAML", help="settings to override")
    parser.add_argument(
        "--preset", choices=TRAINING_PRESETS, help="default: the file's, else robot"
    )
    add_device_option(parser)
    parser.add_argument(
        "--workers",
        type=_parse_worker_count,
        metavar="N",
        help="processes that sample batches, which do not change the result; 0 for none "
        "(default: the cores minus one, at most 2 on a CPU and 8 on a GPU)",
    )


def add_stage_options(parser: argparse.ArgumentParser) -> None:
    """Add all options that both training stages take to `parser`."""
    add_input_arguments(parser)
    add_output_options(parser, "checkpoint directory; the same command resumes an unfinished run")
    add_settings_options(parser)
    parser.add_argument("--epochs", type=float, help="default: the file's, else the preset's")
    parser.add_argument("--seed", type=int, help="default: the file's, else 0")


def apply_stage_options(config: Config, stage_name: str, args: argparse.Namespace) -> Config:
    """Return `config` with the `--seed` of `args`, and its `--epochs` in section `stage_name`."""
    if args.seed is not None:
        config = replace(config, seed=args.seed)
    if args.epochs is not None:
        stage = replace(getattr(config, stage_name), epochs=args.epochs)
        config = replace(config, **{stage_name: stage})
    return config


def prepare_run(args: argparse.Namespace, config: Config) -> tuple["TrainingRun", Dataset]:
    """Check the model size of `config` and the output and device of `args`; then read the data.

    The checks come first because they are quick, and reading can take minutes.
    """
    from htp_ros.model.network import Network
    from htp_ros.model.serving.device import select_torch_device
    from htp_ros.model.size_limits import check_model_size
    from htp_ros.training.run import TrainingRun

    check_model_size(Network, config.model)
    run = TrainingRun(args.out, select_torch_device(args.device), args.force, args.workers)
    validation = read_recordings(args.validation, get_read_options(args))
    return run, Dataset.from_recordings(read_input_recordings(args), validation)


def _parse_worker_count(text: str) -> int:
    if not (text.isdecimal() and int(text) <= MAX_WORKER_COUNT):
        raise argparse.ArgumentTypeError(
            f"must be an integer from 0 to {MAX_WORKER_COUNT}, not {text!r}"
        )
    return int(text)
