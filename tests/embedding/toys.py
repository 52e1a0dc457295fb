"""What plug-ins might write, with public names only."""

import numpy as np

from memory import Memory, MemoryDesc
from primitives import Engine, Kernel, OpDesc, PrimitiveDesc, Stream, get_engine

DEVICE = "toy:0"


class ToyStream(Stream):
    """Does nothing until it is waited for, so a missing wait shows."""

    device = DEVICE

    def __init__(self):
        self.queue = []

    def submit(self, work):
        self.queue.append(work)

    def wait(self):
        while self.queue:
            self.queue.pop(0)()


class ToyEngine(Engine):
    """Its memory is the host's, which the library is not told."""

    name, device = "toy", DEVICE

    def compile(self, plan):
        return ToyKernel(get_engine("reference").compile(plan))

    def stream(self):
        return ToyStream()

    def allocate(self, desc):
        return on(DEVICE, Memory(desc))

    def upload(self, memory, dst=None, *, stream=None):
        dst = dst or on(DEVICE, Memory(memory.desc, np.empty_like(memory.buffer)))
        return _copy(memory, dst, stream)

    def download(self, memory, dst=None, *, stream=None):
        dst = dst or Memory(memory.desc, np.empty(memory.buffer.nbytes, np.uint8))
        return _copy(memory, dst, stream)


class ToyKernel(Kernel):
    def __init__(self, kernel):
        self.kernel = kernel

    def run(self, call):
        srcs, dsts = ([on("cpu", x) for x in side] for side in (call.srcs, call.dsts))
        self.kernel.run(call._replace(srcs=srcs, dsts=dsts))


def on(device, memory):
    return Memory.from_pointer(memory.desc, memory.ptr, memory.buffer.nbytes, memory, device=device)


def _copy(memory, dst, stream):
    def copy():
        on("cpu", dst).buffer[: memory.buffer.nbytes] = on("cpu", memory).buffer

    stream.submit(copy) if stream else copy()
    return dst


class Given(PrimitiveDesc):
    def init(self):
        self.emit(self.op.steps)


class ByHand(OpDesc):
    """An operation whose plan is whatever it is given."""

    implementations = (Given,)

    def __init__(self, src, dst, steps, src_quant=None):
        vars(self)["steps"] = steps
        self.describe([src], [dst], src_quant=src_quant, text=repr(steps))


def upload(engine, array):
    return engine.upload(Memory.from_array(array))


def download(engine, memory):
    return np.asarray(engine.download(memory))


def matrices(*widths, rows=4, dtype="f32"):
    """Descriptors, and arrays in which no two elements are equal."""
    descs = [MemoryDesc((rows, width), dtype) for width in widths]
    values = np.arange(1, rows * sum(widths) + 1).reshape(rows, -1).astype(descs[0].dtype.numpy)
    return descs, [part.copy() for part in np.split(values, np.cumsum(widths)[:-1], axis=1)]
