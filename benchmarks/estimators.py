"""What a skeleton gains or costs by track age, with a real and with simulated pose estimators.

Each person is forecast alone, as a new track of only their last few samples, with and without
skeletons. The real estimator's recording has no test split: both splits score all of it.

example:
  python benchmarks/estimators.py --split val --max-windows 300
"""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from splits import add_dataset_options, load_locomotion, print_table

from htp_ros.core.arrays import Bools, Floats, to_complex
from htp_ros.core.displacement import compute_displacement_error
from htp_ros.core.forecast import Model
from htp_ros.core.recording import Recording
from htp_ros.data.read import read_recordings
from htp_ros.data.synthetic.degradation import Degradation, degrade_recording
from htp_ros.forecast import Forecaster, Settings
from htp_ros.model.poses import estimate_facing_direction

TRACK_AGES = (1, 2, 3, 4, 5, 7, 10, 20)  # samples
NOISE_STDS = (0.02, 0.05)  # m per axis; the errors of both are pooled
SCORED_TIMES = np.arange(1, 5) * 0.4  # s ahead
WINDOW_STRIDE = 3  # frames between the windows of one person
CAPTURE_STRIDE = 3  # from 30 Hz to 10 Hz
PERSON_SPACING = 100.0  # m, so that people do not interact
BATCH_SIZE = 64  # people in one forecaster
MIN_WALKING_SPEED = 0.6  # m/s
MAX_STRAIGHT_ANGLE = np.radians(15)  # between the last 0.8 s and the scored future
MAX_FORWARD_ANGLE = np.radians(45)  # between the facing direction and the scored future


class Sequences(NamedTuple):
    """F frames of N people at one rate. Metres; NaN where absent."""

    period: float  # seconds
    layout: str
    positions: Floats  # (N, F, 2)
    joints: Floats  # (N, F, J, 3), with x and y relative to `positions`
    confidence: Floats  # (N, F, J)


class Windows(NamedTuple):
    """W people's last max(TRACK_AGES) frames, and their futures."""

    past: Sequences
    future: Floats  # (W, len(SCORED_TIMES), 2)

    @property
    def is_straight_walk(self) -> Bools:
        """(W,) whether the person walks, and keeps their direction."""
        positions = self.past.positions
        frame_count = round(0.8 / self.past.period)
        before = to_complex(positions[:, -1] - positions[:, -1 - frame_count])
        after = to_complex(self.future[:, -1] - positions[:, -1])
        speed = np.minimum(abs(before) / 0.8, abs(after) / SCORED_TIMES[-1])
        turn_angle = abs(np.angle(after * before.conj()))
        return np.asarray((speed > MIN_WALKING_SPEED) & (turn_angle < MAX_STRAIGHT_ANGLE))

    @property
    def is_forward_walk(self) -> Bools:
        """(W,) whether the person walks straight, in the direction that their skeleton faces."""
        facing = to_complex(estimate_facing_direction(self.past.joints[:, -1:]))
        travel = to_complex(self.future[:, -1] - self.past.positions[:, -1])
        return self.is_straight_walk & (abs(np.angle(travel * facing.conj())) < MAX_FORWARD_ANGLE)


def load_real_estimator(data_directory: Path) -> Sequences:
    """Read MediaPipe's skeletons of the pedestrians of PETS 2009, and stand them on the floor."""
    with np.load(data_directory / "estimators" / "pets_mediapipe.npz") as arrays:
        positions, joints, confidence = (
            arrays[name].astype(float).swapaxes(0, 1)
            for name in ("positions", "joints", "confidence")
        )
        joints[..., 2] += 0.9  # m; the file's skeletons are centred on the hips
        period = float(np.diff(arrays["time"]).mean())
        return Sequences(period, str(arrays["layout"]), positions, joints, confidence)


def simulate_estimator(clips: list[Recording], estimator: str = "exact") -> Sequences:
    """Return one-person `clips` at 10 Hz, with the errors of the simulated `estimator`."""
    columns: list[list[Floats]] = [[], [], []]
    frame_count = max(len(clip.tracks[::CAPTURE_STRIDE]) for clip in clips)
    degradation = Degradation(estimator=estimator, layout="jta22")
    for seed, clip in enumerate(clips):
        clip = Recording(clip.name, clip.tracks[::CAPTURE_STRIDE], clip.skeletons[::CAPTURE_STRIDE])
        skeletons = degrade_recording(clip, degradation, [seed]).recording.skeletons
        positions = np.concatenate([tracks.positions[:, :2] for tracks in clip.tracks])
        joints = np.concatenate([message.joints for message in skeletons]).astype(float)
        joints[..., :2] -= positions[:, None]
        confidence = np.isfinite(joints[..., 0]).astype(float)
        for column, values in zip(columns, (positions, joints, confidence), strict=True):
            padding = np.full((frame_count - len(values), *values.shape[1:]), np.nan)
            column.append(np.concatenate([values, padding]))
    period = clips[0].tracks[CAPTURE_STRIDE].stamp - clips[0].tracks[0].stamp
    return Sequences(period, "jta22", *map(np.array, columns))


