"""A new engine, which `get_engine("gather")` finds through this package's entry point."""

import numpy as np

from primitives import Engine, Kernel, get_engine
from primitives.plan import Action, Plan


class GatherEngine(Engine):
    """Copies through tables of byte addresses, and hands the arithmetic to the CPU engine."""

    name = "gather"

    def compile(self, plan):
        return GatherKernel(plan)


class GatherKernel(Kernel):
    needs_scratchpad = False

    def __init__(self, plan):
        self.copies, others = [], []
        for nest in plan.nests():
            if nest.action is Action.COPY:
                width = plan.dsts[nest.dst].dtype.itemsize
                reads = addresses(nest.src_offset, [(x.size, x.src) for x in nest.loops], width)
                writes = addresses(nest.dst_offset, [(x.size, x.dst) for x in nest.loops], width)
                self.copies.append((nest.src, reads, nest.dst, writes))
            else:
                others.append(nest)
        self.rest = get_engine("cpu").compile(Plan(plan.srcs, plan.dsts, tuple(others)))

    def run(self, call):
        for i, reads, j, writes in self.copies:
            src, dst = call.srcs[i], call.dsts[j]
            dst.buffer[writes + (dst.origin - dst.ptr)] = src.buffer[reads + (src.origin - src.ptr)]
        self.rest.run(call)

    def describe(self):
        return [f"gather x {len(self.copies)}", *self.rest.describe()]


def addresses(offset, loops, width):
    """Every byte that the loops visit, counted from the tensor's element at index zero."""
    found = np.array([offset])
    for size, stride in *loops, (width, 1):
        found = np.add.outer(found, stride * np.arange(size)).ravel()
    return found
