"""Rerun the paper's Tables 1 to 11 and its figures, beside the published numbers.

A directory with train/, val/ and test/ inside, as JTA's is, gives all three splits. JTA's occlusion
flags are ignored, as in the paper. The same command resumes where it stopped.

example: htp reproduce JTA/annotations --preset paper --out runs/paper
example: htp reproduce --quick --out runs/quick
"""

import argparse
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from htp_ros.cli.inputs import add_input_arguments, get_read_options
from htp_ros.cli.training_options import add_settings_options
from htp_ros.core.errors import InputError
from htp_ros.core.io.files import atomic_output
from htp_ros.data.read import read_recordings
from htp_ros.model.dependencies import require_torch
from htp_ros.training.config import load_config
from htp_ros.training.paper.data import ExperimentData

if TYPE_CHECKING:
    from htp_ros.training.paper.study import Study

SPLIT_NAMES = ("train", "val", "test")
QUICK_BUDGET = 0.7  # minutes
MAX_SEED_COUNT = 100


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of `htp reproduce` to `parser`."""
    add_input_arguments(parser, required=False)
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="report and models")
    parser.add_argument(
        "--test", nargs="+", type=Path, default=[], metavar="INPUT", help="the data to score on"
    )
    add_settings_options(parser)
    parser.add_argument(
        "--budget", type=float, metavar="MINUTES", help="reduce the epochs to take about this long"
    )
    parser.add_argument("--seeds", type=int, default=1, help="predictors per variant (default: 1)")
    parser.add_argument("--name", help="of the data, in the report (default: the inputs' names)")
    parser.add_argument("--quick", action="store_true", help="a short run on generated data")


def run(args: argparse.Namespace) -> None:
    """Run or resume the experiments that `args` describes, in the directory `args.out`."""
    require_torch("htp reproduce")
    from htp_ros.model.serving.device import select_torch_device
    from htp_ros.training.paper.study import Study

    config = load_config(args.config, args.preset)
    device = select_torch_device(args.device)
    if not 1 <= args.seeds <= MAX_SEED_COUNT:
        raise InputError(f"--seeds must be from 1 to {MAX_SEED_COUNT}, not {args.seeds}")
    if args.budget is not None and not 0 < args.budget < 1e7:
        raise InputError(f"--budget must be a positive number of minutes, not {args.budget:g}")
    if args.quick == bool(args.inputs or args.validation or args.test):
        raise InputError("give either data or --quick, which generates its own")

    step = config.model.step
    data = ExperimentData.from_simulation(step) if args.quick else _read_data(args, step)
    study = Study(data, config, args.seeds, args.out, device, args.workers)
    study.open_directory(args.budget or (QUICK_BUDGET if args.quick else None))
    try:
        report_path = _write_report(study)
    except KeyboardInterrupt:  # `htp` raises it for SIGTERM and SIGHUP too.
        print(f"{args.out} keeps its models and scores; the same command resumes", file=sys.stderr)
        raise
    print(f"wrote {report_path}")


def _read_data(args: argparse.Namespace, step: float) -> ExperimentData:
    """Read the three splits that `args` names, subsampled to `step` seconds."""
    paths_by_split = {"train": [], "val": list(args.validation), "test": list(args.test)}
    for path in args.inputs:
        if all((path / split_name).is_dir() for split_name in SPLIT_NAMES):
            for split_name in SPLIT_NAMES:
                paths_by_split[split_name].append(path / split_name)
        else:
            paths_by_split["train"].append(path)
    if not paths_by_split["test"]:
        raise InputError("no test data: give --test, or a directory with train/, val/ and test/")
    options = replace(get_read_options(args), keep_occluded=True)
    training, validation, test = (
        read_recordings(paths, options) for paths in paths_by_split.values()
    )
    name = args.name or ", ".join(path.resolve().name for path in args.inputs)
    return ExperimentData.from_recordings(name, training, validation, test, step)


def _write_report(study: "Study") -> Path:
    """Train and score what `study` lacks, write the figures and report.md, and return its path."""
    from htp_ros.training.paper.figures import draw_figures
    from htp_ros.training.paper.tables import format_report

    text = format_report(study) + "\n## Figures\n"
    for stem, figure in draw_figures(study):
        figure_path = study.output_directory / f"{stem}.png"
        with atomic_output(figure_path, overwrite=True) as temporary_path:
            figure.savefig(temporary_path, dpi=110)
        text += f"\n![{stem.replace('_', ' ')}]({figure_path.name})\n"
    report_path = study.output_directory / "report.md"
    with atomic_output(report_path, overwrite=True) as temporary_path:
        temporary_path.write_text(text, "utf-8")
    return report_path
