"""Concatenate and convert Dask arrays. One assemble builds each chunk of the result."""

from __future__ import annotations

import bisect
import itertools
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, SupportsIndex, TypeAlias

import dask.array as da
import numpy as np
from dask.array.core import normalize_chunks
from dask.array.utils import meta_from_array
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef

from memory import DataType, MemoryDesc, Quantization
from memory.common.checks import Array, Ints, listed, read_axis
from memory.dtypes import DataTypeLike
from primitives import AssembleDesc, ConcatDesc
from primitives.oneshot.tensors import describable
from primitives.problem.arithmetic import QuantLike

__all__ = ["concatenate", "convert"]

Chunks: TypeAlias = tuple[Ints, ...]


def concatenate(
    arrays: Iterable[Any],
    axis: SupportsIndex = 0,
    *,
    chunks: Any = None,
    dtype: DataTypeLike | None = None,
    src_quant: QuantLike = None,
    dst_quant: Quantization | None = None,
) -> da.Array:
    """Join `arrays` along `axis`, into `chunks` in any form that `rechunk` takes.

    By default the result is cut like its sources along the axis, and like the first elsewhere.
    Types promote as in NumPy, and values convert by the library's arithmetic.
    """
    sources = [_source(i, x) for i, x in enumerate(listed(arrays))]
    if dtype is None and sources:
        dtype = np.result_type(*[x.dtype for x in sources])
    if dtype is not None:
        sources = [_promoted(x, DataType(dtype).numpy) for x in sources]
    # The concat of the whole arrays never runs, but it refuses now what would fail in a worker.
    wholes = [MemoryDesc(x.shape, x.dtype.newbyteorder("=")) for x in sources]
    op = ConcatDesc(wholes, axis, dtype=dtype, src_quant=src_quant, dst_quant=dst_quant)
    chunks = _read_chunks(chunks, op, sources)

    quants = op.src_quant + op.dst_quant
    distinct = {id(quant): quant for quant in quants}
    tokens = {key: quant and tokenize(quant._held, quant.axis) for key, quant in distinct.items()}
    token = tokenize(sources, op.axis, chunks, op.dtype.name, [tokens[id(q)] for q in quants])
    name = f"assemble-{token}"
    layer = {task.key: task for task in _tasks(name, op, sources, chunks)}
    graph = HighLevelGraph.from_collections(name, layer, dependencies=sources)
    return da.Array(graph, name, chunks, meta=np.empty((0,) * len(chunks), op.dtype.numpy))


def convert(
    x: Any,
    dtype: DataTypeLike | None = None,
    *,
    chunks: Any = None,
    src_quant: Quantization | None = None,
    dst_quant: Quantization | None = None,
) -> da.Array:
    """`x` in another type, quantization or chunks, or all three in one pass."""
    return concatenate([x], chunks=chunks, dtype=dtype, src_quant=[src_quant], dst_quant=dst_quant)


def _source(i: int, given: Any) -> da.Array:
    x = da.asanyarray(given)
    if (kind := type(meta_from_array(x))) is not np.ndarray:
        raise TypeError(f"source {i} has chunks of type {kind.__name__}, not plain NumPy arrays")
    if np.isnan(x.shape).any():
        raise ValueError(f"source {i} has chunks of unknown size: call compute_chunk_sizes() first")
    return x


def _promoted(x: da.Array, dtype: np.dtype[Any]) -> da.Array:
    """The library only moves bool and complex, so their promotions are NumPy's to do."""
    beyond_reals = x.dtype.kind in "bc" or dtype.kind in "bc"
    return x.astype(dtype) if beyond_reals and np.can_cast(x.dtype, dtype) else x


def _read_chunks(given: Any, op: ConcatDesc, sources: Sequence[da.Array]) -> Chunks:
    kept = list(sources[0].chunks)
    kept[op.axis] = tuple([n for x in sources for n in x.chunks[op.axis] if n]) or (0,)
    if given is None:
        return tuple(kept)
    if isinstance(given, dict):
        by_dim = {read_axis(dim, len(kept)): sizes for dim, sizes in given.items()}
        given = [by_dim.get(dim) for dim in range(len(kept))]
    if isinstance(given, list | tuple) and len(given) == len(kept):
        given = tuple([old if new is None else new for new, old in zip(given, kept, strict=True)])
    chunks: Chunks = normalize_chunks(
        given, op.dims, dtype=op.dtype.numpy, previous_chunks=tuple(kept)
    )
    return chunks


