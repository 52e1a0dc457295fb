"""Decode image files in a DataLoader, and crop, flip and normalise each in one pass.

It takes a folder of images of 224 x 224 or more, or else writes some JPEG files of its own.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset

import primitives

BATCH, SIDE = 32, 224

# ImageNet's statistics, for pixels from 0 to 1.
MEAN = np.array([0.485, 0.456, 0.406], np.float32)
DEVIATION = np.array([0.229, 0.224, 0.225], np.float32)


def prepare(crop, mirrored):
    """Plain NumPy, from u8 HWC to f32 CHW."""
    x = (crop[:, ::-1] if mirrored else crop).astype(np.float32)
    return ((x / 255 - MEAN) / DEVIATION).transpose(2, 0, 1)


def prepare_by_numpy(crop, mirrored, out):
    out[...] = prepare(crop, mirrored)


class Batches(Dataset):
    """Each item is a whole batch, so that every image is written straight to its place."""

    def __init__(self, files, prepare):
        self.files, self.prepare = files, prepare

    def __len__(self):
        return -(-len(self.files) // BATCH)

    def __getitem__(self, index):
        files, rng = self.files[index * BATCH :][:BATCH], np.random.default_rng(index)
        batch = torch.empty(len(files), 3, SIDE, SIDE)
        for file, out in zip(files, batch.numpy(), strict=True):
            with Image.open(file) as decoded:
                image = np.asarray(decoded.convert("RGB"))
            if min(image.shape[:2]) < SIDE:
                raise ValueError(f"{file} is smaller than {SIDE} x {SIDE}")
            top, left = rng.integers(np.subtract(image.shape[:2], SIDE - 1))
            self.prepare(image[top:, left:][:SIDE, :SIDE], rng.random() < 0.5, out=out)
        return batch


def write_images(folder, count):
    rng = np.random.default_rng(0)
    for i in range(count):
        blobs = Image.fromarray(rng.integers(0, 256, (9, 12, 3), np.uint8))
        blobs.resize(rng.integers(256, 400, 2).tolist()).save(folder / f"{i}.jpg")


def epoch(files, prepare):
    """The images in each second, and the last batch."""
    loader = DataLoader(Batches(files, prepare), batch_size=None, num_workers=2)
    start = time.perf_counter()
    for batch in loader:
        last = batch
    return len(files) / (time.perf_counter() - start), last


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--count", type=int, default=1024, help="of the files that it writes")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as own:
        if not options.folder:
            write_images(Path(own), options.count)
        readable = Image.registered_extensions()
        files = sorted(
            x for x in (options.folder or Path(own)).rglob("*") if x.suffix.lower() in readable
        )
        if not files:
            raise SystemExit(f"there are no images in {options.folder}")
        numpys, expected = epoch(files, prepare_by_numpy)
        ours, batch = epoch(files, primitives.fuse(prepare))
    if not torch.equal(batch, expected):
        raise SystemExit("the last batch differs from NumPy's")
    print(f"{len(files)} images in batches of {tuple(batch.shape)[1:]}, with NumPy's bits.")
    print(f"Two workers load {ours:,.0f} a second with fuse, and {numpys:,.0f} with NumPy.")


if __name__ == "__main__":
    main()
