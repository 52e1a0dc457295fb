"""What the device tests share."""

import contextlib
import gc
import importlib
import os
import threading

import numpy as np
import pytest

from benchmarks.gpu_gate import Gate
from memory import Memory, MemoryDesc
from primitives import ConcatDesc, EngineUnavailable, ReorderDesc, SplitDesc, get_engine


def lacking(name, reason):
    required = name in os.environ.get("PRIMITIVES_TEST_REQUIRE", "").split(",")
    (pytest.fail if required else pytest.skip)(reason)


def need(name, module=None):
    """A module that an extra brings."""
    try:
        return importlib.import_module(module or name)
    except ImportError as error:
        return lacking(name, str(error))


def put(engine, array):
    return engine.upload(Memory.from_array(array))


def get(engine, memory):
    return np.asarray(engine.download(memory))


@contextlib.contextmanager
def held_back(engine, stream):
    """Work that the block enqueues on `stream` cannot start until a moment after the block.

    So whatever then fails to wait for that work overtakes it. The block must not build or free,
    which may wait for the device.
    """
    engine._ledger.drain()
    gate = Gate(engine, engine._own(stream), 20)
    gc.disable()
    try:
        yield
        assert gate.is_shut, "the block has waited for the stream"
    finally:
        gc.enable()
        threading.Timer(0.1, gate.open).start()


def columns(rows, widths, dtype="f32", /, **options):
    return ConcatDesc([MemoryDesc((rows, width), dtype) for width in widths], 1, **options)


def undone(concat):
    return SplitDesc(concat.dst, concat.axis, concat.srcs)


def relaid(dims, dtype, src, dst, to=None, **options):
    return ReorderDesc(MemoryDesc(dims, dtype, src), MemoryDesc(dims, to or dtype, dst), **options)


def device_engine(name):
    try:
        return get_engine(name)
    except EngineUnavailable as error:
        return lacking(name, str(error))
