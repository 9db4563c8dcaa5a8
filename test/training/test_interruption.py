"""Training commands that are stopped by a signal, with their output redirected."""

import os
import signal
import subprocess
import sys
import time

import pytest

# Progress lines normally begin after several seconds.
HTP_SCRIPT = (
    "import sys; from htp_ros.data import progress; progress.FIRST_LINE_DELAY = 0\n"
    "from htp_ros.cli.main import main; sys.exit(main())"
)
EXIT_TIMEOUT = 120  # seconds


def start_htp(*arguments):
    """Start `htp` in its own process group, with stderr redirected to a pipe."""
    return subprocess.Popen(
        [sys.executable, "-c", HTP_SCRIPT, *arguments, "--device", "cpu"],
        env=os.environ | {"OMP_NUM_THREADS": "1"},
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def wait_until_exists(path, process):
    while not path.exists():
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.005)


def read_stderr(process):
    """Read to the end of the pipe, which comes only when all workers have exited too."""
    return process.communicate(timeout=EXIT_TIMEOUT)[1]


def test_run_stopped_by_sigkill_and_sigterm_resumes_to_the_same_bytes(
    clip_path, small_config_path, tmp_path
):
    def start_pretraining(name, worker_count):
        options = ["--config", small_config_path, "--epochs", "8", "--workers", str(worker_count)]
        return start_htp("pretrain", clip_path, *options, "--out", tmp_path / name)

    process = start_pretraining("stopped", worker_count=2)
    wait_until_exists(tmp_path / "stopped", process)
    process.kill()
    assert "Traceback" not in read_stderr(process)

    process = start_pretraining("stopped", worker_count=1)
    assert "resuming" in process.stderr.readline()
    assert "steps" in process.stderr.readline()  # the first progress line
    os.killpg(process.pid, signal.SIGTERM)  # as a job scheduler does: the workers get it too
    stderr = read_stderr(process)
    assert process.returncode == 128 + signal.SIGTERM, stderr
    assert "the same command resumes it" in stderr
    assert "discarded" not in stderr
    assert "Traceback" not in stderr

    assert "resuming" in read_stderr(start_pretraining("stopped", worker_count=0))
    stderr = read_stderr(start_pretraining("whole", worker_count=2))
    # Only progress, and how the clip was read.
    assert {line.split(": ")[0] for line in stderr.splitlines()} == {"whole", str(clip_path)}
    for path in (tmp_path / "whole").iterdir():
        assert (tmp_path / "stopped" / path.name).read_bytes() == path.read_bytes()


@pytest.mark.parametrize(
    ("subcommand", "options", "first_checkpoint", "expected_message"),
    [
        ("train", ["--variant", "standard", "--force"], "out", "without --force resumes it"),
        ("reproduce", [], "out/models/encoder-mask-consistent", "keeps its models and scores"),
    ],
    ids=["train", "reproduce"],
)
def test_sigterm_message_says_how_to_resume_and_progress_is_printed(
    clip_path, tmp_path, subcommand, options, first_checkpoint, expected_message
):
    config_path = tmp_path / "long.yaml"
    config_path.write_text("{pretrain: {epochs: 9999}, train: {epochs: 9999, vary: false}}")
    if subcommand == "reproduce":
        options = ["--test", clip_path]
    options = [*options, "--config", config_path, "--out", tmp_path / "out"]
    process = start_htp(subcommand, clip_path, *options)
    assert any("steps/s" in line for line in process.stderr)
    process.terminate()
    stderr = read_stderr(process)
    assert expected_message in stderr
    assert "discarded" not in stderr
    assert (tmp_path / f"{first_checkpoint}.log" / "state.safetensors").exists()
