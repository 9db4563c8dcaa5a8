"""Entry point of `htp`. A subcommand is a module with `add_arguments(parser)` and `run(args)`."""

import argparse
import importlib
import logging
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from logging.handlers import MemoryHandler
from pathlib import Path

from htp_ros.cli.options import StoreWithoutOverwrite
from htp_ros.core.errors import InputError
from htp_ros.core.io.files import protect_inputs

SUBCOMMANDS = {
    "convert": "convert a recording to a ROS 2 bag",
    "predict": "forecast a recording and write a CSV file",
    "replay": "publish a bag on ROS 2 topics, with /clock",
    "render": "draw a recording and its forecasts as an animation",
    "simulate": "generate a crowd of walking skeletons",
    "pretrain": "stage 1: train the skeleton encoder without labels",
    "train": "stage 2: train the predictor on a frozen encoder",
    "evaluate": "score models and baselines on a recording",
    "reproduce": "rerun the paper's experiments and compare with its results",
    "export": "write the network as an ONNX file",
    "merge-routes": "pool the routes of several robots in one file",
    "doctor": "check this installation and print what to fix",
}
SIGNAL_EXIT_OFFSET = 128  # A shell reports termination by signal N as status 128 + N.

_DESCRIPTION = """Forecast where people will walk. `htp COMMAND --help` describes a command.

example:
  htp simulate --out crowd.json
  htp predict crowd.json --out forecasts.csv
"""


class _TerminationSignal(KeyboardInterrupt):
    """SIGTERM or SIGHUP, raised so that the clean-up code for Ctrl-C runs. `args[0]` is which."""


def main(argv: Sequence[str] | None = None) -> int:
    """Run the subcommand in `argv` (default: the process's arguments); return the exit status."""
    # Set before any subcommand imports NumPy: at our array sizes, BLAS threads only busy-wait.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    try:
        try:
            with _raise_on_termination_signals():
                args = _parse_arguments(sys.argv[1:] if argv is None else argv)
                with protect_inputs(_list_input_paths(args)), _print_reader_log():
                    return int(args.run(args) or 0)
        finally:
            sys.stdout.flush()  # here, where a closed pipe can still be handled
    except BrokenPipeError:
        # Python flushes stdout again at exit, and would print a second error.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return SIGNAL_EXIT_OFFSET + signal.SIGPIPE
    except (InputError, OSError) as error:
        return _report_error(str(error))
    except MemoryError:
        return _report_error("out of memory")
    except ModuleNotFoundError as error:
        return _report_error(f"{sys.executable} cannot import {error.name}; run htp doctor")
    except _TerminationSignal as termination:
        (received_signal,) = termination.args
        _report_error(f"stopped by {received_signal.name}; no partial file was left")
        return SIGNAL_EXIT_OFFSET + int(received_signal)
    except KeyboardInterrupt:
        return SIGNAL_EXIT_OFFSET + signal.SIGINT


def _report_error(message: str) -> int:
    """Print `message` to stderr, and return the exit status of a failure."""
    print(f"htp: {message}", file=sys.stderr)
    return 1


@contextmanager
def _raise_on_termination_signals() -> Iterator[None]:
    """Within the block, turn SIGTERM and SIGHUP into a `_TerminationSignal` exception."""
    handled_signals: list[signal.Signals] = []

    def on_signal(signal_number: int, _frame: object) -> None:
        for handled_signal in handled_signals:  # A second signal must not interrupt the clean-up.
            signal.signal(handled_signal, signal.SIG_IGN)
        raise _TerminationSignal(signal.Signals(signal_number))

    for termination_signal in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(termination_signal) is signal.SIG_DFL:  # nohup's SIG_IGN is kept
            with suppress(ValueError):  # Only the main thread can install a handler.
                signal.signal(termination_signal, on_signal)
                handled_signals.append(termination_signal)
    try:
        yield
    finally:
        for handled_signal in handled_signals:
            signal.signal(handled_signal, signal.SIG_DFL)


def _list_input_paths(args: argparse.Namespace) -> list[Path]:
    """Return the files that any argument other than `--out` refers to, which must not be replaced.

    They include the source file of a `--model`. A command with no output needs none.
    """
    if not getattr(args, "out", None):
        return []
    paths = []
    for name, argument in vars(args).items():
        for value in argument if isinstance(argument, list) else [argument]:
            if isinstance(value, Path) and name != "out":
                paths.append(value)
            elif name == "model" and value:
                paths += _list_module_paths(value.partition(":")[0])
    if not paths:
        return []
    from htp_ros.data.read import list_input_files  # It imports NumPy, which `--help` avoids.

    return list_input_files(paths)


def _list_module_paths(module_name: str) -> list[Path]:
    """Return every path at which Python could find the source of the dotted `module_name`."""
    stem = Path(*module_name.split("."))
    relative_paths = (f"{stem}.py", stem / "__init__.py")
    return [Path(directory, path) for directory in ("", *sys.path) for path in relative_paths]


@contextmanager
def _print_reader_log() -> Iterator[None]:
    """Print the readers' notes on how they interpreted the input, each distinct line once.

    If stderr is not a terminal they are buffered until the block succeeds, so that a failure prints
    exactly one line.
    """
    printed_messages: set[str] = set()

    def is_new(record: logging.LogRecord) -> bool:
        is_repeated = record.getMessage() in printed_messages
        printed_messages.add(record.getMessage())
        return not is_repeated

    capacity = 1 if sys.stderr.isatty() else sys.maxsize
    handler = MemoryHandler(capacity, target=logging.StreamHandler(), flushOnClose=False)
    handler.addFilter(is_new)
    logger = logging.getLogger("htp_ros.reading")
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
        handler.flush()
    finally:
        logger.removeHandler(handler)
        logger.setLevel(logging.NOTSET)
        handler.close()


def _parse_arguments(argv: Sequence[str]) -> argparse.Namespace:
    """Parse `argv`. The result's `run` attribute is the selected subcommand's function."""
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser("htp", description=_DESCRIPTION, formatter_class=formatter)
    subparsers = parser.add_subparsers(dest="subcommand", metavar="COMMAND", required=True)
    for name, summary in SUBCOMMANDS.items():
        subparser = subparsers.add_parser(name, help=summary, formatter_class=formatter)
        # Only the selected module is imported, so its missing dependency breaks no other command.
        if argv and argv[0] == name:
            module = importlib.import_module(f"htp_ros.cli.{name.replace('-', '_')}")
            subparser.description = module.__doc__
            subparser.register("action", None, StoreWithoutOverwrite)  # the default action
            module.add_arguments(subparser)
            subparser.set_defaults(run=module.run)
    return parser.parse_args(argv or ["--help"])
