"""The built-in tracker's accuracy and CPU time: the tables of docs/tracking.md.

That page says how to install Norfair and py-motmetrics, which only this script needs.
The recordings are real. The detectors, with their noise and faults, are simulated.
"""

import argparse
import itertools
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from splits import add_dataset_options, print_table

from htp_ros.core.arrays import Floats, Ints, compute_norm
from htp_ros.core.displacement import ConstantVelocity
from htp_ros.core.forecast import Forecast, Model
from htp_ros.core.recording import Recording, Tracks
from htp_ros.data.ground_truth import match_positions
from htp_ros.data.read import read_recordings
from htp_ros.forecast import Forecaster, Settings
from htp_ros.forecast.schedule import replay_messages

SITES = ("thor", "navware", "edinburgh")
EMPTY_MESSAGES_KEPT = 60  # a longer run of messages with no people is cut to about this length

NOISE_STD = 0.05  # m an axis
MISS_RATE = 0.15
FALSE_DETECTION_STD = 1.0  # m around a position that a person has at some time
OCCLUSION_DURATION = 1.2  # s
OCCLUSION_PERIOD = 8.0  # s
OCCLUSION_PHASE_STEP = 2.7  # s between one person's occlusion and the next person's
REAR_CAMERA_OFFSET = np.array([0.096, 0.072])  # m; 12 cm in all
REAR_CAMERA_LAG = 0.03  # s

MATCH_DISTANCE = 0.5  # m within which a forecast is a person's
MIN_HISTORY = 1.2  # s for which a person must have been present to be scored
ERROR_HORIZON = 2.0  # s
HORIZON_TOLERANCE = 0.06  # s between ERROR_HORIZON and the nearest true sample
PRESENCE_TIMEOUT = 2.0  # s, the forecaster's default `keep_absent`


class NorfairSettings(NamedTuple):
    """The defaults are the result of `--tables tune`."""

    distance_threshold: float = 1.0  # m
    hit_counter_max: int = 25  # messages
    process_noise: float = 0.1


NORFAIR_SEARCH_GRID = {
    "distance_threshold": (0.5, 0.7, 1.0, 1.4),
    "hit_counter_max": (8, 15, 25, 40),
    "process_noise": (0.03, 0.1, 0.3, 1.0),
}


class TrueSequence:
    """The true tracks of part of a recording. An id that returns after 2 s is a new person.

    Attributes:
        map: The recording's map.
        messages: The true tracks.
        person_indices: For each message, (N,) the number of each person in it.
    """

    def __init__(self, recording: Recording, messages: list[Tracks]) -> None:
        self.map = recording.map
        self.messages = messages
        self.person_indices: list[Ints] = []
        person_by_id: dict[str, int] = {}
        samples: list[list[tuple[float, float, float]]] = []  # each person's (stamp, x, y)
        for message in messages:
            for track_id, (x, y) in zip(message.ids, message.positions[:, :2], strict=True):
                person = person_by_id.get(track_id)
                if person is None or message.stamp - samples[person][-1][0] > PRESENCE_TIMEOUT:
                    person_by_id[track_id] = len(samples)
                    samples.append([])
                samples[person_by_id[track_id]].append((message.stamp, x, y))
            people = [person_by_id[track_id] for track_id in message.ids]
            self.person_indices.append(np.array(people, int))
        self._paths = [np.array(path).T for path in samples]  # each (3, M): stamps, x, y

    def interpolate_positions(self, people: Ints, stamp: float) -> Floats:
        """Return (N, 2) the positions of `people` at `stamp`."""
        positions = [
            (np.interp(stamp, stamps, xs), np.interp(stamp, stamps, ys))
            for stamps, xs, ys in (self._paths[person] for person in people)
        ]
        return np.reshape(positions, (-1, 2))

    def count_recent_people(self, stamp: float) -> int:
        """Count the people who are present at `stamp`, or were within PRESENCE_TIMEOUT."""
        return sum(
            ((stamp - PRESENCE_TIMEOUT <= stamps) & (stamps <= stamp)).any()
            for stamps, _, _ in self._paths
        )

    def is_scored(self, person: int, stamp: float) -> bool:
        """Whether `person` has MIN_HISTORY before `stamp`, and a sample ERROR_HORIZON after it."""
        stamps = self._paths[person][0]
        has_future = np.abs(stamps - stamp - ERROR_HORIZON).min() < HORIZON_TOLERANCE
        return stamps[0] <= stamp - MIN_HISTORY and has_future


SensorSimulator = Callable[[TrueSequence], Iterator[Tracks]]


