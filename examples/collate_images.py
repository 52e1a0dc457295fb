"""Collate u8 HWC images into a normalised f32 NCHW batch, with one primitive and in one pass."""

import numpy as np

from memory import MemoryDesc, Quantization
from primitives import ConcatDesc

BATCH, HEIGHT, WIDTH = 16, 224, 224

# ImageNet's statistics, for pixels from 0 to 1.
MEAN = np.array([0.485, 0.456, 0.406])
DEVIATION = np.array([0.229, 0.224, 0.225])


def main():
    # An HWC image is a batch of one, with the channels innermost.
    image = MemoryDesc((1, 3, HEIGHT, WIDTH), "u8", "nhwc")
    batch = MemoryDesc((BATCH, 3, HEIGHT, WIDTH), "f32", "nchw")
    # (pixel / 255 - mean) / deviation has the form (stored - zero_point) * scale.
    pixels = Quantization(scale=1 / (255 * DEVIATION), zero_point=255 * MEAN, axis=1)
    collate = ConcatDesc([image] * BATCH, 0, batch, src_quant=pixels).init().build()

    random = np.random.default_rng(0)
    images = [random.integers(0, 256, (HEIGHT, WIDTH, 3), np.uint8) for _ in range(BATCH)]
    # Dims go in logical order. The transposes are views, and copy nothing.
    result = np.asarray(collate.execute([x.transpose(2, 0, 1) for x in images]))

    expected = ((np.stack(images) / 255 - MEAN) / DEVIATION).transpose(0, 3, 1, 2)
    error = np.abs(result - expected).max()
    if not error < 1e-6:
        raise SystemExit(f"the batch differs from NumPy's by {error}")
    print(f"Collated {BATCH} images into {batch}, within {error:.1e} of NumPy in float64.")


if __name__ == "__main__":
    main()
