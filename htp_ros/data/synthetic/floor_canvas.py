"""A raster on which floor plans are drawn.

Points, sizes and directions are complex numbers, x + iy, in metres: multiplying by a unit
direction rotates, and multiplying by 1j turns left.
"""

import numpy as np
from PIL import Image, ImageDraw

CANVAS_RADIUS = 27.0  # m from the centre, within which any plan fits at any rotation
UNIT_SQUARE = np.array([-1 - 1j, 1 - 1j, 1 + 1j, -1 + 1j]) / 2  # its corners, anticlockwise

_CIRCLE_SIDES = 20


def scale_points(points: np.ndarray | complex, size: complex) -> np.ndarray:
    """Multiply the x of `points` by `size.real`, and their y by `size.imag`."""
    return np.asarray(points.real * size.real + 1j * points.imag * size.imag)


class FloorCanvas:
    """It starts solid. Free space is drawn onto it, and obstacles onto the free space.

    Attributes:
        rng: The source of randomness for everything that is drawn.
        resolution: Metres per pixel; random.
        rotation: The unit direction by which the whole plan is rotated; random.
        image: 1 for free space, 0 for solid.
        goals: The destinations of people, and whether each is an entrance.
    """

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng
        self.resolution = float(rng.choice([0.05, 0.08, 0.1]))
        self.rotation = np.exp(1j * (rng.uniform(0, 7) if rng.random() < 0.6 else 0))
        side = round(2 * CANVAS_RADIUS / self.resolution)
        self.image = Image.new("L", (side, side))
        self.goals: list[tuple[complex, bool]] = []

    def add_goal(self, position: complex, is_entrance: bool) -> None:
        """Add a destination at `position`. People appear and disappear where `is_entrance`."""
        self.goals.append((position, is_entrance))

    def draw_polygon(self, corners: np.ndarray, is_free: bool) -> None:
        """Fill the polygon with these `corners`, as free space if `is_free` and else as solid."""
        outline = [(pixel.real, pixel.imag) for pixel in self._to_pixels(corners)]
        ImageDraw.Draw(self.image).polygon(outline, fill=int(is_free))

    def draw_box(self, center: complex, size: complex, is_free: bool, axis: complex = 1) -> None:
        """Fill a rectangle at `center` that is `size.real` long in the unit direction `axis`."""
        self.draw_polygon(center + axis * scale_points(UNIT_SQUARE, size), is_free)

    def draw_strip(self, start: complex, end: complex, width: float, is_free: bool) -> None:
        """Fill a rectangle of this `width` whose centre line runs from `start` to `end`."""
        span = end - start
        self.draw_box((start + end) / 2, complex(abs(span), width), is_free, span / abs(span))

    def draw_circle(self, center: complex, radius: float, is_free: bool) -> None:
        """Fill a circle of this `radius` at `center`."""
        directions = np.exp(2j * np.pi * np.arange(_CIRCLE_SIDES) / _CIRCLE_SIDES)
        self.draw_polygon(center + radius * directions, is_free)

    def draw_furniture(self, center: complex, size: complex, count: int, axis: complex = 1) -> None:
        """Draw `count` round objects, tables and screens in a box, given as for `draw_box`."""
        rng = self.rng
        for kind in rng.random(count):
            position = center + axis * self.sample_point(size)
            is_askew = rng.random() < 0.3
            orientation = axis * (np.exp(7j * rng.random()) if is_askew else 1j ** (kind > 0.5))
            if kind < 0.25:
                self.draw_circle(position, rng.uniform(0.15, 0.8), is_free=False)
            elif kind < 0.85:
                table_size = complex(rng.uniform(0.6, 2.5), rng.uniform(0.5, 1.2))
                self.draw_box(position, table_size, is_free=False, axis=orientation)
            else:
                screen_size = complex(rng.uniform(0.2, 0.45) * size.imag, 0.15)
                self.draw_box(position, screen_size, is_free=False, axis=orientation)

    def is_solid(self, center: complex, size: complex, axis: complex) -> bool:
        """Return whether a box, given as for `draw_box`, has no free space on a 12 by 12 grid."""
        x, y = np.mgrid[-0.5:0.5:12j, -0.5:0.5:12j]
        pixels = self._to_pixels(center + axis * scale_points((x + 1j * y).ravel(), size))
        return not any(self.image.getpixel((int(pixel.real), int(pixel.imag))) for pixel in pixels)

    def sample_point(self, size: complex) -> complex:
        """Return a random point in a box of this `size` around the origin."""
        return complex(scale_points(complex(*self.rng.uniform(-0.5, 0.5, 2)), size))

    def _to_pixels(self, points: np.ndarray) -> np.ndarray:
        return (points * self.rotation + CANVAS_RADIUS * (1 + 1j)) / self.resolution