class TrackerOutput(NamedTuple):
    """The ids that a tracker gave to the detections of one message."""

    sequence: TrueSequence
    message_index: int
    ids: list[str]
    positions: Floats  # (N, 2)


def load_sequences(data: Path, site: str, split: str, message_count: int) -> list[TrueSequence]:
    """Return the start of each of a site's files, `message_count` non-empty messages in all."""
    directory = data / "indoor" / site / split
    if not directory.exists():
        directory = directory.with_name("train")
    paths = sorted(directory.glob("*.csv"))
    sequences = []
    for recording in read_recordings(paths):
        has_people = np.array([len(message.ids) > 0 for message in recording.tracks], int)
        recent_counts = np.convolve(has_people, np.ones(EMPTY_MESSAGES_KEPT))[: len(has_people)]
        is_kept = (recent_counts > 0) & (has_people.cumsum() <= message_count / len(paths))
        sequences.append(
            TrueSequence(recording, list(itertools.compress(recording.tracks, is_kept)))
        )
    return sequences


def simulate_detector(
    sequence: TrueSequence,
    has_ids: bool = False,
    miss_rate: float = MISS_RATE,
    false_detection_rate: float = 0.0,
    has_occlusions: bool = False,
) -> Iterator[Tracks]:
    """Yield one noisy message for each true one, with the people in random order.

    Args:
        sequence: The true tracks.
        has_ids: Whether the detections have the true ids.
        miss_rate: The probability that a person is missing from a message.
        false_detection_rate: The mean number of false detections in a message.
        has_occlusions: Whether each person is hidden for a part of every OCCLUSION_PERIOD.
    """
    rng = np.random.default_rng(0)
    all_positions = np.concatenate([message.positions[:, :2] for message in sequence.messages])
    for message, people in zip(sequence.messages, sequence.person_indices, strict=True):
        order = rng.permutation(len(people))
        positions = message.positions[order, :2] + rng.normal(0, NOISE_STD, (len(order), 2))
        is_detected = rng.random(len(order)) >= miss_rate
        if has_occlusions:
            phases = (message.stamp + OCCLUSION_PHASE_STEP * people[order]) % OCCLUSION_PERIOD
            is_detected &= phases > OCCLUSION_DURATION
        ids = [str(person) if has_ids else "" for person in people[order[is_detected]]]
        false_positions = rng.choice(all_positions, rng.poisson(false_detection_rate))
        false_positions += rng.normal(0, FALSE_DETECTION_STD, false_positions.shape)
        yield Tracks(
            message.stamp,
            ids + [""] * len(false_positions),
            np.concatenate([positions[is_detected], false_positions]),
            robot=message.robot,
        )


def simulate_two_cameras(sequence: TrueSequence) -> Iterator[Tracks]:
    """Yield the messages of two cameras that miss people independently.

    The rear camera has an offset and a lag, and uses the front camera's ids for other people.
    """
    rng = np.random.default_rng(1)
    front_messages = simulate_detector(sequence, has_ids=True)
    for front_message, people in zip(front_messages, sequence.person_indices, strict=True):
        detected_people = people[rng.random(len(people)) >= MISS_RATE]
        stamp = front_message.stamp - REAR_CAMERA_LAG
        positions = sequence.interpolate_positions(detected_people, stamp) + REAR_CAMERA_OFFSET
        positions += rng.normal(0, NOISE_STD, positions.shape)
        ids = [str(person ^ 1) for person in detected_people]
        yield Tracks(stamp, ids, positions, sensor="rear")
        yield replace(front_message, sensor="front")


ACCURACY_CASES: dict[str, SensorSimulator] = {
    "True ids, none missed": partial(simulate_detector, has_ids=True, miss_rate=0.0),
    "True ids": partial(simulate_detector, has_ids=True),
    "No ids": simulate_detector,
    "No ids, a false detection in every fifth message": partial(
        simulate_detector, false_detection_rate=0.2
    ),
    "Two cameras": simulate_two_cameras,
}
IDENTITY_CASES: dict[str, SensorSimulator] = {
    "15% missed": simulate_detector,
    "and hidden for 1.2 s in every 8": partial(simulate_detector, has_occlusions=True),
}


def generate_forecasts(
    model: Model, sequences: list[TrueSequence], simulate: SensorSimulator, message_stride: int
) -> Iterator[tuple[TrueSequence, int, Forecast]]:
    """Yield (sequence, message index, forecast) for every `message_stride`-th true message."""
    forecaster = Forecaster(model, Settings(max_rate=0.0, calibrate=False))
    for sequence in sequences:
        forecaster.forget_people()
        forecaster.set_occupancy_map(sequence.map)
        indices = range(0, len(sequence.messages), message_stride)
        index_by_stamp = {sequence.messages[index].stamp: index for index in indices}
        for forecast in replay_messages(forecaster, simulate(sequence), index_by_stamp):
            yield sequence, index_by_stamp[forecast.stamp], forecast


