"""With run-time dims, any kernels on any processor give the bytes of the fixed problem's reference.

Each buffer holds just what its call's own sizes span, between inaccessible pages.
"""

import itertools
import random

import pytest

from primitives import Unimplemented
from primitives.testing import samples
from primitives.testing.arena import Arena
from tests.cpu.fences import Fenced
from tests.cpu.problems import FAMILIES, SEEDS, problem
from tests.cpu.processors import ENGINES

CALLS = 3


def free_dims(op, rng):
    """Some of the dims that may be left to a call."""

    def is_taken(dim):
        try:
            return op.init("reference", runtime_dims=dim)
        except Unimplemented:
            return False

    dims = list(filter(is_taken, range(op.srcs[0].ndim)))
    return rng.sample(dims, rng.choice((1, rng.randint(1, len(dims)), len(dims)))) if dims else []


@pytest.mark.parametrize("seed", SEEDS[: len(SEEDS) // 3 + 1])
@pytest.mark.parametrize("family", [name for name in FAMILIES if name != "fills"])
def test_every_call_gives_the_bytes_of_its_fixed_problem(family, seed):
    rng = random.Random(f"{family} {seed}")
    ops = (problem(family, seed + 1000 * attempt) for attempt in itertools.count())
    op, dims = next((op, dims) for op in ops if (dims := free_dims(op, rng)))
    engines = [rng.choice(choices) for choices in ENGINES.values()] + [*ENGINES.values()][-1]
    primitives = [op.init(engine, runtime_dims=dims).build() for engine in dict.fromkeys(engines)]
    for _ in range(CALLS):
        fixed = samples.call(primitives[0].pd, rng)
        arena = Arena(fixed, 0)
        slots, count = arena.srcs + arena.dsts, len(arena.srcs)
        expected = arena.fill(seed)
        before, got = expected.buffer.copy(), expected.buffer.copy()
        tensors = [slot.within(expected) for slot in slots]
        fixed.init("reference").build().execute(tensors[:count], tensors[count:])

        rooms = [Fenced(slot.desc) for slot in slots]
        for primitive, start in itertools.product(primitives, (0, -1)):
            tensors = [
                x.place(before[slot.span], start) for x, slot in zip(rooms, slots, strict=True)
            ]
            if rng.random() < 0.8:
                primitive.execute(tensors[:count], tensors[count:])
            else:
                for part in primitive.bind(tensors[:count], tensors[count:]).parts(3):
                    part()
            for slot, tensor in zip(slots, tensors, strict=True):
                got[slot.span] = tensor.buffer
            faults = list(arena.differences(got, expected.buffer))
            if not all(room.margins_are_untouched for room in rooms):
                faults.append("bytes next to a buffer were written")
            assert not faults, (
                f"{primitive.pd.engine.processor}, as {fixed}: {faults[:3]}\n"
                f"{primitive.pd.explain()}"
            )
