"""A concat, a fused chain, a paged write and a quantization, each beside NumPy."""

import timeit

import numpy as np

import primitives
from primitives import ConcatDesc, Format, Memory, MemoryDesc, ScatterDesc

random = np.random.default_rng(0)


def race(job, ours, numpy):
    """Each call returns its result. A time is the best of several rounds."""
    if np.asarray(ours()).tobytes() != numpy().tobytes():
        raise SystemExit(f"{job}: the result differs from NumPy's")
    a, b = (min(timeit.repeat(call, number=5, repeat=10)) / 5 for call in (ours, numpy))
    print(f"{job:44} {a * 1e6:9.1f} us {b * 1e6:9.1f} us {b / a:7.1f}")


def inception_block():
    srcs = [MemoryDesc((8, channels, 28, 28), "f32", "nchw") for channels in (64, 128, 32, 32)]
    pd = ConcatDesc(srcs, axis=1).init()
    print(pd.explain())
    concat, branches = pd.build(), [random.standard_normal(x.dims, np.float32) for x in srcs]
    ours, numpys = np.empty((2, *pd.dst.dims), np.float32)
    return lambda: concat.execute(branches, ours), lambda: np.concatenate(branches, 1, numpys)


def image():
    mean, std = np.float32([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])

    def prepare(bgr):
        x = bgr[16:240, 16:240, ::-1].astype(np.float32)
        return ((x / 255 - mean) / std).transpose(2, 0, 1)

    fused, pixels = primitives.fuse(prepare), random.integers(0, 256, (256, 340, 3), np.uint8)
    return lambda: fused(pixels), lambda: np.ascontiguousarray(prepare(pixels))


def paged_write():
    keys, slots = random.random((32, 8, 128), np.float32), random.permutation(4096)[:32]
    cache = Memory(MemoryDesc((4096, 8, 128), "f16", "AbC16a128c"))
    write = ScatterDesc(*map(MemoryDesc.from_array, (keys, slots)), 0, cache.desc).init().build()
    pages = np.zeros((256, 8, 16, 128), np.float16)  # The same layout, spelled as axes.

    def numpy():
        pages[slots // 16, :, slots % 16] = keys
        return pages

    return lambda: write.execute([keys, slots], cache).buffer, numpy


def quantization():
    weights, by_rows = random.standard_normal((1024, 1024), np.float32), Format("s8", (-1,))

    def numpy():
        scales = abs(weights).max(1, keepdims=True) / 127
        return np.rint(weights / scales).astype(np.int8)

    return lambda: primitives.quantize(weights, by_rows).data, numpy


def main():
    jobs = {
        "concat: an Inception block's four branches": inception_block(),
        "fuse: crop, flip and normalise an image": image(),
        "scatter: 32 tokens into a paged f16 cache": paged_write(),
        "quantize: 1024 x 1024 to s8, by rows": quantization(),
    }
    print(f"\n{'':44} {'ours':>12} {'NumPy':>12} {'times':>7}")
    for job, calls in jobs.items():
        race(job, *calls)
    print("\nEach result has NumPy's bytes.")


if __name__ == "__main__":
    main()
