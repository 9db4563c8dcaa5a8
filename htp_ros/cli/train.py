"""Stage 2: fine-tune the shipped predictor on your recordings, or train a new one, without labels.

It trains a new one when given --anew, --encoder or --init, or a preset, variant or settings file
that changes the model or its training. Recordings without skeletons get the poses of any motion
capture among the inputs.

example: htp train my_bag --out runs/my_building
example: htp train crowds/ mocap/train --encoder runs/encoder --out runs/model
"""

import argparse
from dataclasses import replace
from pathlib import Path

from htp_ros.cli.training_options import add_stage_options, apply_stage_options, prepare_run
from htp_ros.core.errors import InputError
from htp_ros.model.dependencies import require_torch
from htp_ros.training.config import VARIANTS, Config, load_config
from htp_ros.training.samples.dataset import MORE_VALIDATION_ADVICE


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of `htp train` to `parser`."""
    add_stage_options(parser)
    parser.add_argument("--variant", choices=VARIANTS, help="default: the file's or the preset's")
    origin = parser.add_mutually_exclusive_group()
    origin.add_argument(
        "--from",
        dest="base_checkpoint",
        type=Path,
        metavar="DIR",
        help="fine-tune this checkpoint, not the shipped one",
    )
    origin.add_argument(
        "--anew", action="store_true", help="train a new predictor on the shipped encoder"
    )
    origin.add_argument(
        "--encoder", type=Path, metavar="DIR", help="train a new predictor on this encoder"
    )
    origin.add_argument(
        "--init",
        type=Path,
        metavar="DIR",
        help="train a new predictor, starting from those of this checkpoint's weights that fit",
    )


def run(args: argparse.Namespace) -> None:
    """Train or fine-tune a predictor as `args` describes, and write it to `args.out`."""
    require_torch("htp train")
    config = load_config(args.config, args.preset, args.variant)
    defaults = Config()
    changes_model = config.model != defaults.model or config.train != defaults.train
    if changes_model and args.base_checkpoint:
        raise InputError(
            "--from keeps that checkpoint's model; leave out the preset and the variant, "
            "and put settings under fine_tune"
        )
    if changes_model or args.anew or args.encoder or args.init:
        _train_new_predictor(apply_stage_options(config, "train", args), args)
    else:
        _train_existing_predictor(apply_stage_options(config, "fine_tune", args), args)


def _train_new_predictor(config: Config, args: argparse.Namespace) -> None:
    from htp_ros.model import checkpoint
    from htp_ros.training.stages import create_training_task
    from htp_ros.training.trainer import run_training

    if args.init and not config.terms:
        config = replace(config, terms=checkpoint.read_data_terms(args.init))
    training_run, dataset = prepare_run(args, config)
    task = create_training_task(dataset, config, args.encoder, args.init)
    loss = run_training(task, config, training_run, dataset)
    if training_run.is_main:
        print(f"wrote {args.out}, trained anew: validation loss {loss:.4f}")


def _train_existing_predictor(config: Config, args: argparse.Namespace) -> None:
    """Fine-tune. New weights are written only if the held-out data shows them to be better."""
    import torch

    from htp_ros.model import checkpoint
    from htp_ros.training.comparison import FineTuningComparison
    from htp_ros.training.stages import create_fine_tuning_task
    from htp_ros.training.trainer import run_training

    base_network = checkpoint.load_network(args.base_checkpoint)
    base_terms = checkpoint.read_data_terms(args.base_checkpoint)
    config = replace(config, terms=f"{base_terms} {config.terms}".strip())
    training_run, dataset = prepare_run(args, config)
    comparison = FineTuningComparison(dataset.validation, base_network, training_run.device)
    if comparison.has_enough_data:
        task = create_fine_tuning_task(dataset, config, args.base_checkpoint)
        task = replace(task, score_module=comparison.score_network)
        run_training(task, config, training_run, dataset)
    else:
        if training_run.is_main:
            checkpoint.save_checkpoint(base_network, args.out, base_terms, overwrite=args.force)
        training_run.finish()
    if not training_run.is_main:
        return

    base_name = args.base_checkpoint or "the shipped checkpoint"
    result = checkpoint.load_network(args.out)
    if not all(map(torch.equal, result.parameters(), base_network.parameters())):
        outcome = f"adapted from {base_name}"
    elif comparison.has_enough_data:
        outcome = (
            f"NOT adapted: nothing was clearly better than {base_name}, so it has those weights "
            "and a new calibration"
        )
    else:
        outcome = (
            f"NOT adapted, a copy of {base_name}: too little is held out to show a gain; "
            f"{MORE_VALIDATION_ADVICE}"
        )
    print(comparison.format_table(result if comparison.has_enough_data else None))
    print(f"wrote {args.out}, {outcome}")