def extract_windows(sequences: Sequences, max_count: int) -> Windows:
    """Return up to `max_count` evenly spaced windows of `sequences` that have no absent frame."""
    future_frames = SCORED_TIMES / sequences.period
    lower_frames = np.floor(future_frames + 1e-3).astype(int)
    offsets = np.arange(1 - max(TRACK_AGES), lower_frames[-1] + 2)
    frames = np.arange(-offsets[0], sequences.positions.shape[1] - offsets[-1], WINDOW_STRIDE)
    is_present = np.isfinite(sequences.positions[..., 0])
    rows = np.argwhere(is_present[:, frames[:, None] + offsets].all(axis=2))
    rows = rows[np.linspace(0, len(rows) - 1, min(max_count, len(rows))).astype(int)]
    people = rows[:, :1]
    frames = frames[rows[:, 1:]]

    lower = sequences.positions[people, frames + lower_frames]
    upper = sequences.positions[people, frames + lower_frames + 1]
    future = lower + (upper - lower) * (future_frames - lower_frames)[:, None]
    past_frames = frames + offsets[: max(TRACK_AGES)]
    past = sequences._replace(
        positions=sequences.positions[people, past_frames],
        joints=sequences.joints[people, past_frames],
        confidence=sequences.confidence[people, past_frames],
    )
    return Windows(past, future)


def predict_paths(model: Model, past: Sequences, track_age: int, with_joints: bool) -> Floats:
    """Return (W, T, 2) best paths from the last `track_age` frames of `past`."""
    settings = Settings(calibrate=False, learn_routes=False, max_people=BATCH_SIZE)
    paths = []
    for start in range(0, len(past.positions), BATCH_SIZE):
        rows = np.arange(start, min(start + BATCH_SIZE, len(past.positions)))
        ids = rows.astype(str).tolist()
        offsets = PERSON_SPACING * np.outer(rows - start, [1, 0])
        forecaster = Forecaster(model, settings)
        for frame in range(-track_age, 0):
            stamp = 100 + frame * past.period
            positions = past.positions[rows, frame] + offsets
            forecaster.observe_tracks(stamp, ids, positions)
            if with_joints:
                joints = past.joints[rows, frame]
                joints[..., :2] += positions[:, None]
                confidence = np.nan_to_num(past.confidence[rows, frame])
                forecaster.observe_skeletons(stamp, ids, joints, past.layout, confidence)
        forecast = forecaster.predict()
        paths.append(forecast.path[list(map(forecast.ids.index, ids))] - offsets[:, None])
    return np.concatenate(paths)


def measure_errors(model: Model, windows: Windows, with_joints: bool) -> Floats:
    """Return the (len(TRACK_AGES), W) ADE of `windows`, as a mean over NOISE_STDS."""
    rng = np.random.default_rng(0)
    errors = np.zeros((len(TRACK_AGES), len(windows.future)))
    for noise_std in NOISE_STDS:
        noise = rng.normal(0, noise_std, windows.past.positions.shape)
        past = windows.past._replace(positions=windows.past.positions + noise)
        for index, track_age in enumerate(TRACK_AGES):
            paths = predict_paths(model, past, track_age, with_joints)[:, : len(SCORED_TIMES)]
            errors[index] += compute_displacement_error(paths, windows.future).mean(axis=1)
    return errors / len(NOISE_STDS)


def measure_estimators(model: Model, args: argparse.Namespace) -> Iterator[list[str]]:
    """ADE over 1.6 s with the skeleton, divided by that without, by samples seen"""

    def format_row(label: str, values: Floats) -> list[str]:
        return [label, *(f"{value:.2f}" for value in values)]

    windows = extract_windows(load_real_estimator(args.data), args.max_windows)
    track_errors = measure_errors(model, windows, with_joints=False).mean(axis=1)
    skeleton_errors = measure_errors(model, windows, with_joints=True).mean(axis=1)
    yield format_row("Real MediaPipe, PETS 2009", skeleton_errors / track_errors)
    yield format_row("ADE without skeletons, PETS 2009 (m)", track_errors)

    clips = load_locomotion(args.data, args.split)
    clips += read_recordings(sorted((args.data / "locomotion" / args.split).glob("*.npz")))
    true_windows = extract_windows(simulate_estimator(clips), args.max_windows)
    capture_errors = measure_errors(model, true_windows, with_joints=False)
    subsets = {
        "all motion": slice(None),
        "straight walks": true_windows.is_straight_walk,
        "forward walks": true_windows.is_forward_walk,
    }
    for label, estimator in (("MediaPipe", "mediapipe"), ("depth camera", "depth_camera")):
        windows = extract_windows(simulate_estimator(clips, estimator), args.max_windows)
        errors = measure_errors(model, windows, with_joints=True)
        for subset_label, rows in subsets.items():
            ratios = errors[:, rows].mean(axis=1) / capture_errors[:, rows].mean(axis=1)
            yield format_row(f"Simulated {label}, {subset_label}", ratios)
    yield format_row("ADE without skeletons, all motion (m)", capture_errors.mean(axis=1))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add_dataset_options(parser)
    parser.add_argument("--max-windows", type=int, default=1000, help="of each data set")
    args = parser.parse_args()
    rows = measure_estimators(Forecaster.load(args.checkpoint).model, args)
    print_table(measure_estimators.__doc__, ["Skeletons", *map(str, TRACK_AGES)], rows)


if __name__ == "__main__":
    main()
