"""The simplest loops that move the same elements to the same places."""

from __future__ import annotations

import operator
from collections.abc import Iterable

from memory.common.checks import Ints
from primitives.plan.steps import Loop, Nest, Run

_by_dst_stride = operator.itemgetter(2)


def normalise(nest: Nest) -> Nest:
    """The nest without unit loops, walking its destination upwards, with neighbours merged."""
    action, src, dst, src_offset, dst_offset, loops, src_scale, dst_scale, value = nest
    kept = []
    for loop in loops:
        if loop.size == 1:
            continue
        if loop.dst < 0:
            last = loop.size - 1
            src_offset += last * loop.src
            dst_offset += last * loop.dst
            src_scale += last * loop.src_scale
            dst_scale += last * loop.dst_scale
            loop = Loop(loop.size, -loop.src, -loop.dst, -loop.src_scale, -loop.dst_scale)
        kept.append(loop)
    kept.sort(key=_by_dst_stride, reverse=True)
    fields = action, src, dst, src_offset, dst_offset, merge(kept), src_scale, dst_scale, value
    return tuple.__new__(Nest, fields)


def merge(loops: Iterable[Loop]) -> tuple[Loop, ...]:
    """Each loop that just continues its inner neighbour, folded into that neighbour."""
    merged: list[Loop] = []
    outer = None
    for loop in loops:
        # Most differ in the first stride, which is quicker to see.
        if outer and outer.src == loop.size * loop.src:
            n, _, dst, src_scale, dst_scale = loop
            if outer[2:] == (n * dst, n * src_scale, n * dst_scale):
                loop = tuple.__new__(Loop, (merged.pop().size * n, *loop[1:]))
        merged.append(outer := loop)
    return tuple(merged)


def merge_rows(counts: list[int], runs: list[Run]) -> tuple[list[int], list[Run]]:
    """The loops and runs of a run table, with loops merged wherever every run allows it."""
    kept: list[int] = []
    sizes: list[int] = []
    for d, count in enumerate(counts):
        if kept and all(
            run.src_strides[d - 1] == count * run.src_strides[d]
            and run.dst_strides[d - 1] == count * run.dst_strides[d]
            for run in runs
        ):
            kept[-1], sizes[-1] = d, sizes[-1] * count
        else:
            kept.append(d)
            sizes.append(count)
    # Where rows follow one another on both sides, the innermost loop becomes part of the runs.
    joined = 1
    if kept and all(run.src_strides[-1] == run.dst_strides[-1] == run.nbytes for run in runs):
        joined, kept = sizes.pop(), kept[:-1]
    if len(kept) == len(counts):
        return counts, runs
    return sizes, [
        Run(src, dst, a, b, nbytes * joined, _pick(ins, kept), _pick(outs, kept))
        for src, dst, a, b, nbytes, ins, outs in runs
    ]


def _pick(strides: Ints, loops: list[int]) -> Ints:
    return tuple([strides[d] for d in loops])
