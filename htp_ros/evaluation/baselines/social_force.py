"""Helbing and Molnár's social force model, used as a forecasting baseline."""

from dataclasses import dataclass, field

import numpy as np
from scipy.spatial import KDTree

from htp_ros.core.arrays import Floats, compute_norm
from htp_ros.core.displacement import make_isotropic_prediction
from htp_ros.core.forecast import Prediction
from htp_ros.core.window import Timing, Window
from htp_ros.evaluation.baselines.kalman import Kalman

RELAXATION_TIME = 0.5  # s; time constant of the return to the desired velocity
REAR_WEIGHT = 0.3  # of the force from a neighbour directly behind; 1 for one directly ahead
MAX_INTERACTION_DISTANCE = 10.0  # m; pairs that start farther apart exert no force
SUBSTEP_COUNT = 2  # integration steps for each forecast step


@dataclass(frozen=True)
class SocialForce:
    """A model in which people tend to their filtered velocity and repel their neighbours."""

    tracks_only = True

    kalman: Kalman = field(default_factory=Kalman)
    strength: float = 1.0  # m/s^2: the repulsion at zero distance
    reach: float = 0.2  # m: the distance over which the repulsion falls by a factor of e

    @property
    def timing(self) -> Timing:
        """The window lengths and step of the Kalman filter."""
        return self.kalman.timing

    def __call__(self, window: Window) -> Prediction:
        """Return one path for each person in `window`, with the Kalman filter's variance."""
        position, velocity, variance = self.kalman.filter_samples(window.samples)
        return make_isotropic_prediction(self.simulate_paths(position, velocity), variance)

    def simulate_paths(self, position: Floats, desired_velocity: Floats) -> Floats:
        """Integrate the forces over the horizon, and return (N, T, 2) paths in metres.

        Args:
            position: (N, 2) initial positions, in metres.
            desired_velocity: (N, 2) initial velocities, to which people return, in m/s.
        """
        pairs = KDTree(position).query_pairs(MAX_INTERACTION_DISTANCE, output_type="ndarray")
        person, neighbour = np.concatenate([pairs, pairs[:, ::-1]]).T.copy()
        desired_speed = np.maximum(compute_norm(desired_velocity), 1e-6)
        heading = (desired_velocity / desired_speed[:, None]).take(person, axis=0)
        time_step = self.timing.step / SUBSTEP_COUNT
        velocity = desired_velocity
        positions = []
        for _ in range(self.timing.horizon * SUBSTEP_COUNT):
            offset = position.take(person, axis=0) - position.take(neighbour, axis=0)
            distance = np.maximum(compute_norm(offset), 1e-6)
            # 1 for a neighbour directly ahead, and 0 for one directly behind.
            frontality = (1 - np.einsum("pi,pi->p", offset, heading) / distance) / 2
            anisotropy = REAR_WEIGHT + (1 - REAR_WEIGHT) * frontality
            scale = np.exp(-distance / self.reach) * anisotropy / distance
            repulsion = np.array(
                [np.bincount(person, scale * component, len(position)) for component in offset.T]
            ).T
            relaxation = (desired_velocity - velocity) / RELAXATION_TIME
            velocity = velocity + time_step * (relaxation + self.strength * repulsion)
            position = position + time_step * velocity
            positions.append(position)
        return np.stack(positions[SUBSTEP_COUNT - 1 :: SUBSTEP_COUNT], axis=1)
