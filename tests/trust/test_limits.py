"""Past the limits refusal takes next to no memory, and a failed allocation is a `MemoryError`."""

import os
import sys

import pytest

from tests.cpu.processes import run

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or "libasan" in os.environ.get("LD_PRELOAD", ""),
    reason="needs Linux's cap on the address space, and malloc itself",
)

# The cap on CPU time makes a hang a failure. Malloc keeps no reserves that would hide the other.
PRELUDE = """
    import contextlib, itertools, mmap, os, resource
    import numpy as np, pytest
    import primitives
    from memory import Memory, MemoryDesc
    from primitives import AssembleDesc, ConcatDesc, ReorderDesc, SplitDesc
    from primitives.cli.commands import main

    resource.setrlimit(resource.RLIMIT_CPU, (30, 30))

    @contextlib.contextmanager
    def room(nbytes):
        before = resource.getrlimit(resource.RLIMIT_AS)
        with open("/proc/self/statm") as sizes:
            used = int(sizes.read().split()[0]) * mmap.PAGESIZE
        resource.setrlimit(resource.RLIMIT_AS, (used + nbytes, before[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_AS, before)
"""


def capped(script):
    return run(PRELUDE, script, MALLOC_ARENA_MAX="1", MALLOC_MMAP_THRESHOLD_="65536")


REFUSALS = {
    "MemoryDesc([2**32] * 12, 'u8')": "exceed 2",
    "MemoryDesc((2**61,), 'f32')": "exceed 2",
    "MemoryDesc((2**32, 2**32), 'u8', (0, 0))": "exceed 2",
    "MemoryDesc((10**100,), 'u8')": "exceed 2",
    "MemoryDesc(range(10**12), 'u8')": "dims",
    "MemoryDesc((2,), 'u8', itertools.count())": "strides",
    "MemoryDesc((2,), 'u8', inner_blocks=itertools.repeat((0, 2)))": "12 inner blocks",
    "MemoryDesc((2,), 'u8', 'A' + '1000000000a' * 3)": "exceed 2",
    "MemoryDesc((2,), 'u8', 'a' * 2**20)": "letters",
    "MemoryDesc((2,), 'u8', 'A' + '9' * 2**20 + 'a')": "letters",
    "MemoryDesc((2,), 'u8', 'A' + '2a' * 2**19)": "letters",
    "MemoryDesc((2,), 'u' * 2**20)": "f32",
    "ConcatDesc([MemoryDesc((2**61,), 'u8')] * 2, 0).init()": "exceed 2",
    "ConcatDesc(itertools.repeat(one), 0)": "1,000,000 sources",
    "SplitDesc(one, 0, itertools.repeat(0))": "1,000,000 destinations",
    "AssembleDesc([one], itertools.repeat([0]), one)": "offsets",
    "ConcatDesc([one], 0, src_quant=itertools.repeat(None))": "more than 1 entries",
    "SplitDesc(one, 0, [1], dst_quant=itertools.repeat(None))": "more than 1 entries",
    "ConcatDesc([one], 0).init().build().execute(itertools.repeat(Memory(one)))": "more than 1",
    "ReorderDesc(one, one).init().build().bind(Memory(one), itertools.repeat(0))": "more than 1",
    "primitives.stack_padded(itertools.repeat([1]))": "1,000,000 arrays",
    "ReorderDesc(blocked(10**9), blocked(10**9 + 7)).init()": "4096 pieces",
}


def test_past_the_limits_refusal_is_quick_and_short():
    capped(f"""
        one = MemoryDesc((1,), "u8")
        def blocked(n):
            return MemoryDesc((10**17, 2), "u8", f"Ab{{n}}a")
        with room(64 << 20):
            for source, cause in {REFUSALS}.items():
                with pytest.raises(ValueError, match=cause) as refusal:
                    eval(source)
                assert len(str(refusal.value)) < 500, source
    """)


