"""The paper's figures, drawn with a study's models."""

from collections.abc import Iterator

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from htp_ros.core.arrays import compute_norm
from htp_ros.core.skeleton.joints import BONES
from htp_ros.evaluation.replay import MatchedForecast
from htp_ros.training.config import VARIANTS
from htp_ros.training.loader import copy_to_device
from htp_ros.training.paper import published
from htp_ros.training.paper.scores import SceneBatch
from htp_ros.training.paper.study import DEFAULT_MASK, DEFAULT_MASK_RATIO, Study
from htp_ros.training.paper.tables import compute_mpjpe_by_test_ratio

PATH_MASK_RATIO = 0.4  # of the masked input in the figure of paths
_POSE_SPACING = 1.2  # metres between the poses of a strip


def draw_figures(study: Study) -> Iterator[tuple[str, Figure]]:
    """Yield each figure of `study` with the stem of its file name."""
    kind = list(study.data.test)[-1]
    clean_scenes = study.collect_test_scenes(kind, 0.0)
    masked_scenes = study.collect_test_scenes(kind, PATH_MASK_RATIO)
    yield "mask_ratios", _draw_mask_ratios(study)
    yield "skeletons", _draw_skeleton_strips(study)
    yield "paths", _draw_variant_paths(study, clean_scenes, masked_scenes, kind)
    yield "scene", _draw_busiest_scene(study, clean_scenes, kind)


def _draw_mask_ratios(study: Study) -> Figure:
    """Plot the MPJPE against the test mask ratio, with one curve per training ratio."""
    figure = Figure((6.5, 4.2), layout="constrained")
    axes = figure.add_subplot()
    for training_ratio in published.MPJPE_BY_RATIO:
        mpjpe = compute_mpjpe_by_test_ratio(study, mask_ratio=training_ratio)
        axes.plot(published.TEST_RATIOS, mpjpe, label=f"{training_ratio}")
    axes.set(xlabel="fraction of joints masked in testing", ylabel="MPJPE (m)", title="Figure 5")
    axes.legend(title="in training")
    return figure


@torch.inference_mode()
def _draw_skeleton_strips(study: Study) -> Figure:
    """Draw one pose sequence three times: masked, reconstructed and true."""
    example = study.get_masked_poses(DEFAULT_MASK, DEFAULT_MASK_RATIO)[0]
    masked_poses, target_poses = copy_to_device(example, study.device)
    true_joints = target_poses[..., :3]
    # Of the complete sequences, take the one whose joints move most.
    is_complete = target_poses[..., 3].amin((0, 1))
    person = int((true_joints.std(dim=0).sum(dim=(0, 2)) * is_complete).argmax())
    joints_by_label = {
        "masked": torch.where(masked_poses[..., 3:] > 0, masked_poses[..., :3], torch.nan),
        "reconstructed": study.load_encoder()(masked_poses),
        "true": true_joints,
    }

    bone_joints = np.array(BONES).T
    figure = Figure((9, 5.5), layout="constrained")
    figure.subplots(3)
    for axes, (label, joints) in zip(figure.axes, joints_by_label.items(), strict=True):
        for frame, pose in enumerate(joints[:, :, person].cpu().numpy()):
            x = pose[:, 0] + _POSE_SPACING * frame
            z = pose[:, 2]
            axes.plot(x[bone_joints], z[bone_joints], color="C0")
            axes.plot(x, z, ".", color="C0")
        axes.set(ylabel=label, aspect="equal", xticks=[], yticks=[], ylim=(-1.2, 1.0))
        axes.set_xlim(-0.8, _POSE_SPACING * len(joints) - 0.4)
    return figure


