"""What `logging` and `PRIMITIVES_VERBOSE` report."""

import logging
import os
import re
import subprocess
import sys

import numpy as np
import pytest

from memory import MemoryDesc
from primitives import ConcatDesc, cache, log
from tests.embedding.toys import matrices, upload

SPEED = r"128 bytes in [\d.]+ [um]s, [\d.]+ GB/s"


def test_each_event_is_reported_with_its_layouts(caplog):
    descs, arrays = matrices(3, 5)
    op = ConcatDesc(descs, 1, MemoryDesc((4, 8), "f32", "ba"))
    cache.clear()
    with caplog.at_level(logging.DEBUG, "primitives"):
        op.init().build()
        op.init().build().execute(arrays)
    problem = "concat 4x3 f32 ab, 4x5 f32 ab -> 4x8 f32 ba"
    expected = [
        ("refuse", "simple", "source 0 .*"),
        ("create", "general", r"planned in [\d.]+ [um]s"),
        ("build", "general", r"compiled in [\d.]+ [um]s"),
        ("cache hit", "general", ".*"),
        ("execute", "general", SPEED),
    ]
    for record, (event, name, detail) in zip(caplog.records, expected, strict=True):
        assert record.event == event
        assert re.fullmatch(rf"{event} {problem} \({name}, on cpu\): {detail}", record.message)


def test_every_way_to_execute_is_reported_even_if_it_was_bound_before(any_engine, caplog):
    descs, arrays = matrices(3, 5)
    concat, stream = ConcatDesc(descs, 1).init(any_engine).build(), any_engine.stream()
    srcs, dst = [upload(any_engine, x) for x in arrays], any_engine.allocate(concat.pd.dst)
    bound, streamed = concat.bind(srcs, dst), concat.bind(srcs, dst, stream=stream)
    calls = [lambda: concat.execute(srcs, dst), bound, *bound.parts(1), streamed, stream.wait]
    with caplog.at_level(logging.DEBUG, "primitives"):
        for call in calls:
            call()
    assert [bool(re.search(SPEED, message)) for message in caplog.messages] == [True] * 4


def test_the_flag_follows_every_way_to_set_a_level(caplog):
    caplog.set_level(logging.NOTSET, "primitives")
    for level, on in (logging.DEBUG, True), (logging.INFO, False), (logging.NOTSET, True):
        caplog.set_level(level)
        assert log.on is on
    logging.disable()
    assert not log.on
    logging.disable(logging.NOTSET)
    assert log.on
    caplog.set_level(logging.ERROR, "primitives")
    assert not log.on


def test_while_it_is_off_an_execution_is_one_python_frame():
    descs, arrays = matrices(3, 5)
    concat, dst, frames = ConcatDesc(descs, 1).init().build(), np.empty((4, 8), np.float32), []
    before = sys.getprofile()
    sys.setprofile(lambda frame, event, _: event == "call" and frames.append(frame.f_code.co_name))
    concat.execute(arrays, dst)
    sys.setprofile(before)
    assert frames == ["execute"]


@pytest.mark.parametrize("value", ["1", "all", "0", ""])
def test_the_variable_prints_to_standard_error(value):
    script = """if True:
        import memory, primitives
        desc = memory.MemoryDesc((2, 3), "f32")
        primitives.ReorderDesc(desc, desc).init().build().execute(memory.Memory(desc))
    """
    environment = {**os.environ, "PRIMITIVES_VERBOSE": value}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True)
    events = [] if value in ("0", "") else [b"create", b"build", b"execute"]
    assert (done.returncode, done.stdout) == (0, b"")
    assert [line.split()[:2] for line in done.stderr.splitlines()] == [
        [b"primitives:", event] for event in events
    ]
