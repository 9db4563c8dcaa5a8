"""The animation's fixed orthographic camera."""

import numpy as np

from htp_ros.core.arrays import Floats

MARGIN = 1.5  # m of ground around the people
MIN_EXTENT = 8.0  # m along each axis; otherwise one standing person's ellipse fills the image
VERTICAL_MARGIN = 1.2  # m above the farthest ground point, for a skeleton that stands there
ASPECT_RATIO_RANGE = (0.4, 0.62)  # height over width
MAX_GRID_LINES = 80  # across the image


class Camera:
    """An orthographic view of the ground, rotated so that the scene's longer side is horizontal."""

    def __init__(self, ground_points: Floats, width: int, tilt: float, height: int = 0) -> None:
        """Fit the view to the scene.

        Args:
            ground_points: (M, 2) points to show, in metres.
            width: Image width, in pixels.
            tilt: Angle of the view from the vertical, in radians.
            height: Image height in pixels, or 0 to derive it from the scene.
        """
        # Percentiles, so that one outlier does not shrink the whole scene.
        low, high = np.percentile(ground_points, [0.5, 99.5], axis=0)
        self._centre = (low + high) / 2
        extent = np.maximum(high - low + 2 * MARGIN, MIN_EXTENT)
        rotation = np.eye(2) if extent[0] >= extent[1] else np.array([[0, -1], [1, 0]])
        scene_width = extent.max()
        scene_height = extent.min() * np.cos(tilt) + VERTICAL_MARGIN * np.sin(tilt)
        if not height:
            height = int(width * np.clip(scene_height / scene_width, *ASPECT_RATIO_RANGE))
        self.size = (width, height)
        self.pixels_per_metre = float(min(width / scene_width, height / scene_height))
        self._ground_to_pixels = rotation * self.pixels_per_metre * np.array([1, -np.cos(tilt)])
        self._z_to_pixels = np.array([0, -self.pixels_per_metre * np.sin(tilt)])
        self._centre_pixel = np.array(self.size) / 2 - self._z_to_pixels * VERTICAL_MARGIN / 2

    def project(self, points: Floats) -> Floats:
        """Return the (..., 2) pixels of (..., 2) ground `points` or (..., 3) ones, in metres."""
        pixels = (points[..., :2] - self._centre) @ self._ground_to_pixels + self._centre_pixel
        if points.shape[-1] == 3:
            pixels = pixels + points[..., 2:] * self._z_to_pixels
        limit = 8 * self.size[0]  # bounds the cost of drawing a line to a distant point
        return np.clip(pixels, -limit, limit)

    def get_ground_transform(self) -> tuple[Floats, Floats]:
        """Return the (2,) ground point at pixel (0, 0), and the (2, 2) metres per pixel."""
        pixel_axes = np.linalg.inv(self._ground_to_pixels)
        return self._centre - self._centre_pixel @ pixel_axes, pixel_axes

    def compute_grid_lines(self) -> tuple[float, Floats]:
        """Return a spacing in metres, and (L, 2, 2) end pixels of lines that cover the image."""
        radius = self.size[0] / self.pixels_per_metre
        spacing = float(10 ** max(0, np.ceil(np.log10(radius / MAX_GRID_LINES))))
        offsets = np.arange(-radius // spacing, radius // spacing + 1) * spacing
        ends = np.array([-radius, radius])
        lines_along_y = np.stack(np.broadcast_arrays(offsets[:, None], ends), axis=-1)
        lines_along_x = lines_along_y[..., ::-1]
        origin = np.round(self._centre / spacing) * spacing
        return spacing, self.project(np.concatenate([lines_along_y, lines_along_x]) + origin)
