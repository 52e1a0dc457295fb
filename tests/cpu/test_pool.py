"""The pool's manners. Each test has a process, and so a pool, of its own."""

import os
import sys

import pytest

from tests.cpu import processes

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

SETUP = """
import os, signal, sys, threading, time
from concurrent.futures import ThreadPoolExecutor
import numpy as np, primitives
from memory import MemoryDesc
from primitives.engines.cpu.native import wakeups

KIB, MIB = 1 << 10, 1 << 20
primitives.set_num_threads(4)

class Job:
    def __init__(self, nbytes, value=0, dtype="u32"):
        rows = nbytes // (4 * KIB)
        whole = np.arange(value, value + rows * KIB, dtype=np.uint32).reshape(rows, KIB)
        self.srcs = [part.copy() for part in np.split(whole, [3, 300], axis=1)]
        descs = map(MemoryDesc.from_array, self.srcs)
        self.concat = primitives.ConcatDesc(descs, 1, dtype=dtype).init().build()
        self.expected = whole.astype(self.concat.pd.dst.dtype.numpy, copy=False)
        self.dst = np.empty_like(self.expected)

    def run(self, **options):
        self.concat.execute(self.srcs, self.dst, **options)

    def is_right(self, **options):
        self.dst.fill(0)
        self.run(**options)
        return np.array_equal(self.dst, self.expected)

def workers():
    pythons = {os.getpid(), *(thread.native_id for thread in threading.enumerate())}
    return set(map(int, os.listdir("/proc/self/task"))) - pythons

def activity():
    lines = [line for task in workers() for line in open(f"/proc/self/task/{task}/status")]
    return [line for line in lines if line.startswith("State") or "ctxt_switches" in line]

def fall_asleep():
    # A thread that sleeps, and has not been switched in since the last look, has not run.
    for _ in range(300):
        before = activity()
        time.sleep(0.2)
        if activity() == before and "".join(before).count("(sleeping)") == len(workers()):
            return
    raise AssertionError("the workers never rest")

def forever(work):
    started = threading.Event()
    def loop():
        while True:
            work()
            started.set()
    threading.Thread(target=loop, daemon=True).start()
    started.wait()

def in_a_child(check):
    if not (child := os.fork()):
        signal.alarm(300)
        os._exit(not check())
    return os.waitpid(child, 0)[1] == 0
"""


def run(script, status=0):
    # Python 3.12 warns of a fork among threads.
    return processes.run(SETUP, script, status=status, PYTHONWARNINGS="ignore::DeprecationWarning")


def test_a_job_uses_only_the_threads_that_it_pays_for_and_may_have():
    run("""
        primitives.set_num_threads(64)
        assert Job(64 * KIB).is_right() and not workers()
        huge = Job(128 * MIB)
        primitives.set_num_threads(1)
        assert huge.is_right() and not workers()
        primitives.set_num_threads(3)
        assert huge.is_right() and len(workers()) == 2
        primitives.set_num_threads(64)
        assert Job(4 * MIB).is_right() and len(workers()) < 32
        assert huge.is_right() and len(workers()) == 63

        primitives.set_num_threads(2)
        fall_asleep()
        before = wakeups()
        assert huge.is_right() and wakeups() - before == 1
    """)


def test_a_sequence_wakes_the_pool_once():
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("needs two cores")
    run("""
        primitives.set_num_threads(2)
        large, small = (Job(nbytes) for nbytes in (8 * MIB, 64 * KIB))
        calls = [job.concat.bind(job.srcs, job.dst) for job in (large, small)]
        # The small moves together take longer than a worker spins.
        chain = primitives.sequence([calls[0], *[calls[1]] * 500] * 4)
        chain()

        # A worker on the caller's core sleeps all the same, and a busy machine may keep it there.
        for thread, core in zip([os.getpid(), *workers()], os.sched_getaffinity(0)):
            os.sched_setaffinity(thread, [core])
        for _ in range(3):
            fall_asleep()
            before = wakeups()
            chain()
            assert wakeups() - before == 1
    """)


