"""Stage 1: train the skeleton encoder to reconstruct masked joints. It needs no labels.

example: htp pretrain mocap/train --validation mocap/val --out runs/encoder
"""

import argparse

from htp_ros.cli.training_options import add_stage_options, apply_stage_options, prepare_run
from htp_ros.model.dependencies import require_torch
from htp_ros.training.config import load_config


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of `htp pretrain` to `parser`."""
    add_stage_options(parser)


def run(args: argparse.Namespace) -> None:
    """Train an encoder as `args` describes, and write it to `args.out`."""
    require_torch("htp pretrain")
    from htp_ros.training.stages import create_pretraining_task
    from htp_ros.training.trainer import run_training

    config = apply_stage_options(load_config(args.config, args.preset), "pretrain", args)
    training_run, dataset = prepare_run(args, config)
    task = create_pretraining_task(dataset, config)
    mean_squared_error = run_training(task, config, training_run, dataset)
    if training_run.is_main:
        print(f"wrote {args.out}: RMS joint error {mean_squared_error**0.5:.3f} m in validation")
