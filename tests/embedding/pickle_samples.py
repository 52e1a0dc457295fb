"""One of everything public that pickles, and the store of them as version 0.1 pickled them.

The store maps each sample's name to its pickle, and is never rewritten. For a later release,
`python -m tests.embedding.pickle_samples FILE` writes another.
"""

import importlib
import pickle
import sys
from pathlib import Path

import numpy as np

from memory import DataType, Memory, MemoryDesc, Quantization, Scratchpad
from primitives import (
    AssembleDesc,
    Call,
    ConcatDesc,
    EngineUnavailable,
    General,
    Kernel,
    OpDesc,
    Placement,
    ReorderDesc,
    SplitDesc,
    Stream,
    Unimplemented,
    cache,
    get_engine,
)
from primitives.plan import Action, Loop, Nest, Plan, Run, RunTable, Scales
from tests.test_api import RELEASED, module_of, signatures

STORE = Path(__file__).with_name("samples-0.1.pickle")
#: The released names that a module exports.
EXPORTED = [name for name in signatures(RELEASED) if name.rpartition(".")[0] == module_of(name)]


class CropDesc(OpDesc):
    """A plug-in's operation."""

    implementations = (General,)

    def __init__(self, src, start, dst, *, src_quant=None):
        self.describe([src], [dst], src_quant=src_quant, start=start)

    def placements(self):
        yield Placement(0, 0, self.dst.dims, self.start, (0,) * self.dst.ndim)


class ReversingKernel(Kernel):
    """A plug-in's kernel."""

    def __init__(self, plan):
        self.plan = plan

    def run(self, call):
        call.dsts[0].buffer[:] = call.srcs[0].buffer[::-1]


class EagerStream(Stream):
    """A plug-in's stream. The library's own hold threads or devices, and do not pickle."""

    def __init__(self, device):
        self.device = device

    def submit(self, work):
        work()

    def wait(self):
        pass


class Loader(pickle.Unpickler):
    """The classes above were in `__main__` when they were stored."""

    def find_class(self, module, name):
        return super().find_class(__name__ if module == "__main__" else module, name)


def stored():
    return pickle.loads(STORE.read_bytes())


def resolve(name):
    module, _, attribute = name.rpartition(".")
    return getattr(importlib.import_module(module), attribute)


def counting(desc):
    return Memory(desc, np.arange(desc.nbytes, dtype=np.uint8) % 61)


def raised(function):
    try:
        function()
    except Exception as error:
        return error
    raise AssertionError("it has raised nothing")


def operations():
    rows, columns = MemoryDesc((2, 3), "u8"), MemoryDesc((2, 3), "s8", "ba")
    blocked, wide = MemoryDesc((2, 3), "bf16", "aB4b", offset=2), MemoryDesc((2, 6), "f32", "ba")
    scales, halves = Quantization([1, 2, 4], [0, 1, 2], axis=1), Quantization(0.5, 3)
    return {
        "simple concat": ConcatDesc([rows, rows], 1),
        "concat to a type": ConcatDesc([rows, blocked], -1, dtype="f32", src_quant=[scales, None]),
        "concat to a layout": ConcatDesc([rows, columns], 1, wide, dst_quant=halves),
        "simple split": SplitDesc(rows, 1, [1, 2]),
        "split to layouts": SplitDesc(wide, 1, [blocked, columns], dst_quant=[None, halves]),
        "reorder": ReorderDesc(columns, blocked, src_quant=scales, dst_quant=halves),
        "assemble": AssembleDesc([rows], [(0, 1)], wide, src_quant=scales),
        "assemble with a fill": AssembleDesc([rows], [(1, 1)], MemoryDesc((4, 4), "s16"), fill=-7),
        "plug-in's crop": CropDesc(wide, (0, 2), rows, src_quant=halves),
    }


def plans():
    src, dst = MemoryDesc((2, 3), "u8"), MemoryDesc((2, 4), "u8")
    table = RunTable((2,), (Run(0, 0, 0, 1, 3, (3,), (4,)),))
    fill = Nest(Action.FILL, None, 0, 0, 0, (Loop(2, 0, 4),), value=b"\x07")
    return {
        "plan by hand": Plan((src,), (dst,), (table, fill), scratchpad()),
        "plan of a simple concat": operations()["simple concat"].init().plan,
        "plan of a reorder": ReorderDesc(src, MemoryDesc((2, 3), "f16", "aB4b")).init().plan,
    }


