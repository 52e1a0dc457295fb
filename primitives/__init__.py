"""Concat, split and reorder tensors of any layout and type, at the speed of a plain copy."""

# The host's engines are imported now, because a fork during a later import would inherit its lock.
from memory import Quantization
from primitives import plan
from primitives.bound import Bound
from primitives.caching import cache
from primitives.engine import Call, Engine, Kernel, get_engine
from primitives.engines import reference as _reference  # noqa: F401
from primitives.engines.cpu import engine as _cpu  # noqa: F401
from primitives.engines.cpu.parallel_for import ParallelFor, set_parallel_for
from primitives.engines.cpu.threads import get_num_threads, set_num_threads
from primitives.errors import EngineUnavailable, Unimplemented
from primitives.oneshot.joins import concatenate, stack
from primitives.oneshot.ragged import stack_padded
from primitives.oneshot.relayout import reorder
from primitives.operation import OpDesc, register_implementation
from primitives.ops.assemble import AssembleDesc
from primitives.ops.concat import ConcatDesc
from primitives.ops.general import General
from primitives.ops.reorder import ReorderDesc
from primitives.ops.split import SplitDesc
from primitives.placements import Placement
from primitives.primitive import Primitive
from primitives.primitive_desc import PrimitiveDesc
from primitives.stream import Stream

__all__ = [
    "AssembleDesc",
    "Bound",
    "Call",
    "ConcatDesc",
    "Engine",
    "EngineUnavailable",
    "General",
    "Kernel",
    "OpDesc",
    "ParallelFor",
    "Placement",
    "Primitive",
    "PrimitiveDesc",
    "Quantization",
    "ReorderDesc",
    "SplitDesc",
    "Stream",
    "Unimplemented",
    "cache",
    "concatenate",
    "get_engine",
    "get_num_threads",
    "plan",
    "register_implementation",
    "reorder",
    "set_num_threads",
    "set_parallel_for",
    "stack",
    "stack_padded",
]
