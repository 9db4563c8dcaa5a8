"""Corners, stops, tracking faults and wrong skeletons, as Markdown tables. No map is given.

example:
  python benchmarks/robustness.py --split val --only manoeuvres
"""

import argparse
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
from splits import add_dataset_options, load_locomotion, print_table

from htp_ros.core.arrays import Floats, compute_norm, to_points, turned
from htp_ros.core.displacement import compute_displacement_error
from htp_ros.core.forecast import Model
from htp_ros.core.recording import Recording
from htp_ros.core.skeleton.joints import MIRRORED_JOINT_INDICES, PELVIS
from htp_ros.data.synthetic.degradation import NO_DEGRADATION, Degradation, WrongPoseSource
from htp_ros.evaluation.replay import Replay
from htp_ros.forecast import Forecaster, Settings

SENSOR_RATE = 10  # Hz
NOISE_STD = 0.02  # m per axis
PERSON_SPACING = 100.0  # m, so that the walkers do not interact
PHASE_DURATION = 6.0  # s before the event, and after it
SPEEDS = np.repeat([0.8, 1.2, 1.5], 4)  # m/s of each walker
MIN_TURN_ANGLE = np.radians(25)  # within the scored steps
SCORED_STEP_COUNT = 4  # 1.6 s, in the table of skeletons

# (F, 1) seconds since the event -> (F, N) positions of the walkers, as x + iy in metres.
Trajectory = Callable[[Floats], np.ndarray]
# (F, 22, 3) joints with x and y relative to the pelvis -> the same, modified.
PoseTransform = Callable[[Floats], Floats]


def measure_errors(
    model: Model, trajectory: Trajectory, delay: float, reported: Trajectory | None = None
) -> Floats:
    """Return the (F, N, T) errors of the forecasts from `delay` seconds after the event.

    Args:
        model: The model, which runs in a forecaster with default settings.
        trajectory: The true motion. Each walker's is rotated at random and offset from the rest.
        delay: Seconds from the event to the first scored forecast.
        reported: What the sensor reports before its noise, if that is not the true motion.
    """
    rng = np.random.default_rng(0)
    forecaster = Forecaster(model)
    times = np.arange(-PHASE_DURATION * SENSOR_RATE, PHASE_DURATION * SENSOR_RATE) / SENSOR_RATE
    ids = [str(index) for index in range(len(SPEEDS))]
    rotations = np.exp(2j * np.pi * rng.random(len(SPEEDS)))
    offsets = PERSON_SPACING * np.arange(len(SPEEDS))

    def sample_positions(motion: Trajectory, sample_times: Floats) -> Floats:
        return to_points(motion(sample_times[:, None]) * rotations + offsets)

    errors = []
    for time, positions in zip(times, sample_positions(reported or trajectory, times), strict=True):
        noise = rng.normal(0, NOISE_STD, positions.shape)
        forecaster.observe_tracks(100 + time, ids, positions + noise)
        if time >= delay - 1e-6:
            forecast = forecaster.predict()
            paths = forecast.path[np.argsort(np.array(forecast.ids, dtype=int))]
            future = sample_positions(trajectory, time + model.timing.future).swapaxes(0, 1)
            errors.append(compute_displacement_error(paths, future))
    return np.array(errors)


def measure_manoeuvres(model: Model) -> Iterator[list[str]]:
    """Lone walkers at 10 Hz with 2 cm of noise (synthetic): the worst frame, in metres"""
    directions = np.exp(2j * np.pi * np.arange(len(SPEEDS)) / len(SPEEDS))

    def format_row(label: str, errors: Floats) -> list[str]:
        return [label, f"{errors.mean(axis=1).max():.2f}", f"{errors.max():.2f}"]

    def move_straight(time: Floats) -> np.ndarray:
        return time * SPEEDS + 0j

    def make_corner(degrees: float) -> Trajectory:
        """Every second walker turns left by `degrees`, and the others turn right."""
        rotations = np.exp(1j * np.radians(degrees) * (-1) ** np.arange(len(SPEEDS)))
        return lambda time: move_straight(time) * np.where(time > 0, rotations, 1)

    def stop_walking(time: Floats) -> np.ndarray:
        return move_straight(np.minimum(time, 0))

    def add_outlier(time: Floats) -> np.ndarray:
        return move_straight(time) + directions * (abs(time) < 0.01)

    def swap_identity(time: Floats) -> np.ndarray:
        return np.where(time < 0, move_straight(time), move_straight(time) * directions + 1j)

    for degrees in (45, 90, 135, 180):
        errors = measure_errors(model, make_corner(degrees), 0.8)
        yield format_row(f"ADE from 0.8 s after a {degrees}° corner", errors.mean(axis=2))
    errors = measure_errors(model, stop_walking, 0.8)
    yield format_row("Farthest point from 0.8 s after a stop", errors.max(axis=2))
    errors = measure_errors(model, move_straight, 0.1, reported=add_outlier)
    yield format_row("Error at 2 s, from 0.1 s after a sample that was 1 m off", errors[..., 4])
    errors = measure_errors(model, swap_identity, 0.6)
    label = "Error at 2 s, from 0.6 s after an id swap with someone 1 m away"
    yield format_row(label, errors[..., 4])