def accumulate_accuracy(forecasts: Iterable[tuple[TrueSequence, int, Forecast]]) -> Floats:
    """Return the sums of: error, scored people, missed people, forecasts, people, recent people."""
    sums = np.zeros(6)
    for sequence, index, forecast in forecasts:
        people = sequence.person_indices[index]
        true_positions = sequence.messages[index].positions[:, :2]
        rows = match_positions(true_positions, forecast.position, MATCH_DISTANCE)
        is_scored = np.array(
            [sequence.is_scored(person, forecast.stamp) for person in people], bool
        )
        is_scored &= rows >= 0
        predicted = forecast.path[rows[is_scored], round(ERROR_HORIZON / forecast.step) - 1]
        actual = sequence.interpolate_positions(people[is_scored], forecast.stamp + ERROR_HORIZON)
        sums += (
            compute_norm(predicted - actual).sum(),
            is_scored.sum(),
            (rows < 0).sum(),
            len(forecast.ids),
            len(people),
            sequence.count_recent_people(forecast.stamp),
        )
    return sums


def run_built_in_tracker(
    model: Model, sequences: list[TrueSequence], simulate: SensorSimulator
) -> Iterator[TrackerOutput]:
    """Yield the people whom the forecaster observed in each message."""
    for sequence, index, forecast in generate_forecasts(model, sequences, simulate, 1):
        is_observed = forecast.since_seen < 1e-3
        ids = list(itertools.compress(forecast.ids, is_observed))
        yield TrackerOutput(sequence, index, ids, forecast.position[is_observed])


def run_norfair(
    settings: NorfairSettings, sequences: list[TrueSequence], simulate: SensorSimulator
) -> Iterator[TrackerOutput]:
    """Yield the tracks that Norfair matched with a detection in each message."""
    from norfair import Detection, OptimizedKalmanFilterFactory, Tracker

    for sequence in sequences:
        tracker = Tracker(
            "euclidean",
            settings.distance_threshold,
            settings.hit_counter_max,
            initialization_delay=0,
            filter_factory=OptimizedKalmanFilterFactory(
                R=1.0, Q=settings.process_noise, pos_variance=1.0
            ),
        )
        for index, message in enumerate(simulate(sequence)):
            detections = [Detection(position[None], data=index) for position in message.positions]
            tracks = [
                track for track in tracker.update(detections) if track.last_detection.data == index
            ]
            positions = np.reshape([track.last_detection.points for track in tracks], (-1, 2))
            yield TrackerOutput(sequence, index, [str(track.id) for track in tracks], positions)


def accumulate_identity_counts(outputs: Iterable[TrackerOutput]) -> Floats:
    """Return the sums of IDF1's numerator, its denominator, and id switches, by py-motmetrics."""
    import motmetrics

    metric_names = ["idtp", "num_objects", "num_predictions", "num_switches"]
    sums = np.zeros(3)
    for sequence, sequence_outputs in itertools.groupby(outputs, lambda output: output.sequence):
        accumulator = motmetrics.MOTAccumulator(auto_id=True)
        number_by_id: dict[str, int] = {}  # py-motmetrics needs numeric ids
        for _, index, ids, positions in sequence_outputs:
            distances = compute_norm(sequence.messages[index].positions[:, None, :2] - positions)
            accumulator.update(
                sequence.person_indices[index],
                [number_by_id.setdefault(track_id, len(number_by_id)) for track_id in ids],
                np.where(distances < MATCH_DISTANCE, distances, np.nan),
            )
        metrics = motmetrics.metrics.create().compute(accumulator, metrics=metric_names)
        true_positives, true_count, tracked_count, switch_count = metrics[metric_names].values[0]
        sums += (2 * true_positives, true_count + tracked_count, switch_count)
    return sums


def measure_observe_time(person_count: int, has_ids: bool) -> float:
    """Return the median CPU time of `observe_tracks` in ms, with one person for every 4 m^2."""
    rng = np.random.default_rng(0)
    forecaster = Forecaster(ConstantVelocity(), Settings(learn_routes=False))
    start_positions = rng.uniform(0, 2 * person_count**0.5, (person_count, 2))
    velocities = rng.normal(0, 0.7, (person_count, 2))
    durations = []
    for stamp in np.arange(60) / 10:
        people = np.flatnonzero(rng.random(person_count) >= MISS_RATE)
        positions = rng.normal((start_positions + velocities * stamp)[people], NOISE_STD)
        ids = list(map(str, people)) if has_ids else None
        start_time = time.process_time()
        forecaster.observe_tracks(stamp, ids, positions)
        durations.append(time.process_time() - start_time)
    return 1000 * float(np.median(durations))


