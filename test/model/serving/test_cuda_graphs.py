"""Fixed-shape buckets, on any computer, and their CUDA graphs, where there is a GPU."""

import copy
import threading
from dataclasses import replace

import numpy as np
import pytest
import torch

from htp_ros.model.checkpoint import load_network
from htp_ros.model.features import featurise
from htp_ros.model.serving.cuda_graphs import Bucket, CudaGraphRunner
from htp_ros.model.serving.network_model import NetworkModel
from htp_ros.model.serving.torch_runner import TorchRunner

requires_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")


@pytest.fixture
def assert_agrees_with_cpu(make_walkers, forecast_walkers):
    """Return a function that compares a GPU model of the shipped weights with the CPU's."""
    cpu_model = NetworkModel.load(None, "cpu")

    def assert_agreement(gpu_model, person_count):
        joints = make_walkers(person_count)
        expected = forecast_walkers(cpu_model, joints).path
        np.testing.assert_allclose(forecast_walkers(gpu_model, joints).path, expected, atol=0.01)
        assert gpu_model.device == "cuda", gpu_model.backend_reason
        assert gpu_model.device_error is None

    return assert_agreement


@pytest.mark.parametrize("has_skeletons", [True, False])
def test_buckets_match_eager_torch_whatever_they_held_before(
    network, make_walkers, forecast_walkers, has_skeletons
):
    model = NetworkModel.from_network(network)
    run_buckets = CudaGraphRunner(network)
    for person_count in (16, 1, 7, 17, 130):
        window = forecast_walkers(model, make_walkers(person_count, seed=person_count)).window
        if not has_skeletons:
            window = replace(window, joints=window.joints * np.nan)
        arrays = featurise(window, network.config).arrays
        for actual, expected in zip(run_buckets(arrays), TorchRunner(network)(arrays), strict=True):
            np.testing.assert_allclose(actual, expected, atol=2e-4, rtol=0)


def test_bucket_stays_on_the_device_and_reads_no_value(network):
    meta = torch.device("meta")  # Its tensors have no values, so reading one raises.
    with torch.inference_mode():
        assert Bucket(copy.deepcopy(network).to(meta), 16).forward().device == meta


@requires_cuda
@pytest.mark.parametrize("person_count", [1, 8, 100, 300])
def test_auto_device_replays_cuda_graphs_that_agree_with_the_cpu(
    assert_agrees_with_cpu, person_count
):
    model = NetworkModel.load(None, "auto")
    assert_agrees_with_cpu(model, person_count)
    assert model.backend.name == "CUDA graphs", model.backend_reason


@requires_cuda
def test_capture_succeeds_while_another_thread_uses_the_gpu(assert_agrees_with_cpu):
    network = load_network()
    thread_results = []

    def allocate_and_read():
        # An allocation and a blocking copy each fail a capture in torch's default mode.
        with torch.cuda.stream(torch.cuda.Stream(priority=-1)):
            size = (len(thread_results) + 1) * 50_000_000
            thread_results.append(torch.ones(size, device="cuda")[-1].item())

    def interrupt_capture(*_):
        if torch.cuda.is_current_stream_capturing():
            thread = threading.Thread(target=allocate_and_read)
            thread.start()
            thread.join()

    network.register_forward_hook(interrupt_capture)
    model = NetworkModel.from_network(network, "cuda")
    assert thread_results == [1.0] * 4
    assert_agrees_with_cpu(model, 8)
    assert model.backend.name == "CUDA graphs", model.backend_reason


@requires_cuda
@pytest.mark.parametrize("failing_bucket_size", [16, 256])  # at start-up, and in a forecast
def test_eager_torch_replaces_a_failed_capture(assert_agrees_with_cpu, failing_bucket_size):
    network = load_network()

    def invalidate_capture(module, inputs, output):
        if torch.cuda.is_current_stream_capturing() and len(output.path) == failing_bucket_size:
            output.path.sum().item()  # A capture does not permit synchronisation.

    network.register_forward_hook(invalidate_capture)
    stream = torch.cuda.current_stream()
    model = NetworkModel.from_network(network, "cuda")
    assert_agrees_with_cpu(model, 200)
    assert model.backend.name == "torch"
    assert torch.cuda.current_stream() == stream
