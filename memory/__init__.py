"""Where a tensor's elements lie, and the bytes that hold them."""

import sys as _sys

from memory.desc import MemoryDesc
from memory.dtypes import DataType
from memory.memory import Memory
from memory.quantization import Quantization
from memory.scratchpad import Scratchpad

__all__ = ["DataType", "Memory", "MemoryDesc", "Quantization", "Scratchpad"]

# Pickles of version 0.1 name this module.
_sys.modules["memory.dlpack"] = _sys.modules["memory.interop.dlpack"]
