"""The paper's variants, and `htp reproduce`."""

import json
import shutil
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import torch

from htp_ros.cli.main import main
from htp_ros.core.window import Timing
from htp_ros.data.synthetic.degradation import Degradation
from htp_ros.data.synthetic.simulate import simulate_crowd
from htp_ros.evaluation.scoring import evaluate
from htp_ros.forecast import Forecaster
from htp_ros.model.checkpoint import load_network
from htp_ros.model.encoder import Autoencoder
from htp_ros.model.network import Network
from htp_ros.training.config import TRAINING_PRESETS, VARIANTS
from htp_ros.training.paper import scores
from htp_ros.training.paper.data import RECORDED_CROWDS, RETARGETED_CROWDS


class FinishedStudy(NamedTuple):
    command: list
    directory: Path

    def get_checkpoint(self, variant):
        return self.directory / "models" / f"{variant}-0"


@pytest.fixture(scope="module")
def study(tmp_path_factory, clip_path, small_config_path):
    root = tmp_path_factory.mktemp("study")
    data_directory = root / "my_*data*"
    simulate_command = ["simulate", "--people", "2", "--seconds", "16", "--seed", "1"]
    for split in ("train", "val", "test"):
        assert main([*simulate_command, "--out", str(data_directory / split / "clip.json")]) == 0
    shutil.copy(clip_path, data_directory / "train" / "clip.json")
    command = ["reproduce", str(data_directory), "--config", str(small_config_path)]
    command += ["--device", "cpu", "--out", str(root / "out")]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scores, "POSE_BATCH_COUNT", 1)
        patch.setattr(scores, "BATCH_SIZE", 16)
        assert main(command) == 0
    return FinishedStudy(command, root / "out")


@pytest.fixture(scope="module")
def crowd():
    return simulate_crowd(3, 12.0, seed=2, keep_occluded=True)


def read_tables_without_timings(study):
    return (study.directory / "report.md").read_text().split("Table 11")[0]


def test_report_names_the_data_and_has_every_table_and_figure(study):
    report = (study.directory / "report.md").read_text()
    assert r"my\_\*data\*" in report
    for title in ("Table 1:", "Table 2:", "Tables 3, 4 and 7 to 10", "Table 5:", "Table 6:"):
        assert title in report
    assert "(0.898 / 1.832)" in report
    assert "(3,703,198)" in report
    assert "nan" not in report
    assert report.count(".png") == len(list(study.directory.glob("*.png"))) == 4


def test_resumed_study_recomputes_only_what_is_missing(study):
    expected_tables = read_tables_without_timings(study)
    shutil.rmtree(study.get_checkpoint("standard"))
    results_path = study.directory / "results.json"
    results = json.loads(results_path.read_text())
    remaining = {key: value for key, value in results.items() if not key.startswith("standard/")}
    results_path.write_text(json.dumps(remaining))
    mtimes = {
        path: path.stat().st_mtime_ns for path in study.directory.glob("models/*/config.json")
    }
    assert main(study.command) == 0
    assert {path: path.stat().st_mtime_ns for path in mtimes} == mtimes
    assert read_tables_without_timings(study) == expected_tables


def test_study_does_not_resume_with_another_budget(study, capsys):
    assert main([*study.command, "--budget", "5"]) == 1
    assert "other data, settings or budget" in capsys.readouterr().err


def test_study_resumes_from_results_of_format_1(study, tmp_path):
    directory = shutil.copytree(study.directory, tmp_path / "out")
    results = json.loads((directory / "results.json").read_text())
    settings, budget, checksum = results.pop("request")
    del results["format_version"]
    settings["model"]["building"] = settings["model"].pop("use_scene_context")
    results["asked"] = [settings, budget, checksum + 1]
    results["windows/crowds dressed with motion capture (semi-synthetic)"] = 7
    del results[f"windows/{RECORDED_CROWDS}"]  # Recomputing it rewrites the file.
    (directory / "results.json").write_text(json.dumps(results))
    command = [*study.command[:-1], str(directory)]
    assert main([*command, "--budget", "5"]) == 1
    assert main(command) == 0
    migrated_results = json.loads((directory / "results.json").read_text())
    assert migrated_results[f"windows/{RETARGETED_CROWDS}"] == 7
    assert (directory / "report.md").read_text() == (study.directory / "report.md").read_text()


@pytest.mark.parametrize("variant", VARIANTS)
def test_served_variant_has_the_scores_that_the_study_computes(study, crowd, variant):
    network = load_network(study.get_checkpoint(variant))
    assert network.config.skeleton == VARIANTS[variant].skeleton
    assert network.config.reconstruct == VARIANTS[variant].reconstruct
    model = Forecaster.load(study.get_checkpoint(variant), "cpu").model
    results = evaluate([crowd], {"served": model}, Degradation(mask_ratio=0.4))
    served_errors = results.compute_error("served")
    batches = scores.build_scene_batches(scores.collect_test_scenes([crowd], Timing(), 0.4))
    study_scores = scores.score_forecasts(network, batches)
    assert study_scores.ade == pytest.approx(served_errors.mean(), abs=1e-5)
    assert study_scores.fde == pytest.approx(served_errors[:, -1].mean(), abs=1e-5)


@pytest.mark.parametrize("mask_ratio", [0.0, 0.5])
def test_reconstruction_changes_forecasts_only_when_joints_are_masked(study, crowd, mask_ratio):
    scenes = scores.collect_test_scenes([crowd], Timing(), mask_ratio)
    batch = scores.SceneBatch.from_forecasts(scenes)
    plain_paths, reconstructed_paths = (
        batch.predict_paths(load_network(study.get_checkpoint(variant)))
        for variant in ("ours", "ours-reconstruction")
    )
    assert np.array_equal(plain_paths, reconstructed_paths) == (mask_ratio == 0)


def test_imputation_keeps_visible_joints_and_leaves_empty_frames_empty():
    poses = torch.randn(9, 22, 2, 4)
    poses[..., 3] = 1
    poses[0] = 0
    poses[1:, 5] = 0
    imputed = Autoencoder(TRAINING_PRESETS["robot"].model).eval().impute_joints(poses)
    assert torch.equal(imputed[:, :5], poses[:, :5])
    assert not imputed[0].any()
    assert imputed[1:, 5].all()


@pytest.mark.parametrize(
    ("variant", "published_count"), [("standard", 3_188_546), ("ours", 3_703_198)], ids=str
)
def test_paper_preset_has_the_published_size_without_the_id_embeddings(variant, published_count):
    network = Network(TRAINING_PRESETS["paper"].apply_variant(variant).model)
    parameter_count = sum(parameter.numel() for parameter in network.parameters())
    assert parameter_count == pytest.approx(published_count - 192_000, rel=0.01)
