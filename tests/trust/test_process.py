"""The life of a process: exit, fork, signals, and exceptions at any point."""

import itertools
import sys
import threading

import numpy as np
import pytest

import primitives
from memory import MemoryDesc, Quantization
from primitives import ConcatDesc, cache, get_engine
from tests.cpu.processes import run

PRELUDE = """
    import faulthandler, itertools, os, signal, sys, threading, time, warnings
    import numpy as np
    import primitives
    from memory import Memory, MemoryDesc
    from primitives import ConcatDesc, concatenate, reorder, stack, stack_padded

    faulthandler.dump_traceback_later(120, exit=True)
    warnings.simplefilter("ignore", DeprecationWarning)
"""

LOOPS = [
    "concatenate([a, a], dtype='i4')",
    "concatenate([a[:, ::2], a[:, ::2]])",
    "concatenate([a.T, a.T], None, np.empty(2 * a.size, a.dtype))",
    "concatenate([a[1:], a[:1]], out=a)",
    "concatenate([a.astype('O')] * 2)",
    "stack([a, a], -1)",
    "reorder(a, 'ba')",
    "Memory.from_array(Memory(MemoryDesc((4,), 'u8'), np.zeros(4, 'u1').view(Slow)))",
]


@pytest.mark.parametrize("call", LOOPS)
def test_exit_while_a_daemon_thread_is_inside_a_call(call):
    script = f"""
        class Slow(np.ndarray):
            def __del__(self, sleep=time.sleep):
                sleep(0.001)

        class Lingers:  # So that the thread asks for the GIL before the process is gone.
            def __del__(self, sleep=time.sleep):
                sleep(0.1)

        def loop(a=np.ones((1000, 1000), np.int64)):
            while True:
                {call}
                started.set()

        started, sys.lingers = threading.Event(), Lingers()
        threading.Thread(target=loop, daemon=True).start()
        started.wait(), time.sleep(0.02)
    """
    assert run(PRELUDE, script) == ""


def test_a_child_can_plan_wherever_its_parents_other_thread_stood():
    script = """
        def plan(n):
            srcs = [MemoryDesc((n, 3), "f32"), MemoryDesc((n, 2), "u8", "ba")]
            op = ConcatDesc(srcs, 1, dtype="f32")
            for engine in "cpu", "reference":
                pd = op.init(engine)
                pd.build().bind([Memory(x) for x in srcs], Memory(op.dst))()
            return op.dst.tag, op.src_images

        seen, stopped, go = set(), threading.Semaphore(0), threading.Semaphore(0)

        def stop_in_each_new_function(frame, event, _):
            if frame.f_code not in seen:
                seen.add(frame.f_code)
                stopped.release(), go.acquire()

        def other():
            sys.settrace(stop_in_each_new_function)
            plan(4)
            sys.settrace(None)
            seen.clear(), stopped.release()

        threading.Thread(target=other).start()
        forks = 0
        while stopped.acquire() and seen:
            if not (child := os.fork()):
                signal.alarm(20)
                plan(5), os._exit(0)
            assert os.waitpid(child, 0)[1] == 0
            forks += 1
            go.release()
        print(forks > 100)
    """
    assert run(PRELUDE, script) == "True\n"


def at_line(number, action):
    """A trace function that does `action` ahead of the library's line with this number."""
    lines = itertools.count()

    def trace(frame, event, _):
        if frame.f_globals.get("__name__", "").partition(".")[0] not in ("memory", "primitives"):
            return None
        if event == "line" and next(lines) == number:
            action()
        return trace

    return trace


def work(stream):
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    for n in 1, 2:
        op = ConcatDesc([MemoryDesc.from_array(x)] * n, 0, src_quant=Quantization(2))
        result = op.init("reference").build().execute([x] * n, stream=stream)
        stream.wait()
        assert np.array_equal(result, np.tile(2 * x, (n, 1)))


class Interrupt(BaseException):
    pass


@pytest.mark.parametrize("handler", ["raises", "plans"])
def test_a_signal_handler_may_run_ahead_of_any_line(handler):
    stream, capacity, reached = get_engine().stream(), cache.info().capacity, []

    def action():
        reached.append(True)
        if handler == "raises":
            raise Interrupt
        work(stream)

    def each_line():
        for number in itertools.count(0, 1):
            reached.clear()
            sys.settrace(at_line(number, action))
            try:
                work(stream)
            except Interrupt:
                pass
            finally:
                sys.settrace(None)
            work(stream)
            if not reached:
                return done.append(number)

    cache.resize(1)  # So that each problem evicts the other.
    done, thread = [], threading.Thread(target=each_line, daemon=True)
    thread.start()
    thread.join(300)
    cache.resize(capacity)
    assert done[0] > 500


def test_keys_with_one_hash_are_both_kept():
    assert hash(-1) == hash(-2)
    views = [np.zeros(4 * step, np.uint8)[::-step] for step in (1, 2)]
    cache.clear()
    for x in views * 3:
        ConcatDesc([MemoryDesc.from_array(x)], 0, MemoryDesc((4,), "u8")).init()
    assert cache.info()[:3] == (4, 2, 2)


def test_a_dropped_stream_finishes_its_work_and_ends_its_thread():
    threads, stream = [], primitives.get_engine().stream()
    gate = threading.Event()
    stream.submit(lambda: threads.append(threading.current_thread()))
    stream.wait()
    stream.submit(gate.wait)
    stream.submit(lambda: threads.append("done"))
    del stream
    gate.set()
    threads[0].join(60)
    assert (threads[0].is_alive(), threads[1]) == (False, "done")