def _draw_variant_paths(
    study: Study,
    clean_scenes: list[MatchedForecast],
    masked_scenes: list[MatchedForecast],
    kind: str,
) -> Figure:
    """Draw each variant's forecast of a straight and of a curved path, clean and masked."""
    scenes_by_label = {"clean": clean_scenes, f"{PATH_MASK_RATIO} masked": masked_scenes}
    cases = _select_path_cases(clean_scenes)
    figure = Figure((10, 8), layout="constrained")
    grid = figure.subplots(2, 2, squeeze=False)
    for axes_row, (shape, (scene_index, row)) in zip(grid, cases.items(), strict=True):
        for axes, (label, scenes) in zip(axes_row, scenes_by_label.items(), strict=True):
            _draw_ground_truth(axes, scenes[scene_index], [row], f"{shape}, {label}")
            batch = SceneBatch.from_forecasts([scenes[scene_index]])
            for variant in VARIANTS:
                path = batch.predict_paths(study.load_predictor(variant, 0))[row]
                axes.plot(*path.T, label=variant)
    figure.axes[0].legend(fontsize="small")
    figure.suptitle(kind)
    return figure


def _select_path_cases(scenes: list[MatchedForecast]) -> dict[str, tuple[int, int]]:
    """Return the (scene index, scored row) of a straight and of a curved path.

    Only the true paths decide, so the choice favours no variant.
    """
    cases = [
        (scene_index, row)
        for scene_index, scene in enumerate(scenes)
        for row in range(len(scene.scored_forecast_rows))
    ]
    paths = np.concatenate(
        [
            np.hstack([scene.truth.past, scene.truth.future])[scene.scored_truth_rows]
            for scene in scenes
        ]
    )
    step_lengths = compute_norm(np.diff(paths, axis=1))
    excess_lengths = step_lengths.sum(axis=1) - compute_norm(paths[:, -1] - paths[:, 0])
    shortest_steps = step_lengths.min(axis=1)
    faster_half = np.flatnonzero(shortest_steps >= np.median(shortest_steps))
    by_curvature = faster_half[excess_lengths[faster_half].argsort()]
    return {
        "straight": cases[by_curvature[len(by_curvature) // 10]],
        "curved": cases[by_curvature[len(by_curvature) * 19 // 20]],
    }


def _draw_busiest_scene(study: Study, scenes: list[MatchedForecast], kind: str) -> Figure:
    """Draw the forecasts of "ours" in the scene with most scored people, and two frames later."""
    first_index = int(np.argmax([len(scene.scored_forecast_rows) for scene in scenes[:-2]] or [0]))
    network = study.load_predictor("ours", 0)
    figure = Figure((11, 5.5), layout="constrained")
    figure.subplots(1, 2, sharex=True, sharey=True)
    for axes, scene in zip(figure.axes, scenes[first_index : first_index + 3 : 2], strict=False):
        elapsed = scene.truth.stamp - scenes[first_index].truth.stamp
        rows = list(range(len(scene.scored_forecast_rows)))
        _draw_ground_truth(axes, scene, rows, f"ours, at {elapsed:.1f} s")
        axes.plot(*SceneBatch.from_forecasts([scene]).predict_paths(network).T, color="C1")
    figure.suptitle(f"{kind}: the past in grey, the true future dotted")
    return figure


def _draw_ground_truth(axes: Axes, scene: MatchedForecast, rows: list[int], title: str) -> None:
    """Draw the true past and future of `rows`, which index the scored people of `scene`."""
    truth_rows = scene.scored_truth_rows[rows]
    axes.plot(*scene.truth.past[truth_rows].T, color="0.6")
    axes.plot(*scene.truth.past[truth_rows, -1].T, "o", color="0.3")
    axes.plot(*scene.truth.future[truth_rows].T, ":", color="black", linewidth=2)
    axes.set(title=title, xlabel="x (m)", ylabel="y (m)")
    # Matplotlib cannot adjust the data limits of shared axes.
    is_shared = len(axes.get_shared_x_axes().get_siblings(axes)) > 1
    axes.set_aspect("equal", "box" if is_shared else "datalim")
