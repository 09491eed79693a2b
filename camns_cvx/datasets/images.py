"""The shipped portraits. Their credits are in portraits/CREDITS.md."""

from pathlib import Path

import numpy as np


def portraits(black: float = 0.08, size: int = 256) -> np.ndarray:
    """Five grey portraits, 5 × size × size, with values from 0 to 255.

    Args:
        black: the share of each image, from the darkest pixel up, that is clipped to black. At
            0.08 each portrait has pixels to itself, so A2 holds; at 0 none has.
    """
    from PIL import Image

    if not 0 <= black < 1:
        raise ValueError(f"black must be at least 0 and under 1, not {black}")
    images = []
    for path in sorted((Path(__file__).parent / "portraits").glob("*.png")):
        with Image.open(path) as image:
            pixels = np.asarray(image.resize((size, size), Image.Resampling.BICUBIC), dtype=float)
        level = np.quantile(pixels, black) if black else 0.0
        images.append(np.maximum(pixels - level, 0) * 255 / (255 - level))
    return np.array(images)
