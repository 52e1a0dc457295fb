"""Our `cat` against `torch.cat`, each between PyTorch's own operations and with its allocation.

Both run in one process, since sharing its threads and caches is what is being measured.
"""

import argparse
import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from statistics import median

import torch
from torch import Tensor

from benchmarks import hardware
from benchmarks.problem import size_name
from benchmarks.report import Table, duration
from benchmarks.timing import sample, timer
from primitives.integrations.torch import cat

Cat = Callable[..., Tensor]
Step = Callable[[Cat], object]

_CONTENDERS = torch.cat, cat


def _images(batch: int, channels: Sequence[int], side: int = 28) -> list[Tensor]:
    return [torch.randn(batch, c, side, side) for c in channels]


def _columns() -> list[Tensor]:
    return [torch.randn(196608, n) for n in (3, 3, 2)]


def _alone(tensors: list[Tensor], dim: int) -> tuple[list[Tensor], Step]:
    return tensors, lambda join: join(tensors, dim)


def _alternating(tensors: list[Tensor], dim: int) -> tuple[list[Tensor], Step]:
    return tensors, lambda join: join(tensors, dim).relu_()


def _training(tensors: list[Tensor], dim: int) -> tuple[list[Tensor], Step]:
    leaves = [x.requires_grad_() for x in tensors]
    grad = torch.ones_like(torch.cat(leaves, dim))
    return tensors, lambda join: torch.autograd.grad(
        join([x.relu() for x in leaves], dim), leaves, grad
    )


def _growing(cache: Tensor) -> tuple[list[Tensor], Step]:
    """More lengths than any cache of shapes holds."""
    row = cache[:1].clone()
    views = {join: itertools.cycle([cache[:-n] for n in range(1, 1000)]) for join in _CONTENDERS}
    return [cache], lambda join: join([next(views[join]), row]).relu_()


def _cases() -> Iterator[tuple[str, tuple[list[Tensor], Step]]]:
    inception = 64, 128, 32, 32
    last = [x.to(memory_format=torch.channels_last) for x in _images(8, inception)]
    yield "Inception block", _alternating(_images(8, inception), 1)
    yield "channels-last", _alternating(last, 1)
    yield "mixed layouts", _alternating([*last[:2], *_images(8, inception[2:])], 1)
    yield "bf16 with f32", _alternating([last[0].bfloat16(), *last[1:]], 1)
    yield "two halves, dim 0", _alternating([torch.randn(6144, 128) for _ in range(2)], 0)
    yield "two halves, dim 1", _alternating([torch.randn(6144, 128) for _ in range(2)], 1)
    yield "columns 3 + 3 + 2", _alternating(_columns(), 1)
    yield "64 tensors", _alternating([torch.randn(8, 3072) for _ in range(64)], 0)
    yield "a new shape each time", _growing(torch.randn(49152, 32))
    for batch in 4, 2, 1:
        yield f"Inception, batch {batch}", _alternating(_images(batch, inception), 1)
    yield "training, Inception", _training(_images(8, inception), 1)
    yield "training, columns", _training(_columns(), 1)
    yield "tiny, cat alone", _alone([torch.randn(4, 8) for _ in range(2)], 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=0.4, help="for each case and contender")
    parser.add_argument("--rounds", type=int, default=40, help="how often they take turns")
    parser.add_argument("--markdown", action="store_true")
    args = parser.parse_args()

    print(f"{hardware.describe()}\nPyTorch {torch.__version__}, {torch.get_num_threads()} threads")
    print("Median time of a cat and a relu, in training with their gradients.")
    print("Speed is the median of the rounds' ratios: above 1, ours is faster.")
    table = Table([-22, 5, 9, 9, 5], args.markdown)
    table.header("case", "bytes", "torch.cat", "ours", "speed")
    for name, (tensors, step) in _cases():
        torch.testing.assert_close(step(cat), step(torch.cat), rtol=0, atol=0)
        timers = [timer(partial(step, join)) for join in _CONTENDERS]
        rounds = [
            [median(sample(run, args.seconds / args.rounds)) for run in timers]
            for _ in range(args.rounds)
        ]
        times = [duration(median(column)) for column in zip(*rounds, strict=True)]
        speed = median(theirs / ours for theirs, ours in rounds)
        table.row(name, size_name(sum(x.nbytes for x in tensors)), *times, f"{speed:.2f}")


if __name__ == "__main__":
    main()
