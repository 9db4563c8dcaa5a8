"""The data of the experiments: resampled to the model's step, with a skeleton on every person."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from htp_ros.core.errors import InputError
from htp_ros.core.recording import Recording
from htp_ros.data.synthetic.pose_retargeting import PoseLibrary, attach_mocap_poses
from htp_ros.data.synthetic.simulate import simulate_crowd
from htp_ros.training.samples.dataset import (
    Dataset,
    compact_recording,
    estimate_period,
    is_crowd_with_skeletons,
    is_motion_capture,
    subsample_messages,
)

# The kinds of test data, which are scored separately. These are keys in results.json.
RECORDED_CROWDS = "crowds with their own skeletons"
MOTION_CAPTURE = "motion capture"
RETARGETED_CROWDS = "crowds with retargeted motion capture (semi-synthetic)"

# Motion capture is scarce, so training resamples each clip from several offsets within a step.
CAPTURE_OFFSET_COUNT = 3


@dataclass(frozen=True)
class ExperimentData:
    """The three splits of the experiments."""

    name: str  # for the report
    pretraining: Dataset  # for stage 1: only recorded skeletons
    training: Dataset  # for stage 2: retargeted poses too
    test: dict[str, list[Recording]]  # by kind

    @classmethod
    def from_recordings(
        cls,
        name: str,
        training: Iterable[Recording],
        validation: Iterable[Recording],
        test: Iterable[Recording],
        step: float,
    ) -> "ExperimentData":
        """Prepare the splits. Crowds without skeletons get poses from their own split's capture.

        Args:
            name: Of the data, for the report.
            training: The training split.
            validation: The validation split; if empty, the end of each training recording.
            test: The test split.
            step: The model's step in seconds, to which faster recordings are subsampled.
        """
        rng = np.random.default_rng(0)
        recorded = Dataset.from_recordings(
            _resample_recordings(training, step, CAPTURE_OFFSET_COUNT),
            _resample_recordings(validation, step),
        )
        test_recordings = list(map(compact_recording, _resample_recordings(test, step)))
        training_by_kind = _group_by_kind(recorded.training, "training", rng)
        validation_by_kind = _group_by_kind(recorded.validation, "validation", rng)
        test_by_kind = _group_by_kind(test_recordings, "test", rng)
        with_poses = Dataset(
            list(chain(*training_by_kind.values())), list(chain(*validation_by_kind.values()))
        )
        return cls(name, recorded, with_poses, test_by_kind)

    @classmethod
    def from_simulation(cls, step: float) -> "ExperimentData":
        """Simulate a short crowd for each split, subsampled to `step` seconds."""
        training, validation, test = (
            [simulate_crowd(8, duration, seed, keep_occluded=True)]
            for seed, duration in enumerate((90.0, 20.0, 24.0))
        )
        return cls.from_recordings("simulated crowds (synthetic)", training, validation, test, step)


def _resample_recordings(
    recordings: Iterable[Recording], step: float, capture_offset_count: int = 1
) -> Iterator[Recording]:
    """Yield `recordings` at one message per `step`; capture from `capture_offset_count` starts."""
    for recording in recordings:
        if estimate_period(recording) > step / 1.5:
            yield recording
            continue
        for offset_index in range(capture_offset_count if is_motion_capture(recording) else 1):
            start = recording.tracks[0].stamp + offset_index * step / capture_offset_count
            tracks = [message for message in recording.tracks if message.stamp >= start]
            skeletons = [message for message in recording.skeletons if message.stamp >= start]
            yield replace(
                recording,
                tracks=subsample_messages(tracks, step, start),
                skeletons=subsample_messages(skeletons, step, start),
            )


def _group_by_kind(
    recordings: list[Recording], split_name: str, rng: np.random.Generator
) -> dict[str, list[Recording]]:
    """Group one split's `recordings` by kind, and attach poses to those that have none."""
    capture_clips = list(filter(is_motion_capture, recordings))
    recorded_crowds = list(filter(is_crowd_with_skeletons, recordings))
    crowds_without_poses = [recording for recording in recordings if not recording.skeletons]
    if not recorded_crowds and not capture_clips:
        raise InputError(f"the experiments need skeletons, and the {split_name} data has none")
    groups = {RECORDED_CROWDS: recorded_crowds, MOTION_CAPTURE: capture_clips}
    if crowds_without_poses:
        if not capture_clips:
            raise InputError(
                f"{crowds_without_poses[0].name} has no skeletons, and the {split_name} data has "
                "no motion capture to take poses from"
            )
        library = PoseLibrary(capture_clips)
        groups[RETARGETED_CROWDS] = [
            attach_mocap_poses(crowd, library, rng) for crowd in crowds_without_poses
        ]
    return {kind: group for kind, group in groups.items() if group}
