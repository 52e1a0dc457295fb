"""Copying sources aside, before a destination overwrites them."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence

import attrs

from memory import MemoryDesc
from primitives.engine import Call, Engine
from primitives.plan import Action, Loop, Nest, Plan, lower_move, normalise
from primitives.plan.check import trusted
from primitives.plan.indexing import MOVED, Walk


class OverlapCopy:
    """Makes the copies. Its `plan` reads them in the sources' place.

    `given` has the layout in which each of those sources comes. Where a plan reads only a part of
    a source's span, the copy holds just that part. Any other has the described layout.
    """

    def __init__(
        self,
        engine: Engine,
        described: Sequence[MemoryDesc],
        plan: Plan | None,
        given: Mapping[int, MemoryDesc],
    ) -> None:
        self._engine, self._sources = engine, list(given)
        readers: dict[int | None, list[Nest]] = {i: [] for i in given}
        for nest in plan.nests() if plan else ():
            readers.get(nest.src, []).append(nest)

        srcs, copies, reads = list(described), [], []
        indexing = copying_indexing = plan.indexing if plan and MOVED in given else None
        for k, (i, layout) in enumerate(given.items()):
            desc, itemsize = described[i], described[i].dtype.itemsize
            span = (desc.reach[1] - desc.reach[0]) // itemsize
            size = sum(map(_elements, readers[i]))
            if is_indexed := indexing is not None and i == MOVED:
                # Only the slices that the indices name are copied, each to its index's place.
                assert indexing
                (src, dst, *scales), still = indexing.walks, Walk(False, ((1, 0),))
                aside = Walk(False, ((1, size * itemsize),))
                copying_indexing = indexing._replace(walks=(src, aside, still, still))
                indexing = indexing._replace(walks=(aside, dst, scales[0], scales[1]))
                size *= indexing.count
            if is_indexed or (layout is desc and 0 < size < span and desc.dtype.bits > 4):
                srcs[i], at = MemoryDesc((size,), desc.dtype), 0
                for nest in readers[i]:
                    copy, read = _through(nest, k, at, itemsize)
                    copies.append(copy)
                    reads.append(read)
                    at += _elements(nest) * itemsize
            else:
                srcs[i] = desc._with(desc.dims, desc.strides)
                copies += _as_described(layout, desc, i, k)

        self._temporaries = tuple([srcs[i] for i in given])
        # An indexed copy reads the indices as well.
        self._read = list(range(len(srcs))) if indexing else self._sources
        places = {i: place for place, i in enumerate(self._read)}
        copies = [x._replace(src=places[x.src or 0]) for x in copies]
        layouts = tuple([given.get(i, described[i]) for i in self._read])
        copying = Plan(layouts, self._temporaries, tuple(copies), indexing=copying_indexing)
        self._kernel = engine.compile(trusted(copying))
        self.plan = plan
        if plan and (reads or indexing):
            steps = (*plan._without({(nest.src, nest.dst) for nest in reads}).steps, *reads)
            changed = attrs.evolve(
                plan, srcs=tuple(srcs), steps=steps, indexing=indexing or plan.indexing
            )
            self.plan = trusted(changed)

    def __len__(self) -> int:
        return len(self._sources)

    def bind(self, call: Call) -> tuple[Callable[[], None], Call]:
        """What copies the overlapping sources to new temporaries, and the call that reads those."""
        srcs = list(call.srcs)
        copies = list(map(self._engine._allocate_unzeroed, self._temporaries))
        copy = self._kernel.bind(Call([srcs[i] for i in self._read], copies, stream=call.stream))
        for i, temporary in zip(self._sources, copies, strict=True):
            srcs[i] = temporary
        return copy, call._replace(srcs=srcs)


def _elements(nest: Nest) -> int:
    """How many elements a nest reads."""
    return math.prod([loop.size for loop in nest.loops if loop.src])


def _through(nest: Nest, k: int, at: int, itemsize: int) -> tuple[Nest, Nest]:
    """A copy of what the nest reads to byte `at` of temporary `k`, and the nest from there."""
    loops, copied, step = list(nest.loops), [], itemsize
    for place in sorted(range(len(loops)), key=lambda place: abs(loops[place].src)):
        if (loop := loops[place]).src:
            copied.append(Loop(loop.size, loop.src, step))
            loops[place], step = loop._replace(src=step), step * loop.size
    copy = Nest(Action.COPY, nest.src, k, nest.src_offset, at, tuple(copied))
    return normalise(copy), normalise(nest._replace(src_offset=at, loops=tuple(loops)))


def _as_described(given: MemoryDesc, desc: MemoryDesc, i: int, k: int) -> list[Nest]:
    if desc.overlaps_itself:  # Elements that share addresses cannot be written one by one.
        size = desc.dtype.itemsize
        first, end = desc._access(0, min(desc.dtype.bits, 8)).span()
        whole = Loop((end - first) // size, size, size)
        return [normalise(Nest(Action.COPY, i, k, first, first, (whole,)))]
    dims = desc.padded_dims if given is desc else desc.dims
    return lower_move(given, desc, dims, src_index=i, dst_index=k)
