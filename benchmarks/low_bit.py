"""`quantize` and `dequantize` beside a flat copy, `gguf`, torchao, and torchao compiled."""

import contextlib
import importlib
import logging
from collections.abc import Callable, Sequence
from functools import partial
from statistics import geometric_mean
from typing import Any

import ml_dtypes
import numpy as np

from benchmarks.problem import Array
from benchmarks.racing import flat_copies, race, set_up
from benchmarks.report import Table, duration
from benchmarks.timing import timer
from memory import Memory, MemoryDesc
from primitives import Format, Quantized, QuantizeDesc, dequantize, quantize
from primitives.plan.blocks import BLOCKS

Calls = dict[str, Callable[[], object]]

SHAPE = 3072, 2048
FORMATS: dict[str, Format | str] = {
    **{name: name for name in ("q8_0", "mxfp8")},
    "s8 by rows": Format("s8", (-1,)),
    "f8, 128 x 128": Format("f8_e4m3", (128, 128)),
    **{name: name for name in ("q4_0", "mxfp4", "nvfp4")},
    "u4, 128": Format("u4", (128,), zero_point=True),
}
DECODED_ONLY = "q5_1", "q2_k", "q4_k", "q6_k"


def _gguf(name: str, x: Array, q: Quantized) -> tuple[Calls, Calls]:
    gguf = importlib.import_module("gguf")
    kind, data = gguf.GGMLQuantizationType[name.upper()], np.asarray(q.data)
    return (
        {"peer": lambda: gguf.quantize(x.astype(np.float32, copy=False), kind)},
        {"peer": lambda: gguf.dequantize(data, kind).astype(x.dtype, copy=False)},
    )


def _torchao(torch: Any, format: Format, x: Array) -> tuple[Calls, Calls]:
    logging.disable()  # Inductor reports at length what it cannot compile.
    from torchao.prototype.mx_formats import mx_tensor, nvfp4_tensor
    from torchao.quantization import quant_primitives as affine

    wide = torch.from_dlpack(Memory.from_array(x))
    block = [1, *[x.shape[1] if n < 0 else n for n in format.group]][-2:]
    small = torch.float8_e4m3fn if format.dtype.bits == 8 else torch.float4_e2m1fn_x2
    whole = (torch.uint8, 0, 15) if format.zero_point else (torch.int8, -127, 127)

    def encode(x: Any) -> Any:
        if format.name == "nvfp4":
            scale = nvfp4_tensor.per_tensor_amax_to_scale(x.abs().max())
            return *nvfp4_tensor.nvfp4_quantize(x, 16, scale), scale
        if format.name:
            return mx_tensor.to_mx(x, small, 32)
        if format.dtype.name == "f8_e4m3":
            scales = affine._choose_scale_float8(x, block)
            return scales, affine._quantize_affine_float8(x, scales)
        mapping = affine.MappingType["ASYMMETRIC" if format.zero_point else "SYMMETRIC"]
        found = affine.choose_qparams_affine(x, mapping, block, *whole)
        return found, affine.quantize_affine(x, block, *found, *whole)

    def decode(scales: Any, data: Any, *more: Any) -> Any:
        if format.name == "nvfp4":
            return nvfp4_tensor.NVFP4Tensor(data, scales, 16, wide.dtype, *more).dequantize()
        if format.name:
            return mx_tensor.to_dtype(data, scales, small, 32, wide.dtype)
        if format.dtype.name == "f8_e4m3":
            return affine._dequantize_affine_float8(data, scales, wide.dtype)
        return affine.dequantize_affine(data, block, *scales, *whole, output_dtype=wide.dtype)

    def both(function: Any, *arguments: Any) -> Calls:
        calls = {"peer": partial(function, *arguments)}
        with contextlib.suppress(RuntimeError):  # Inductor lacks some of these types on a CPU.
            (compiled := partial(torch.compile(function, dynamic=False), *arguments))()
            calls["compiled"] = compiled
        return calls

    torch.compiler.reset()
    return both(encode, wide), both(decode, *encode(wide))


