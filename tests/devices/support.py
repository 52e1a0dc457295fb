"""What the device tests share."""

import importlib
import os

import numpy as np
import pytest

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