def scratchpad():
    made = Scratchpad()
    made.book("table", 24, 8)
    made.book("tile", 100)
    return made


def instances():
    """The stored ones are compared with these, which therefore stay as they are."""
    small, blocked = MemoryDesc((2, 3), "u8"), MemoryDesc((2, 5), "f16", "aB4b", offset=3)
    sealed = scratchpad()
    Scratchpad().book("nested", sealed)
    loop, run = Loop(2, 3, 4, 1, 2), Run(0, 1, 2, 3, 4, (5,), (6,))
    concat = operations()["concat to a layout"]
    srcs, dst = [counting(src) for src in concat.srcs], Memory(concat.dst)
    made = {
        "plain descriptor": small,
        "blocked descriptor": blocked,
        "strided descriptor": MemoryDesc((2, 3, 4), "c64", (0, -5, 1), offset=10),
        "empty descriptor": MemoryDesc((0, 3), "bool"),
        "window": MemoryDesc((4, 16), "s32", "aB8b").submemory((2, 8), (1, 8)),
        "blocked memory": counting(blocked),
        "memory of an array": Memory.from_array(np.arange(12.0).reshape(3, 4)[::-1, 1:]),
        "quantization": Quantization(0.5, 3),
        "quantization along an axis": Quantization([1, 2, 4], 7, axis=1),
        "scratchpad": scratchpad(),
        "sealed scratchpad": sealed,
        "booking": sealed["tile"],
        "cache info": cache.info()._replace(hits=1, misses=2, size=3, capacity=4),
        "placement": Placement(0, 1, (2, 3), (4, 5), (6, 7)),
        "call": Call(srcs, [dst], counting(small), np.eye(2), EagerStream("cpu")),
        "scales": Scales(3, 1),
        "loop": loop,
        "nest": Nest(Action.QUANTIZE, 0, 1, 2, 3, (loop,), 4, 5, b"\x06"),
        "run": run,
        "run table": RunTable((2,), (run,), ("iptrs",)),
        "refusal": Unimplemented("it is blocked"),
        "missing engine": EngineUnavailable("there is no driver"),
        "error of DLPack": raised(counting(blocked).__dlpack__),
        "plug-in's kernel": ReversingKernel(Plan((small,), (small,), ())),
        "plug-in's stream": EagerStream("cpu"),
        # The CPU engine's are native, and do not pickle.
        "reference kernel": get_engine("reference").compile(plans()["plan by hand"]),
        "reference binding": concat.init("reference").build().bind(srcs, dst),
        **plans(),
    }
    for members, names in (
        (DataType, "f64 f32 f16 bf16 f8_e4m3 f8_e5m2 s64 s32 s16 s8 u64 u32 u16 u8 bool c64 c128"),
        (Action, "COPY CAST QUANTIZE FILL"),
    ):
        made |= {f"{members.__name__} {name}": members[name] for name in names.split()}
    for engine in "cpu", "reference":
        made[f"{engine} engine"] = get_engine(engine)
        made[f"class of the {engine} engine"] = type(get_engine(engine))
    for name, op in operations().items():
        made[name] = op
        for engine in "cpu", "reference":
            made[f"descriptor of {name} on {engine}"] = op.init(engine)
            made[f"primitive of {name} on {engine}"] = op.init(engine).build()
    for name in "simple concat", "simple split", "assemble":
        made[f"implementation of {name}"] = type(made[name].init())
    return made


def try_to_pickle(value):
    try:
        return pickle.dumps(value, protocol=4)
    except (AttributeError, TypeError, pickle.PicklingError):
        return None


if __name__ == "__main__":
    pickles = {name: pickle.dumps(value, protocol=4) for name, value in instances().items()}
    for name in EXPORTED:
        if pickled := try_to_pickle(resolve(name)):
            pickles[name] = pickled
    with open(sys.argv[1], "xb") as file:
        pickle.dump(pickles, file, protocol=4)