def _decodable(name: str) -> Quantized:
    """Noise, with scales that are neither NaN nor subnormal."""
    block = BLOCKS[name]
    count = SHAPE[0] * SHAPE[1] // block.codes.size
    data = np.random.default_rng(0).integers(0, 256, (count, block.nbytes), np.uint8)
    data[:, [at + 1 for at in (block.d, block.m) if at is not None]] = 0x2C
    return Quantized(name, SHAPE, data)


def _token(seconds: float, rounds: int, markdown: bool) -> None:
    x, format = np.random.default_rng(0).random((8, 128), np.float32), Format("s8", (-1,))
    primitive, q = (
        QuantizeDesc(MemoryDesc.from_array(x), format).init().build(),
        quantize(x, format),
    )

    def by_numpy() -> object:
        scales = abs(x).max(1, keepdims=True) / 127
        return scales, np.rint(x / scales).astype(np.int8)

    calls = {
        "execute": partial(primitive.execute, x, primitive.execute(x)),
        "quantize, out=": partial(quantize, x, format, out=q),
        "quantize": partial(quantize, x, format),
        "dequantize, out=": partial(dequantize, q, out=x.copy()),
        "numpy": by_numpy,
    }
    table = Table([-22, 8], markdown)
    table.header("one token of 8 x 128", "time")
    for name, time in race({k: timer(call) for k, call in calls.items()}, seconds, rounds).items():
        table.row(name, duration(time))


def run(
    contenders: Sequence[str], threads: int | None, seconds: float, rounds: int, markdown: bool
) -> bool:
    """Print the tables, and return whether what we decoded was near what we encoded.

    The flat copy is raced by calls with `out=`. The peers allocate, and so does "new". "In wide"
    is our time in flat copies of the wide tensor.
    """
    torch, right = set_up(contenders, threads), True
    weights = np.random.default_rng(0).standard_normal(SHAPE, np.float32).astype(ml_dtypes.bfloat16)
    table, gains = Table([-26, *[8] * 6, 11], markdown), {"peer": [], "compiled": []}
    table.header("job", "ours", "new", "flat", "to flat", "in wide", "to peer", "to compiled")
    for x, wide in (weights.astype(np.float32), "f32"), (weights, "bf16"):
        out = np.empty_like(x)
        for name in [*FORMATS, *DECODED_ONLY]:
            q = quantize(x, FORMATS[name]) if name in FORMATS else _decodable(name)
            same = name not in FORMATS or abs(dequantize(q) - x).max() < abs(x).max() / 3
            right &= bool(same)
            encoders, decoders = {}, {}
            if name in BLOCKS and "numpy" in contenders:
                encoders, decoders = _gguf(name, x, q)
            elif name not in BLOCKS and torch:
                encoders, decoders = _torchao(torch, q.format, x)
            encode, decode = partial(quantize, x, q.format), partial(dequantize, q, x.dtype)
            jobs = {
                f"{wide} to {name}": encoders | {"ours": partial(encode, out=q), "new": encode},
                f"{name} to {wide}": decoders | {"ours": partial(decode, out=out), "new": decode},
            }
            moved = (x.nbytes + sum(part.desc.nbytes for part in q._tensors)) // 2
            for label, calls in list(jobs.items())[name not in FORMATS :]:
                timers = {name: timer(call) for name, call in calls.items()}
                times = race(timers | flat_copies(moved, threads), seconds, rounds)
                share = times["flat"] / times["ours"]
                ratios = [share, moved / x.nbytes / share]
                for peer, found in gains.items():
                    found += [times[peer] / times["new"]] if peer in times else []
                    ratios.append(found[-1] if peer in times else None)
                cells = ["WRONG" if not same else f"{r:.2f}" if r else "-" for r in ratios]
                table.row(label, *[duration(times[k]) for k in ("ours", "new", "flat")], *cells)
    for label, summary in ("geometric mean", geometric_mean), ("least", min):
        table.row(label, *[""] * 5, *[f"{summary(x):.2f}" if x else "-" for x in gains.values()])
    _token(seconds, rounds, markdown)
    return right
