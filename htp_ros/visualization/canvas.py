"""Anti-aliased lines, dots, arrows and text on a Pillow image."""

from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from htp_ros.core.arrays import Floats

SUPERSAMPLING = 2  # Pillow does not anti-alias, so images are drawn larger and then reduced.
FONT_SIZE = 11  # output pixels
MIN_ARROW_LENGTH = 12  # output pixels; a shorter arrow has no head

# Pillow 9 has no scalable font of its own.
_FONT_PATH = Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf")
_ARROW_HEAD = np.array([4, -5 + 4j, -5 - 4j])  # x + iy in output pixels, pointing along x

Colour = tuple[int, ...]  # red, green, blue and optionally alpha, from 0 to 255


class Canvas:
    """Draws on a supersampled image.

    Coordinates are pixels of that image. Widths and radii are pixels of the reduced output.
    """

    def __init__(self, image: Image.Image) -> None:
        self.image = image
        self.font = ImageFont.truetype(str(_FONT_PATH), FONT_SIZE * SUPERSAMPLING)
        self._draw = ImageDraw.Draw(image, "RGBA")

    def draw_line(self, points: Floats, colour: Colour, width: float) -> None:
        """Draw a polyline of this `colour` and `width` through (P, 2) `points`."""
        self._draw.line(points.ravel().tolist(), fill=colour, width=round(width * SUPERSAMPLING))

    def draw_polygon(self, points: Floats, colour: Colour) -> None:
        """Fill the polygon with (P, 2) corner `points` in `colour`."""
        self._draw.polygon(points.ravel().tolist(), fill=colour)

    def draw_arrow(self, points: Floats, colour: Colour) -> None:
        """Draw a polyline in `colour` through (P, 2) `points`, with a head at the last one."""
        self.draw_line(points, colour, 2)
        if np.hypot(*(points[-1] - points[0])) > MIN_ARROW_LENGTH * SUPERSAMPLING:
            tip = complex(*points[-1])
            angle = np.angle(complex(*(points[-1] - points[-2])))
            head = tip + np.exp(1j * angle) * SUPERSAMPLING * _ARROW_HEAD
            self.draw_polygon(head.view(float), colour)

    def draw_dot(
        self,
        centre: Floats,
        radius: float,
        fill: Colour | None = None,
        outline: Colour | None = None,
    ) -> None:
        """Draw a circle of `radius` around (2,) `centre`, with optional `fill` and `outline`."""
        box = [*(centre - radius * SUPERSAMPLING), *(centre + radius * SUPERSAMPLING)]
        self._draw.ellipse(box, fill=fill, outline=outline, width=SUPERSAMPLING)

    def draw_text(
        self, anchor: Floats, offset: tuple[float, float], text: str, colour: Colour
    ) -> None:
        """Write `text` in `colour`, with its left middle `offset` output pixels from `anchor`."""
        x, y = anchor + np.array(offset) * SUPERSAMPLING
        self._draw.text((x, y), text, fill=colour, font=self.font, anchor="lm")

    def reduce(self) -> Image.Image:
        """Return the image at its output size."""
        return self.image.reduce(SUPERSAMPLING)