def test_the_command_line_refuses_a_megabyte_in_any_place():
    capped("""
        digits = "1" * 2**20
        lines = [
            [digits], ["2x" * 2**19 + "2"], ["2x2", f"--stag=abx{digits}"],
            ["2x2", f"--attr-scales=src:common:{digits}!"], ["2x2", f"--strides={digits}:"],
            ["99999999x99999999"], ["2x2", "--stag=aBx1000000000b"],
        ]
        with room(128 << 20), open("/dev/null", "w") as sink, contextlib.redirect_stderr(sink):
            assert [main(["reorder", *line]) for line in lines] == [2] * len(lines)
    """)


def test_a_plan_does_not_grow_with_a_block_or_with_the_bytes():
    capped("""
        with room(64 << 20):
            for dims, tags in [
                ((3, 5), ("ab", "aB1000000000b")),
                ((3, 5 * 10**9), ("aB1000000000b", "ab")),
                ((3, 5 * 10**9 + 1), ("aB16b", "aB1000000000b")),
                ((2**29, 2**29), ("ab", "ba")),
            ]:
                for dtype in "f32", "s8":
                    src, dst = map(MemoryDesc, [dims] * 2, ["f32", dtype], tags)
                    pd = ConcatDesc([src], 1, dst).init()
                    assert len(pd.explain() + dst.draw() + dst.svg()) < 2**20
                    with pytest.raises(MemoryError):
                        pd.build().execute(Memory(src))
    """)


def test_a_result_that_does_not_fit_is_a_memory_error():
    capped("""
        x = np.zeros((1 << 13, 1 << 13), np.uint8)
        turn = ReorderDesc(*map(MemoryDesc.from_array, (x, x.T))).init().build()
        with room(32 << 20):
            for call in (
                lambda: primitives.concatenate([x, x]),
                lambda: primitives.concatenate([x[::-1]], out=x),
                lambda: primitives.stack([x] * 100),
                lambda: primitives.reorder(x, "ba"),
                lambda: turn.execute(x),
                lambda: turn.execute(x, x.T),
            ):
                with pytest.raises(MemoryError):
                    call()
    """)


STAGED = """
    x = np.arange(1 << 24, dtype=np.int32).reshape(1 << 12, -1)
    out = np.zeros(x.shape, np.float32, "F")
    staged = ReorderDesc(*map(MemoryDesc.from_array, (x, out))).init().build()
"""


def test_a_caller_without_a_staging_buffer_writes_nothing_and_leaves_the_pool_usable():
    capped(f"""{STAGED}
    primitives.set_num_threads(4)
    with pytest.raises(MemoryError), room(256 << 10):
        staged.execute(x, out)
    assert not out.any()
    threads = len(os.listdir("/proc/self/task"))
    assert (staged.execute(x, out) == x).all()
    assert len(os.listdir("/proc/self/task")) == threads + 3
    """)


@pytest.mark.parametrize("started", [False, True])
def test_workers_that_lack_a_stack_or_a_staging_buffer_leave_the_work_to_the_caller(started):
    capped(f"""{STAGED}
    primitives.set_num_threads(1)
    staged.execute(x, out)
    primitives.set_num_threads(4)
    if {started}:
        primitives.concatenate([x, x])
    out[...] = 0
    with room(256 << 10):
        for _ in range(3):
            staged.execute(x, out)
    assert (out == x).all()
    """)


def test_with_a_destination_and_a_scratchpad_nothing_grows_with_the_tensors():
    capped("""
        primitives.set_num_threads(2)
        def arguments(n, tag, dtype):
            srcs = [MemoryDesc((n, c, 64), "f32") for c in (3, 40, 21)]
            pd = ConcatDesc(srcs, 1, MemoryDesc((n, 64, 64), dtype, tag)).init()
            scratchpad = np.empty(pd.scratchpad.nbytes, np.uint8)
            return pd.build(), list(map(Memory, srcs)), Memory(pd.dst), scratchpad
        for tag, dtype in itertools.product(["abc", "acb", "aBc24b"], ["f32", "s8"]):
            concat, srcs, dst, scratchpad = arguments(8, tag, dtype)
            concat.execute(srcs, dst, scratchpad=scratchpad)
            concat, srcs, dst, scratchpad = arguments(4096, tag, dtype)
            with room(2 << 20):  # For this thread's staging buffer. The tensors have 64 MiB.
                concat.execute(srcs, dst, scratchpad=scratchpad)
    """)
