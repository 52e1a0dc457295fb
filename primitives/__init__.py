"""Join, re-lay, gather and quantize tensors in one pass, near the speed of a plain copy."""

import sys as _sys

from memory import Memory, MemoryDesc, Quantization
from primitives import plan
from primitives.dispatch.caching import cache
from primitives.dispatch.operation import OpDesc, register_implementation
from primitives.dispatch.primitive_desc import PrimitiveDesc
from primitives.engine import Call, Engine, Kernel, get_engine
from primitives.engine.stream import Stream

# The host's engines are imported now, because a fork during a later import would inherit its lock.
from primitives.engines import reference as _reference  # noqa: F401
from primitives.engines.cpu import engine as _cpu  # noqa: F401
from primitives.engines.cpu.parallel_for import ParallelFor, set_parallel_for
from primitives.engines.cpu.threads import get_num_threads, set_num_threads
from primitives.errors import EngineUnavailable, Unimplemented
from primitives.oneshot.fusing import fuse
from primitives.oneshot.joins import ascontiguousarray, concatenate, stack
from primitives.oneshot.quantized import Quantized
from primitives.oneshot.quantizing import dequantize, quantize
from primitives.oneshot.ragged import stack_padded
from primitives.oneshot.relayout import reorder
from primitives.oneshot.taking import take
from primitives.ops.assemble import AssembleDesc
from primitives.ops.coded import DequantizeDesc, QuantizeDesc
from primitives.ops.concat import ConcatDesc
from primitives.ops.fused import FusedDesc
from primitives.ops.impl.general import General
from primitives.ops.indexed import GatherDesc, ScatterDesc
from primitives.ops.reorder import ReorderDesc
from primitives.ops.split import SplitDesc
from primitives.plan.formats import Format
from primitives.problem.placements import Placement
from primitives.runtime.bound import Bound
from primitives.runtime.primitive import Primitive
from primitives.runtime.sequences import sequence

__version__ = "0.1.0"

__all__ = [
    "AssembleDesc",
    "Bound",
    "Call",
    "ConcatDesc",
    "DequantizeDesc",
    "Engine",
    "EngineUnavailable",
    "Format",
    "FusedDesc",
    "GatherDesc",
    "General",
    "Kernel",
    "Memory",
    "MemoryDesc",
    "OpDesc",
    "ParallelFor",
    "Placement",
    "Primitive",
    "PrimitiveDesc",
    "Quantization",
    "QuantizeDesc",
    "Quantized",
    "ReorderDesc",
    "ScatterDesc",
    "SplitDesc",
    "Stream",
    "Unimplemented",
    "ascontiguousarray",
    "cache",
    "concatenate",
    "dequantize",
    "fuse",
    "get_engine",
    "get_num_threads",
    "plan",
    "quantize",
    "register_implementation",
    "reorder",
    "sequence",
    "set_num_threads",
    "set_parallel_for",
    "stack",
    "stack_padded",
    "take",
]

# A pickle names the module that defined its class, and in version 0.1 these lay elsewhere.
_sys.modules.update(
    (f"primitives.{old}", _sys.modules[f"primitives.{folder}.{old.removeprefix('ops.')}"])
    for folder, names in {
        "dispatch": "caching operation primitive_desc",
        "engine": "stream",
        "ops.impl": "ops.general ops.simple",
        "problem": "placements",
        "runtime": "bound primitive",
    }.items()
    for old in names.split()
)
