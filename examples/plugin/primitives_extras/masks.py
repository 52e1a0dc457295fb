"""An implementation of an existing operation, which brings a kernel of its own."""

import numpy as np

from memory import DataType
from primitives import Kernel, PrimitiveDesc, Unimplemented


class MaskConcat(PrimitiveDesc):
    """Joins boolean masks with NumPy, and leaves all else to the built-in implementations."""

    name = "masks"

    def init(self):
        if self.engine.device != "cpu":
            raise Unimplemented(f"NumPy cannot reach {self.engine.device}")
        if self.dst.dtype is not DataType.bool:
            raise Unimplemented(f"the destination is {self.dst.dtype}, not bool")
        if not all(desc.is_plain for desc in (*self.srcs, self.dst)):
            raise Unimplemented("a tensor is blocked")

    def create_kernel(self):
        return MaskKernel(self.op.axis)


class MaskKernel(Kernel):
    def __init__(self, axis):
        self.axis = axis

    def run(self, call):
        # As bytes, because a concat copies bits, and NumPy may turn a true byte into 1.
        *srcs, dst = (np.asarray(x).view(np.uint8) for x in (*call.srcs, *call.dsts))
        np.concatenate(srcs, self.axis, out=dst)