def transform_poses(clip: Recording, transform: PoseTransform) -> Recording:
    """Return the one-person `clip` with `transform` applied to its skeletons."""
    joints = np.concatenate([skeletons.joints for skeletons in clip.skeletons])
    ground_position = joints[:, PELVIS, None] * (1, 1, 0)
    new_joints = transform(joints - ground_position) + ground_position
    messages = [
        replace(skeletons, joints=frame_joints[None])
        for skeletons, frame_joints in zip(clip.skeletons, new_joints, strict=True)
    ]
    return replace(clip, skeletons=messages)


def is_turning(past: Floats, future: Floats) -> bool:
    """Return whether the walker with (H, 2) `past` and (T, 2) `future` turns by MIN_TURN_ANGLE."""
    if np.isnan(past[-4:]).any() or np.isnan(future[:SCORED_STEP_COUNT]).any():
        return False
    step_before = past[-1] - past[-2]
    step_after = future[SCORED_STEP_COUNT - 1] - future[SCORED_STEP_COUNT - 2]
    lengths = compute_norm(np.array([step_before, step_after]))
    is_walking = lengths.min() > 0.15
    return is_walking and step_before @ step_after < np.cos(MIN_TURN_ANGLE) * lengths.prod()


def measure_skeletons(model: Model, clips: list[Recording]) -> Iterator[list[str]]:
    """Motion capture at 10 Hz of walkers who turn by 25° or more: ADE over the first 1.6 s"""
    clips = [
        replace(clip, tracks=clip.tracks[::3], skeletons=clip.skeletons[::3]) for clip in clips
    ]
    wrong_pose_source = WrongPoseSource(clips)
    settings = Settings(max_rate=0.0, calibrate=False, learn_routes=False)

    def measure_ade(
        degradation: Degradation = NO_DEGRADATION, transform: PoseTransform | None = None
    ) -> float:
        errors = []
        for clip in clips:
            recording = transform_poses(clip, transform) if transform else clip
            replay = Replay(recording, model.timing, degradation, 0, wrong_pose_source, False)
            replay.truth_frames = {
                stamp: frame
                for stamp, frame in replay.truth_frames.items()
                if is_turning(frame.past[0], frame.future[0])
            }
            if replay.truth_frames:
                for match in replay.play(Forecaster(model, settings)):
                    error = compute_displacement_error(match.forecast.path, match.truth.future)
                    errors.append(error[:, :SCORED_STEP_COUNT])
        return float(np.mean(errors))

    ade_by_label = {
        "None": measure_ade(Degradation(skeletons="none")),
        "True": measure_ade(),
        "40% of joints hidden at random": measure_ade(Degradation(mask_ratio=0.4)),
        "The same 40% throughout": measure_ade(Degradation(mask="consistent", mask_ratio=0.4)),
        "40% by body part": measure_ade(Degradation(mask="body_part", mask_ratio=0.4)),
        "COCO's joints only": measure_ade(Degradation(layout="coco17")),
        "Rotated by 180°": measure_ade(
            transform=lambda joints: turned(joints, np.full(len(joints), np.pi))
        ),
        "Sides swapped": measure_ade(transform=lambda joints: joints[:, MIRRORED_JOINT_INDICES]),
        "Frozen": measure_ade(transform=lambda joints: joints[:1].repeat(len(joints), axis=0)),
        "Another person's, with the same heading": measure_ade(Degradation(skeletons="other")),
    }
    for label, ade in ade_by_label.items():
        yield [label, f"{ade:.3f}", f"{ade / ade_by_label['None'] - 1:+.0%}"]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add_dataset_options(parser)
    parser.add_argument("--only", choices=("manoeuvres", "skeletons"), help="this table")
    args = parser.parse_args()
    model = Forecaster.load(args.checkpoint).model
    if args.only != "skeletons":
        header = ["", "Mean of 12 walkers", "Worst"]
        print_table(measure_manoeuvres.__doc__, header, measure_manoeuvres(model))
    if args.only != "manoeuvres":
        rows = measure_skeletons(model, load_locomotion(args.data, args.split))
        print_table(measure_skeletons.__doc__, ["Skeleton", "ADE", "Against none"], rows)


if __name__ == "__main__":
    main()
