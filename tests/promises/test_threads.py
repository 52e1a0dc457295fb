"""A primitive is immutable, and may run on many threads at once."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from memory import MemoryDesc
from primitives import ConcatDesc, ReorderDesc
from tests.cpu.processes import run

THREADS = 4


@pytest.mark.parametrize("scratchpads", ["none", "one each", "one for all"])
@pytest.mark.parametrize("options", [{}, {"dtype": "f32"}])
def test_one_primitive_on_many_threads(engine, options, scratchpads):
    descs = [MemoryDesc((2000, n), "s32") for n in (3, 100, 25)]
    concat = ConcatDesc(descs, 1, **options).init(engine).build()
    nbytes, start = concat.pd.scratchpad.nbytes, threading.Barrier(THREADS)
    shared = np.empty(nbytes, np.uint8) if scratchpads == "one for all" else None

    def work(value):
        scratchpad = np.empty(nbytes, np.uint8) if scratchpads == "one each" else shared
        srcs = [np.full(desc.dims, value, np.int32) for desc in descs]
        start.wait()
        results = [concat.execute(srcs, scratchpad=scratchpad) for _ in range(15)]
        return all((np.asarray(result) == value).all() for result in results)

    with ThreadPoolExecutor(THREADS) as pool:
        assert all(pool.map(work, range(1, THREADS + 1)))


def test_nothing_that_a_primitive_rests_on_can_be_changed(engine):
    srcs = [MemoryDesc((2, 3), "f32")] * 2
    op = ConcatDesc(srcs, 1)
    concat = op.init(engine).build()
    srcs.clear()
    assert len(concat.pd.srcs) == 2
    for target, name in (op, "axis"), (concat, "pd"), (concat.pd, "dst"), (concat.pd.plan, "steps"):
        with pytest.raises(AttributeError):
            setattr(target, name, None)
    with pytest.raises(ValueError, match="sealed"):
        concat.pd.scratchpad.book("more", 8)
    with pytest.raises(ValueError, match="sealed"):
        concat.pd.emit([])
    with pytest.raises(ValueError, match="described already"):
        op.describe(op.srcs, op.srcs)


@pytest.mark.skipif("libasan" in os.environ.get("LD_PRELOAD", ""), reason="its frames are larger")
def test_the_least_stack_that_the_manual_states_is_enough():
    run("""
        import threading
        from concurrent.futures import ThreadPoolExecutor
        import numpy as np, primitives

        primitives.set_num_threads(2)
        threading.stack_size(128 << 10)
        for of, to in ("u8", "u8"), ("f64", "f32"), ("f32", "u8"):
            x = np.asarray(primitives.reorder(np.eye(512, 4096), "ab", dtype=of))
            with ThreadPoolExecutor(1) as thread:
                turned = thread.submit(primitives.reorder, x, "ba", dtype=to).result()
            assert (np.asarray(turned) == x).all()
    """)


def test_a_constructor_cannot_describe_an_operation_anew():
    first, other = MemoryDesc((4, 4), "f32"), MemoryDesc((8,), "u8")
    reorder, concat = ReorderDesc(first, first), ConcatDesc([first], 0)
    for op, arguments in (reorder, (other, other)), (concat, ([other], 0)):
        with pytest.raises(ValueError, match="described already"):
            op.__init__(*arguments)
        assert op.srcs == (first,)
