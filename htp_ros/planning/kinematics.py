"""How a mobile base follows a requested velocity. Batched over any shape, in the fixed frame."""

from dataclasses import dataclass

import numpy as np

from htp_ros.core.arrays import Bools, Floats

HEADING_GAIN = 2.5  # rad/s of angular velocity for each radian of heading error
MAX_ANGULAR_VELOCITY = 1.5  # rad/s
MAX_ANGULAR_ACCELERATION = 3.2  # rad/s^2
MIN_SPEED = 1e-3  # m/s; for a lower requested speed, a differential base only turns


@dataclass(frozen=True)
class DifferentialBase:
    """A base that turns towards the requested velocity, and never reverses."""

    heading: Floats  # (...) radians
    speed: Floats  # (...) m/s
    angular_velocity: Floats  # (...) rad/s

    @classmethod
    def create_at_rest(cls, heading: Floats) -> "DifferentialBase":
        """Return stationary bases that face along `heading` (...), in radians."""
        return cls(heading, np.zeros_like(heading), np.zeros_like(heading))

    def __getitem__(self, mask: Bools) -> "DifferentialBase":
        return DifferentialBase(self.heading[mask], self.speed[mask], self.angular_velocity[mask])

    def advance(
        self, requested_velocity: Floats, max_acceleration: float, time_step: float
    ) -> tuple["DifferentialBase", Floats]:
        """Return the next state, and the displacement (..., 2) in metres.

        Args:
            requested_velocity: (..., 2) m/s.
            max_acceleration: m/s^2.
            time_step: Seconds.
        """
        cos = np.cos(self.heading)
        sin = np.sin(self.heading)
        forward = requested_velocity[..., 0] * cos + requested_velocity[..., 1] * sin
        lateral = requested_velocity[..., 1] * cos - requested_velocity[..., 0] * sin
        # The epsilon makes the error 0 for a requested velocity of 0, whatever the sign of zero.
        heading_error = np.arctan2(lateral, forward + 1e-6)
        # With a gain above 1 / time_step, one step would overshoot the requested heading.
        target_angular_velocity = min(HEADING_GAIN, 1 / time_step) * heading_error
        angular_velocity = _limit_change(
            self.angular_velocity,
            target_angular_velocity.clip(-MAX_ANGULAR_VELOCITY, MAX_ANGULAR_VELOCITY),
            MAX_ANGULAR_ACCELERATION * time_step,
        )
        target_speed = np.where(forward < MIN_SPEED, 0, forward)
        speed = _limit_change(self.speed, target_speed, max_acceleration * time_step)
        mean_heading = self.heading + angular_velocity * (time_step / 2)
        distance = speed * time_step
        displacement = stack_xy(distance * np.cos(mean_heading), distance * np.sin(mean_heading))
        heading = self.heading + angular_velocity * time_step
        return DifferentialBase(heading, speed, angular_velocity), displacement


@dataclass(frozen=True)
class OmniBase:
    """A base that accelerates in any direction."""

    velocity: Floats  # (..., 2) m/s

    @classmethod
    def create_at_rest(cls, heading: Floats) -> "OmniBase":
        """Return stationary bases. Only the shape and dtype of `heading` (...) are used."""
        return cls(np.zeros((*heading.shape, 2), heading.dtype))

    def __getitem__(self, mask: Bools) -> "OmniBase":
        return OmniBase(self.velocity[mask])

    def advance(
        self, requested_velocity: Floats, max_acceleration: float, time_step: float
    ) -> tuple["OmniBase", Floats]:
        """Return the next state, and the displacement (..., 2) in metres.

        Args:
            requested_velocity: (..., 2) m/s.
            max_acceleration: m/s^2.
            time_step: Seconds.
        """
        change_x = requested_velocity[..., 0] - self.velocity[..., 0]
        change_y = requested_velocity[..., 1] - self.velocity[..., 1]
        change = np.sqrt(change_x * change_x + change_y * change_y)
        max_change = max_acceleration * time_step
        fraction = max_change / np.maximum(change, max_change)
        velocity = stack_xy(
            self.velocity[..., 0] + fraction * change_x, self.velocity[..., 1] + fraction * change_y
        )
        return OmniBase(velocity), velocity * time_step


Base = DifferentialBase | OmniBase


def stack_xy(x: Floats, y: Floats) -> Floats:
    """Return (..., 2) vectors from their components `x` and `y`, which have one shape.

    Each component stays contiguous in memory, because NumPy is several times slower when its
    inner loop runs along an axis of two.
    """
    return np.array([x, y]).transpose(*range(1, x.ndim + 1), 0)


def _limit_change(current: Floats, target: Floats, max_change: float) -> Floats:
    """Return the value closest to `target` that is within `max_change` of `current`."""
    return np.minimum(np.maximum(target, current - max_change), current + max_change)