def test_more_threads_than_cores_give_the_right_result():
    run("""
        jobs = [Job(MIB), Job(8 * MIB), Job(8 * MIB, dtype="f32")]
        for count in [64, 3, 64, 17] * 5:
            primitives.set_num_threads(count)
            for job in jobs:
                # A call on the heels of another counts on spinning workers, and takes more of them.
                job.dst.fill(0)
                jobs[0].run(), job.run()
                assert np.array_equal(job.dst, job.expected)
        assert len(workers()) > 4
    """)


def test_idle_workers_use_no_cpu_and_a_small_copy_each_millisecond_wakes_none():
    run("""
        large = Job(16 * MIB)
        assert large.is_right() and len(workers()) == 3
        fall_asleep()
        before = wakeups()
        for small in Job(4 * KIB), Job(256 * KIB):
            for _ in range(100):
                time.sleep(0.001)
                small.run()
                time.sleep(0.001)
                primitives.concatenate(small.srcs, 1)
        assert wakeups() == before
        assert large.is_right() and wakeups() > before
    """)


def test_a_forked_child_gets_workers_of_its_own():
    run("""
        job = Job(16 * MIB)
        works = lambda: job.is_right() and len(workers()) == 3
        assert works()
        assert in_a_child(lambda: not workers() and works() and in_a_child(works))
        assert works()
    """)


def test_a_child_works_that_was_forked_while_another_thread_executed():
    run("""
        theirs, ours = Job(16 * MIB), Job(8 * MIB, value=1)
        scratchpad = np.empty(theirs.concat.pd.scratchpad.nbytes, np.uint8)
        forever(lambda: theirs.run(scratchpad=scratchpad))

        def works():
            both = ours.is_right() and theirs.is_right(scratchpad=scratchpad)
            return both and Job(12 * KIB).is_right() and len(workers()) == 3

        assert all(in_a_child(works) for _ in range(10))
    """)


@pytest.mark.parametrize("dtype", ["u32", "f32"])
def test_many_threads_share_the_pool_a_primitive_and_a_scratchpad(dtype):
    run(f"""
        jobs = [Job(4 * MIB, value, {dtype!r}) for value in range(8)]
        concat, start = jobs[0].concat, threading.Barrier(len(jobs))
        scratchpad = np.empty(concat.pd.scratchpad.nbytes, np.uint8)

        def work(job):
            job.concat = concat
            start.wait()
            return all(job.is_right(scratchpad=given) for given in [None, scratchpad] * 10)

        with ThreadPoolExecutor(len(jobs)) as executor:
            assert all(executor.map(work, jobs))
    """)


@pytest.mark.parametrize(
    "last_act",
    [
        "job.run()",
        "job.run(), fall_asleep()",
        "[forever(Job(8 * MIB).run) for _ in range(3)]",
        "[forever(lambda: primitives.concatenate(job.srcs, 1)) for _ in range(3)]",
        "import atexit; atexit.register(job.run)",
    ],
)
def test_the_interpreter_exits_cleanly(last_act):
    assert run(f"job = Job(8 * MIB)\n{last_act}\nprint('done')\nsys.exit(7)", status=7) == "done\n"


def test_a_large_job_releases_the_gil_and_a_tiny_one_does_not():
    run("""
        def lets_another_thread_run(work):
            gate, ran = threading.Lock(), []
            gate.acquire()
            other = threading.Thread(target=lambda: ran.append(gate.acquire()))
            other.start()
            gate.release()
            for _ in range(5000):
                work()
                if released := bool(ran):
                    break
            other.join()
            return released

        # From here on, a thread runs only when the one that has the GIL gives it up.
        sys.setswitchinterval(1000)
        large, tiny = Job(8 * MIB), Job(4 * KIB)
        assert lets_another_thread_run(large.run)
        assert lets_another_thread_run(large.concat.bind(large.srcs, large.dst))
        assert lets_another_thread_run(lambda: primitives.concatenate(large.srcs, 1, large.dst))
        assert not lets_another_thread_run(tiny.run)
    """)
