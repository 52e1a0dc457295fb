"""oneDNN through its C API. One foreign call is timed: the primitive's execution."""

import ctypes
from contextlib import ExitStack
from ctypes import byref, c_char_p, c_int, c_int64, c_size_t, c_void_p
from functools import partial

import numpy as np

from benchmarks.contenders import onednn_directory
from benchmarks.contenders.base import Contender, UnsupportedError
from benchmarks.contenders.views import offset, strides
from benchmarks.problem import Array, Problem, Tensor
from benchmarks.timing import Timer, timer

# From dnnl_types.h and dnnl_common_types.h.
_CPU = _IN_ORDER = 1
_Dims = c_int64 * 12
_ARG_SRC, _ARG_DST, _ARG_MULTIPLE_SRC, _ARG_SCALES = 1, 17, 1024, 4096
_DATA_TYPES = {"f16": 1, "bf16": 2, "f32": 3, "s32": 4, "s8": 5, "u8": 6, "f64": 7, "f8_e4m3": 10}


class _Argument(ctypes.Structure):
    _fields_ = (("slot", c_int), ("memory", c_void_p))


class OneDnn(Contender):
    def __init__(self, threads: int | None) -> None:
        path = next(onednn_directory().glob("libdnnl.*"), None)
        if path is None:
            raise UnsupportedError("install conda-forge's onednn in .venv/onednn or $ONEDNN_PREFIX")
        # PyDLL keeps the GIL, which makes the call as cheap as ctypes can.
        self._dnnl = dnnl = ctypes.PyDLL(str(path))
        dnnl.dnnl_version.restype = ctypes.POINTER(c_int * 3)
        dnnl.dnnl_status2str.restype = dnnl.dnnl_fmt_tag2str.restype = c_char_p
        if threads:
            dnnl.omp_set_num_threads(threads)
        release = ".".join(map(str, dnnl.dnnl_version().contents))
        self.version = f"oneDNN {release}, {dnnl.omp_get_max_threads()} threads"

        self._tags: dict[str, int] = {}
        while "format_tag_last" not in self._tags:
            self._tags[dnnl.dnnl_fmt_tag2str(len(self._tags)).decode()] = len(self._tags)

        self._objects = ExitStack()
        self._engine = self._create("engine", "create", _CPU, c_size_t(0))
        self._stream = self._create("stream", "create", self._engine, _IN_ORDER)
        self._objects.pop_all()  # these two last as long as the process
        self._scales: list[Array] = []

    def ways(self, problem: Problem, srcs: list[Array], dsts: list[Array]) -> dict[str, Timer]:
        if problem.op == "split":
            raise UnsupportedError("oneDNN has no split")
        self._objects.close()  # the last problem's
        self._scales.clear()

        (dst,) = problem.dsts
        attributes = self._create("primitive_attr", "create")
        arguments = [self._argument(_ARG_DST, dst, dsts[0])]
        first_slot = _ARG_MULTIPLE_SRC if problem.op == "concat" else _ARG_SRC
        for slot, (src, buffer) in enumerate(zip(problem.srcs, srcs, strict=True), first_slot):
            arguments.append(self._argument(slot, src, buffer))
            if src.scale != 1:
                arguments.append(self._scale_argument(slot, src, attributes))

        primitive = self._create("primitive", "create", self._primitive_desc(problem, attributes))
        table = (_Argument * len(arguments))(*arguments)
        call = (primitive, self._stream, len(table), table)
        # On the CPU execution is synchronous, so there is no stream to wait for.
        return {problem.op: timer(partial(self._dnnl.dnnl_primitive_execute, *call))}

    def _primitive_desc(self, problem: Problem, attributes: c_void_p) -> c_void_p:
        srcs, dst = list(map(self._describe, problem.srcs)), self._describe(problem.dsts[0])
        engine, pd = self._engine, c_void_p()
        operands: tuple[object, ...]
        if problem.op == "concat":
            operands = (engine, dst, len(srcs), problem.axis, (c_void_p * len(srcs))(*srcs))
        else:
            operands = (srcs[0], engine, dst, engine)
        self._call(f"{problem.op}_primitive_desc_create", byref(pd), *operands, attributes)
        self._objects.callback(self._dnnl.dnnl_primitive_desc_destroy, pd)
        return pd

    def _scale_argument(self, slot: int, src: Tensor, attributes: c_void_p) -> _Argument:
        values = np.array(src.scale, np.float32, ndmin=1)
        self._scales.append(values)
        mask = 1 << src.scale_axis if isinstance(src.scale, tuple) else 0
        self._call("primitive_attr_set_scales_mask", attributes, slot, mask)
        return self._argument(_ARG_SCALES | slot, Tensor(values.shape, "f32", "a"), values)

    def _argument(self, slot: int, tensor: Tensor, buffer: Array) -> _Argument:
        start = offset(tensor, [0] * len(tensor.dims)) * tensor.numpy.itemsize
        desc, address = self._describe(tensor), c_void_p(buffer.ctypes.data + start)
        return _Argument(slot, self._create("memory", "create", desc, self._engine, address))

    def _describe(self, tensor: Tensor) -> c_void_p:
        if tensor.dtype not in _DATA_TYPES or (tensor.blocks and tensor.tag not in self._tags):
            raise UnsupportedError(f"oneDNN has no {tensor.dtype} in {tensor.tag}")
        steps = {window.step for window in tensor.windows}
        if min(steps) < 0:
            raise UnsupportedError("oneDNN has no negative strides")
        create = partial(self._create, "memory_desc")
        rank, dims, kind = len(tensor.dims), _Dims(*tensor.dims), _DATA_TYPES[tensor.dtype]
        if not tensor.blocks:
            return create("create_with_strides", rank, dims, kind, _Dims(*strides(tensor)))
        if not tensor.view:
            return create("create_with_tag", rank, dims, kind, self._tags[tensor.tag])
        if steps != {1}:
            raise UnsupportedError("oneDNN's only view of a blocked layout is a crop")
        # The argument's address holds the offset.
        return create("create_submemory", self._describe(tensor.parent), dims, _Dims())

    def _create(self, kind: str, constructor: str, *arguments: object) -> c_void_p:
        handle = c_void_p()
        self._call(f"{kind}_{constructor}", byref(handle), *arguments)
        self._objects.callback(self._dnnl[f"dnnl_{kind}_destroy"], handle)
        return handle

    def _call(self, function: str, *arguments: object) -> None:
        if status := self._dnnl[f"dnnl_{function}"](*arguments):
            raise UnsupportedError(f"{function}: {self._dnnl.dnnl_status2str(status).decode()}")
