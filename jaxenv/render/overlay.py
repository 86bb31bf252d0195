"""Numbers written onto a frame."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import ft2font, get_data_path
from PIL import Image, ImageDraw, ImageFont

_FONT = Path(get_data_path(), "fonts", "ttf", "DejaVuSans.ttf")
_LINES_PER_FRAME = 24
_SMALLEST_TYPE = 9  # in pixels
_BACKDROP = (20, 24, 32, 150)


def with_overlay(frame: np.ndarray, values: Mapping[str, Any]) -> np.ndarray:
    """A copy of `frame` with a line for each value in its top left corner."""
    image = Image.fromarray(frame)
    size = max(_SMALLEST_TYPE, image.height // _LINES_PER_FRAME)
    font, pen, margin = _font(size), ImageDraw.Draw(image, "RGBA"), size // 2
    pitch, texts = round(1.25 * size), [_formatted(value) for value in values.values()]
    # A fixed column for the numbers keeps the panel from flickering as they change.
    numbers = max(4 * size, *map(font.getlength, texts))
    names = list(map(_legible, values))
    right = 2 * margin + max(map(font.getlength, names)) + numbers
    pen.rectangle((0, 0, right + margin, len(values) * pitch + 1.5 * margin), fill=_BACKDROP)
    for line, (name, text) in enumerate(zip(names, texts, strict=True)):
        top = margin + line * pitch
        pen.text((margin, top), name, font=font, fill="white")
        pen.text((right, top), text, font=font, fill="white", anchor="ra")
    return np.asarray(image)


def _formatted(value: Any) -> str:
    if np.isnan(value).all():
        return "-"
    is_count = np.issubdtype(value.dtype, np.integer)
    return " ".join(str(x) if is_count else f"{x:.{3 if abs(x) < 10 else 1}f}" for x in value.flat)


@functools.cache
def _legible(name: str) -> str:
    """A letter that the font lacks is written as its code, so that no two names look alike."""
    known = ft2font.FT2Font(str(_FONT)).get_charmap()
    return "".join(x if ord(x) in known else ascii(x)[1:-1] for x in " ".join(name.split()))


@functools.cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(_FONT, size)
