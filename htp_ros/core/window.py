"""A model's input: everyone's recent past, resampled to slots that end at one stamp."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from htp_ros.core.arrays import Bools, Floats, Ints
from htp_ros.core.surroundings import Surroundings

# The fields of `Window` that have one row for each person.
PER_PERSON_FIELDS = (
    "position",
    "velocity",
    "reported_velocity",
    "track",
    "sample_count",
    "intra_slot_noise_std",
    "observed_duration",
    "since_seen",
    "joints",
)
# The variance of the third difference of white noise, in units of the noise's variance.
_THIRD_DIFFERENCE_VARIANCE = 20


@dataclass(frozen=True)
class Timing:
    """How far a model looks back and ahead. A slot is one step of the history."""

    history: int = 9  # the number of slots, H
    horizon: int = 12  # the number of future steps, T
    step: float = 0.4  # seconds

    @property
    def lookback(self) -> float:
        """Seconds from the start of the oldest slot to the stamp."""
        return (self.history - 0.5) * self.step

    @property
    def past(self) -> Floats:
        """(H,) seconds from the stamp to each slot; the last is 0."""
        return np.arange(1 - self.history, 1) * self.step

    @property
    def future(self) -> Floats:
        """(T,) seconds from the stamp to each forecast step."""
        return np.arange(1, self.horizon + 1) * self.step


@dataclass(frozen=True)
class Samples:
    """M raw observations of N people.

    Samples of positions are sorted by person and then by time, and every person has one.
    """

    person: Ints  # (M,) 0 to N - 1
    time: Floats  # (M,) seconds from the stamp, never positive
    values: Floats  # (M, 2) positions, or (M, 22, 3) joints; metres, fixed frame


@dataclass(frozen=True)
class Window:
    """N people at one stamp. Metres and seconds, along the fixed frame's axes."""

    timing: Timing
    samples: Samples  # the positions to which the slots were fitted
    position: Floats  # (N, 2) float64, extrapolated to the stamp at constant velocity
    velocity: Floats  # (N, 2) over the two newest observed slots
    reported_velocity: Floats  # (N, 2) the upstream tracker's, at the newest sample; NaN if unknown
    track: Floats  # (N, H, 2) relative to `position`; 0 in a slot with no sample
    sample_count: Ints  # (N, H) samples in each slot
    intra_slot_noise_std: Floats  # (N,) an axis, of samples that share a slot; 0 if too few do
    observed_duration: Floats  # (N,) from the oldest sample to the newest
    since_seen: Floats  # (N,) from the newest sample to the stamp
    joints: Floats  # (N, H, 22, 3) float32; x and y relative to `position`; NaN is missing
    robot: int = -1  # the robot's row, or -1
    surroundings: Surroundings | None = None  # the map and the routes

    def __len__(self) -> int:
        return len(self.position)

    @property
    def seen(self) -> Bools:
        """(N, H) the slots that hold an observation."""
        return self.sample_count > 0

    @property
    def inter_slot_noise_std(self) -> Floats:
        """(N,) the noise an axis of the slots' positions; 0 without four consecutive slots."""
        # The third difference of a walker's positions is almost entirely noise.
        difference_matrix, slot_selection = _get_third_difference_matrices(self.track.shape[1])
        is_complete = self.seen.dot(slot_selection) == 4  # (N, H - 3)
        differences = (difference_matrix @ self.track) * is_complete[..., None]
        squared_sums = np.add.reduce(differences * differences, axis=(1, 2))
        difference_counts = np.maximum(np.add.reduce(is_complete, 1), 1)
        axis_count = 2
        return np.sqrt(squared_sums / (axis_count * _THIRD_DIFFERENCE_VARIANCE * difference_counts))

    @classmethod
    def concatenate(cls, windows: Sequence["Window"]) -> "Window":
        """Return the people of `windows`, which share a timing, with no robot or surroundings."""
        first_indices = np.cumsum([0, *map(len, windows[:-1])])
        person_indices = [
            window.samples.person + first_index
            for window, first_index in zip(windows, first_indices, strict=True)
        ]
        samples = Samples(
            np.concatenate(person_indices),
            np.concatenate([window.samples.time for window in windows]),
            np.concatenate([window.samples.values for window in windows]),
        )
        arrays: dict[str, Any] = {
            name: np.concatenate([getattr(window, name) for window in windows])
            for name in PER_PERSON_FIELDS
        }
        return replace(windows[0], samples=samples, robot=-1, surroundings=None, **arrays)

    def select_people(self, mask: Bools) -> "Window":
        """Return the window of the people for whom `mask` (N,) is true."""
        if mask.all():
            return self
        new_indices = np.cumsum(mask) - 1
        rows = mask[self.samples.person]
        samples = Samples(
            new_indices[self.samples.person[rows]],
            self.samples.time[rows],
            self.samples.values.compress(rows, axis=0),
        )
        arrays = {name: getattr(self, name)[mask] for name in PER_PERSON_FIELDS}
        robot = int(new_indices[self.robot]) if self.robot >= 0 and mask[self.robot] else -1
        return replace(self, samples=samples, robot=robot, **arrays)


@cache
def _get_third_difference_matrices(slot_count: int) -> tuple[Floats, Ints]:
    """Return the (H - 3, H) third-difference operator, and (H, H - 3) 1 for the slots of each.

    One matrix product is several times as fast as `np.diff`, which loops in Python.
    """
    difference_matrix = np.diff(np.eye(slot_count), 3, axis=0)
    return difference_matrix, (difference_matrix != 0).T.astype(np.intp)