def append_pooled_sums(site_sums: list[Floats]) -> Floats:
    """Return (K, S + 1): K sums for each of S sites, and then for all sites together."""
    return np.vstack([site_sums, np.sum(site_sums, axis=0)]).T


def format_cell(values: Floats, format_spec: str) -> str:
    return " / ".join(format(value, format_spec) for value in values)


def print_accuracy_table(model: Model, sites: dict[str, list[TrueSequence]]) -> None:
    rows = []
    for name, simulate in ACCURACY_CASES.items():
        site_sums = [
            accumulate_accuracy(generate_forecasts(model, sequences, simulate, message_stride=4))
            for sequences in sites.values()
        ]
        error, scored, missed, forecasts, people, recent_people = append_pooled_sums(site_sums)
        rows.append(
            [
                name,
                format_cell(error / scored, ".3f"),
                format_cell(missed / people, ".1%"),
                format_cell(forecasts / people, ".2f"),
                format_cell(forecasts / recent_people, ".2f"),
            ]
        )
    header = [
        "Input",
        "Error at 2 s, m",
        "People with no forecast",
        "Forecasts per person",
        "Forecasts per person present in the last 2 s",
    ]
    print_table(f"Accuracy: {' / '.join(sites)} / pooled", header, rows)


def print_identity_table(model: Model, sites: dict[str, list[TrueSequence]]) -> None:
    trackers = {
        "Built in": partial(run_built_in_tracker, model),
        "Norfair": partial(run_norfair, NorfairSettings()),
    }
    rows = []
    for name, simulate in IDENTITY_CASES.items():
        for tracker_name, run_tracker in trackers.items():
            site_sums = [
                accumulate_identity_counts(run_tracker(sequences, simulate))
                for sequences in sites.values()
            ]
            numerators, denominators, switch_counts = append_pooled_sums(site_sums)
            idf1_cell = format_cell(numerators / denominators, ".3f")
            rows.append([name, tracker_name, idf1_cell, format_cell(switch_counts, ".0f")])
    header = ["Input", "Tracker", "IDF1", "Id switches"]
    print_table(f"Ids: {' / '.join(sites)} / pooled", header, rows)


def print_time_table() -> None:
    rows = []
    for person_count in (10, 100, 1000, 10_000):
        durations = [measure_observe_time(person_count, has_ids) for has_ids in (True, False)]
        rows.append([f"{person_count:,}", *(f"{duration:.2f}" for duration in durations)])
    print_table("Time", ["People", "With ids, ms per message", "Without ids, ms"], rows)


def print_tuning_table(sites: dict[str, list[TrueSequence]]) -> None:
    """Search Norfair's settings one at a time, by IDF1 over all sites and identity cases."""
    sequences = list(itertools.chain(*sites.values()))
    best_settings = NorfairSettings()
    idf1_by_settings: dict[NorfairSettings, float] = {}
    for name, values in NORFAIR_SEARCH_GRID.items():
        for value in values:
            settings = best_settings._replace(**{name: value})
            if settings not in idf1_by_settings:
                numerator, denominator, _ = sum(
                    accumulate_identity_counts(run_norfair(settings, sequences, simulate))
                    for simulate in IDENTITY_CASES.values()
                )
                idf1_by_settings[settings] = numerator / denominator
        best_settings = max(idf1_by_settings, key=idf1_by_settings.__getitem__)
    rows = [[str(settings), f"{idf1:.4f}"] for settings, idf1 in idf1_by_settings.items()]
    print_table("Norfair", ["Settings", "IDF1"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add_dataset_options(parser)
    default_tables = ("accuracy", "ids", "time")
    parser.add_argument(
        "--tables", nargs="+", choices=(*default_tables, "tune"), default=default_tables
    )
    parser.add_argument("--messages", type=int, default=3000, help="for each site")
    parser.add_argument("--constant-velocity", action="store_true", help="instead of the network")
    options = parser.parse_args()

    model = ConstantVelocity()
    if not options.constant_velocity:
        model = Forecaster.load(options.checkpoint, "cpu").model
    sites = {
        site: load_sequences(options.data, site, options.split, options.messages) for site in SITES
    }
    if "accuracy" in options.tables:
        print_accuracy_table(model, sites)
    if "ids" in options.tables:
        print_identity_table(model, sites)
    if "time" in options.tables:
        print_time_table()
    if "tune" in options.tables:
        print_tuning_table(sites)


if __name__ == "__main__":
    main()
