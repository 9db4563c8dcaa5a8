"""`htp doctor`: its statuss, and how it exits."""

import os
import signal
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch

from htp_ros.cli.main import main
from htp_ros.model.serving import gpu_detection
from htp_ros.ros.predictor.gpu import describe_unusable_gpu

HTP_COMMAND = [sys.executable, "-m", "htp_ros.cli"]
FORMAT_2_CHECKPOINT = Path(__file__).parents[1] / "model" / "version2" / "predictor"


def parse_checks(output):
    """Return the status and the text of each check in `output`, by the check's name."""
    rows = (line.split(maxsplit=2) for line in output.splitlines())
    return {name: (status, text) for status, name, text in rows}


def test_working_installation_passes(capsys):
    assert main(["doctor", "--device=cpu"]) == 0
    checks = parse_checks(capsys.readouterr().out)
    assert checks["checkpoint"] == ("ok", "shipped weights: 12 steps of 0.4 s")
    status, text = checks["backend"]
    if find_spec("onnxruntime"):
        assert status == "ok"
        assert text.startswith("ONNX Runtime on cpu, because ")
    else:
        assert status == "note"
        assert "onnxruntime cannot be imported" in text


@pytest.mark.parametrize(
    ("option", "expected_status", "expected_reason"),
    [
        ("--backend=torch", "ok", "backend is torch"),
        (f"--checkpoint={FORMAT_2_CHECKPOINT}", "note", "written without an ONNX graph"),
    ],
)
def test_backend_line_gives_the_reason_for_torch(capsys, option, expected_status, expected_reason):
    assert main(["doctor", "--device=cpu", option]) == 0
    status, text = parse_checks(capsys.readouterr().out)["backend"]
    assert status == expected_status
    assert text.startswith("torch on cpu, because ")
    assert expected_reason in text


def test_missing_torch_is_a_note_with_the_install_command(tmp_path):
    pytest.importorskip("onnxruntime")
    (tmp_path / "torch.py").write_text("raise ModuleNotFoundError('no torch', name='torch')")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}
    command = [*HTP_COMMAND, "doctor"]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
    checks = parse_checks(result.stdout)
    assert checks["torch"][0] == "note"
    assert f"{sys.executable} -m pip install torch numpy==" in checks["torch"][1]
    assert checks["backend"][1].startswith("ONNX Runtime on cpu")


@pytest.mark.parametrize(
    ("option", "check", "cause"),
    [("--checkpoint=nowhere", "checkpoint", "nowhere"), ("--device=cuda:99", "device", "torch")],
)
def test_failure_is_named_and_the_other_checks_still_run(capsys, option, check, cause):
    assert main(["doctor", option]) == 1
    checks = parse_checks(capsys.readouterr().out)
    assert checks[check][0] == "FAIL"
    assert cause in checks[check][1]
    assert "ROS" in checks


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a torch that cannot use a GPU")
def test_driver_that_torch_cannot_use_is_detected(tmp_path, monkeypatch):
    monkeypatch.setattr(gpu_detection, "NVIDIA_DRIVER_PATHS", [tmp_path / "absent"])
    assert describe_unusable_gpu() is None
    monkeypatch.setattr(gpu_detection, "NVIDIA_DRIVER_PATHS", [tmp_path])
    assert torch.__version__ in describe_unusable_gpu()


@pytest.mark.parametrize("argument", ["doctor", "--help"])
def test_closed_pipe_exits_silently(argument):
    read_end, write_end = os.pipe()
    os.close(read_end)
    buffered_environment = os.environ | {"PYTHONUNBUFFERED": ""}
    result = subprocess.run(
        [*HTP_COMMAND, argument], stdout=write_end, stderr=subprocess.PIPE, env=buffered_environment
    )
    os.close(write_end)
    assert (result.returncode, result.stderr) == (128 + signal.SIGPIPE, b"")


def test_sigint_exits_silently():
    command = [*HTP_COMMAND, "doctor", "--bench"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert any(b"8 people on cpu" in line for line in process.stdout)
        process.send_signal(signal.SIGINT)
        _, stderr = process.communicate()
    assert (process.returncode, stderr) == (128 + signal.SIGINT, b"")