class _Stretch(NamedTuple):
    """What a chunk of a source and a chunk of the result share along one dim."""

    #: The place of the source's chunk among its array's.
    chunk: int
    in_chunk: slice
    in_source: slice
    #: Where it starts in the result's chunk.
    offset: int


def _tasks(
    name: str, op: ConcatDesc, sources: Sequence[da.Array], chunks: Chunks
) -> Iterator[Task]:
    """An assemble for each chunk, and a cut for each chunk of which it needs only a part."""
    src_edges = [[_edges(sizes) for sizes in x.chunks] for x in sources]
    dst_edges, axis_edges = [_edges(sizes) for sizes in chunks], [*op.offsets, op.dims[op.axis]]
    for place in np.ndindex(*map(len, chunks)):
        box = [slice(edges[k], edges[k + 1]) for edges, k in zip(dst_edges, place, strict=True)]
        pieces: list[TaskRef] = []
        offsets, quants = [], []
        for along in _stretches(axis_edges, box[op.axis]):
            source, quant = sources[along.chunk], op.src_quant[along.chunk]
            wanted = [*box[: op.axis], along.in_chunk, *box[op.axis + 1 :]]
            for shared in itertools.product(*map(_stretches, src_edges[along.chunk], wanted)):
                index, in_chunk, in_source, offset = zip(*shared, strict=True)
                key = source.name, *index
                if _dims(in_chunk) != tuple(
                    [sizes[k] for sizes, k in zip(source.chunks, index, strict=True)]
                ):
                    # A task of its own runs where the chunk lies, so that only the part travels.
                    whole, key = TaskRef(key), (f"cut-{name}", *place, len(pieces))
                    yield Task(key, operator.getitem, whole, in_chunk)
                pieces.append(TaskRef(key))
                offsets.append([n + along.offset * (d == op.axis) for d, n in enumerate(offset)])
                quants.append(_restricted(quant, in_source))
        dst = MemoryDesc(_dims(box), op.dtype)
        dst_quant = _restricted(op.dst_quant[0], box)
        yield Task((name, *place), _assemble, dst, offsets, quants, dst_quant, *pieces)


def _edges(sizes: Ints) -> list[int]:
    return list(itertools.accumulate(sizes, initial=0))


def _dims(box: Iterable[slice]) -> Ints:
    return tuple([side.stop - side.start for side in box])


def _stretches(edges: Sequence[int], wanted: slice) -> Iterator[_Stretch]:
    """The parts of the range `wanted` that lie in each of the chunks between `edges`."""
    first = bisect.bisect_right(edges, wanted.start) - 1
    end = bisect.bisect_left(edges, wanted.stop)
    for k in range(first, end):
        start, stop = max(edges[k], wanted.start), min(edges[k + 1], wanted.stop)
        if start < stop:
            in_chunk = slice(start - edges[k], stop - edges[k])
            yield _Stretch(k, in_chunk, slice(start, stop), start - wanted.start)


def _restricted(quant: Quantization | None, box: Sequence[slice]) -> Quantization | None:
    """The quantization of a box in a tensor."""
    if quant is None or quant.axis is None or 0 in _dims(box):
        return quant
    side = box[quant.axis]
    if all(isinstance(v, float) or len(v) == side.stop - side.start for v in quant._held):
        return quant
    scale, zero = (v if isinstance(v, float) else v[side] for v in quant._held)
    return Quantization(scale, zero, quant.axis)


def _assemble(
    dst: MemoryDesc,
    offsets: list[list[int]],
    src_quant: list[Quantization | None],
    dst_quant: Quantization | None,
    *pieces: Array,
) -> Array:
    """Plans in the worker, which alone knows its processor and the pieces' strides."""
    chunk = np.empty(dst.dims, dst.dtype.numpy)
    if pieces:
        pieces = tuple(map(describable, pieces))
        srcs = [MemoryDesc.from_array(piece) for piece in pieces]
        op = AssembleDesc(srcs, offsets, dst, src_quant=src_quant, dst_quant=dst_quant)
        op.init().build().execute(pieces, chunk)
    return chunk
