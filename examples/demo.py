"""Join the four branches of an Inception block, show what `init()` decided, and race NumPy."""

import timeit

import numpy as np

from memory import MemoryDesc
from primitives import ConcatDesc

BRANCHES = (64, 128, 32, 32)


def seconds(call):
    """The time of one call: the best of several rounds."""
    return min(timeit.repeat(call, number=20, repeat=10)) / 20


def main():
    srcs = [MemoryDesc((8, channels, 28, 28), "f32", "nchw") for channels in BRANCHES]
    pd = ConcatDesc(srcs, axis=1).init()
    concat = pd.build()
    print(pd.explain())

    random = np.random.default_rng(0)
    branches = [random.standard_normal(src.dims, np.float32) for src in srcs]
    ours, numpys = np.asarray(concat.execute(branches)), np.concatenate(branches, axis=1)
    if ours.tobytes() != numpys.tobytes():
        raise SystemExit("the result differs from NumPy's")
    print(f"\nThe result, {pd.dst}, has NumPy's bytes.\n")

    for name, call in [
        ("concat.execute", lambda: concat.execute(branches, ours)),
        ("np.concatenate", lambda: np.concatenate(branches, axis=1, out=numpys)),
    ]:
        taken = seconds(call)
        print(f"{name}  {taken * 1e6:8.1f} us  {ours.nbytes / taken / 1e9:6.1f} GB/s")


if __name__ == "__main__":
    main()
