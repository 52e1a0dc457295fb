"""Tiles for an indexed loop. Their rows are the indices, and each row is a part of one slice."""

from __future__ import annotations

from collections.abc import Iterator

from primitives.engines.cpu.native import MAX_LISTED
from primitives.engines.cpu.schedule.groups import Groups, LoopGroup
from primitives.engines.cpu.schedule.nests import TiledNest, power_of_two
from primitives.engines.cpu.schedule.passes import Pass, convert
from primitives.engines.cpu.schedule.processor import LINE
from primitives.engines.cpu.schedule.tiling import STRETCH
from primitives.plan import Loop
from primitives.plan.formulas import cut
from primitives.plan.indexing import Indexing
from primitives.plan.loops import coarsened, count, resized, shifted

#: The step that makes a loop group's rows the indices.
_BY_INDICES = Pass("", "indexed", ())


def add_indexed(groups: Groups, indexing: Indexing, nests: list[TiledNest]) -> None:
    (n, stride, dtype, size, skips, walks), processor = indexing, groups.processor
    groups.builder.indices(n, stride, dtype.itemsize, size, skips, walks)
    nbytes = sum([count(nest.shared) * nest.row_bytes for nest in nests])
    is_large = 2 * n * nbytes > processor.figures.streaming
    for nest in [x for whole in nests for x in _tiled(whole, n, processor.l1 * 2)]:
        streams = is_large and not nest.conversion and nest.run.size >= 4 * STRETCH
        if nest.conversion:
            move = convert(nest, processor.vector)._replace(kernel="indexed convert")
        else:
            move = Pass("indexed copy", "copy", (nest.as_run(), nest.loops, 0, 1, streams))
        groups.add(LoopGroup(nest.counts, nest.row_bytes, nest.tile, streams, [_BY_INDICES, move]))


def _tiled(nest: TiledNest, indices: int, nbytes: int) -> Iterator[TiledNest]:
    """Tiles of about `nbytes`. Short runs take many indices at once, so that those share lines."""
    width = nest.row_bytes
    rows = min(power_of_two(max(nbytes // width, 1)), MAX_LISTED)
    room = nbytes // (min(int(indices), rows) if width < LINE else 1)
    return _filled(nest._replace(tile=rows), Loop(indices, 0, 0), room, nbytes)


def _filled(nest: TiledNest, rows: Loop, room: int, nbytes: int) -> Iterator[TiledNest]:
    """Takes the innermost loops into a row while they fit `room`, and the next one in part."""
    if nest.row_bytes > 2 * room and not nest.inner:  # Threads share a long run.
        loop, rest, step = nest.run, nest.shared, power_of_two(room // max(nest.run[1:3]))
    elif nest.shared and (step := power_of_two(room // nest.row_bytes)) > 1:
        loop, rest = nest.shared[-1], nest.shared[:-1]
        if loop.size < 2 * step:
            yield from _filled(
                nest._replace(shared=rest, inner=(loop, *nest.inner)), rows, room, nbytes
            )
            return
    else:
        yield _finished(nest, rows, nbytes)
        return
    whole, last = cut(loop.size, step)
    for first, size, shared in (
        (0, step, (*rest, resized(coarsened(loop, step), whole // step))),
        (whole, last, rest),
    ):
        part = shifted(nest, loop, first)._replace(shared=shared)
        if loop is nest.run:
            part = part._replace(run=resized(loop, size))
        else:
            part = part._replace(inner=(resized(loop, size), *nest.inner))
        yield from [_finished(part, rows, nbytes)] if size else ()


def _finished(nest: TiledNest, rows: Loop, nbytes: int) -> TiledNest:
    tile = min(nest.tile, power_of_two(2 * nbytes // nest.row_bytes))
    return nest._replace(shared=(*nest.shared, rows), tile=tile)
