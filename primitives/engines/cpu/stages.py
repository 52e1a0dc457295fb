"""The choice of a kernel for each piece of a sweep."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from memory import DataType
from primitives.engines.cpu._tensor_primitives import Builder
from primitives.engines.cpu.pieces import Piece, resized
from primitives.engines.cpu.processor import Processor
from primitives.plan import Loop, Run

_TYPE_CODES = {dtype: code for code, dtype in enumerate(DataType)}
_TRANSPOSABLE = (1, 2, 4, 8, 16)
#: A weave takes a load for each column, so beyond this many a transpose is cheaper.
_FEW_COLUMNS = 4
_MAX_COLUMNS = 256
_MAX_WOVEN_BYTES = 1024


class Stages:
    """Adds the stages of one sweep to a native builder, and keeps the kernels' names."""

    def __init__(self, builder: Builder, processor: Processor, tile: int) -> None:
        self._builder, self._vector, self._tile = builder, processor.vector, tile
        self.kernels: list[str] = []

    def convert(self, piece: Piece) -> None:
        if piece.conversion is None:
            return
        source, target, scales = piece.conversion
        loops, rows_at = _in_order(piece)
        _, _, _, src_steps, dst_steps = zip(*piece.shared, strict=True)
        self._builder.convert(
            piece.as_run(target.itemsize),
            [*loops, piece.run],
            rows_at,
            _TYPE_CODES[source],
            _TYPE_CODES[target],
            scales and (*scales, src_steps, dst_steps),
        )
        self.kernels.append("convert")

    def copy(self, piece: Piece, *, streaming: bool = False) -> None:
        self._builder.copy(piece.as_run(piece.run.size), *_in_order(piece), streaming)
        self.kernels.append("stream" if streaming else "copy")

    def move(self, pieces: Sequence[Piece], *, unroll: int) -> None:
        """Moves bits. Cells of up to `unroll` short runs may be taken apart to be woven."""
        runs: list[Run] = []
        for piece in pieces:
            width = piece.run.size
            if not piece.cell:
                runs.append(piece.as_run(width))
            elif self._transpose(piece):
                pass
            elif width < self._vector and piece.cell_size <= unroll:
                runs += [part.as_run(width) for part in piece.unrolled()]
            else:
                self.copy(piece)
        self.move_runs(runs)

    def move_runs(self, runs: Sequence[Run]) -> None:
        """Moves one run of each of `runs` in every row."""
        if len(runs) > _FEW_COLUMNS:
            runs = self._columns(self._columns(runs, gathers=True), gathers=False)
        for row in side_by_side(runs, gathers=True):
            for short in self._weavable(row):
                if self._builder.weave(short, self._budget(short)):
                    self.kernels.append("weave")
                    continue
                for run in short:
                    self._builder.copy(run, [Loop(1, 0, 0)], 0, False)
                    self.kernels.append("copy")

    def _weavable(self, row: list[Run]) -> Iterator[list[Run]]:
        """Stretches of short runs, and each long run by itself."""
        stretch: list[Run] = []
        nbytes = 0
        for run in row:
            weight = run.nbytes if run.nbytes < self._vector else _MAX_WOVEN_BYTES
            if stretch and nbytes + weight > _MAX_WOVEN_BYTES:
                yield stretch
                stretch, nbytes = [], 0
            stretch.append(run)
            nbytes += weight
        yield stretch

    def _budget(self, runs: Sequence[Run]) -> float:
        """What copying each run would cost a row, in a weave's loads and stores."""
        if runs[0].nbytes >= self._vector:
            return 0
        return sum([2 if run.nbytes & (run.nbytes - 1) else 1 for run in runs])

    def _columns(self, runs: Sequence[Run], *, gathers: bool) -> list[Run]:
        """Transposes what is many columns of one element each, and returns the other runs."""

        def column_width(run: Run) -> int:
            dense = (run.src_strides if gathers else run.dst_strides)[-1] == run.nbytes
            return run.nbytes if dense and run.nbytes in _TRANSPOSABLE else 0

        rest = []
        for row in side_by_side(runs, gathers=gathers):
            for width, alike in itertools.groupby(row, column_width):
                columns = list(alike)
                if not _fills_vectors(len(columns), width):
                    rest += columns
                    continue
                starts = range(0, max(len(columns) - _MAX_COLUMNS + 1, 1), _MAX_COLUMNS)
                for first, end in itertools.pairwise([*starts, len(columns)]):
                    self._builder.columns(columns[first:end], gathers)
                    self.kernels.append("transpose")
        return rest

    def _transpose(self, piece: Piece) -> bool:
        """Transposes a piece if each side has contiguous loops of its own, and long enough."""
        width = piece.run.size
        if width not in _TRANSPOSABLE:
            return False
        rows = resized(piece.shared[-1], self._tile)
        free = [rows, *piece.cell]
        chains: dict[str, list[Loop]] = {"src": [], "dst": []}
        counts, growing = {"src": 1, "dst": 1}, ["dst", "src"]
        while growing:
            # A loop that would continue both sides goes to the shorter one.
            side = min(growing, key=counts.__getitem__)
            loop = next((x for x in free if getattr(x, side) == counts[side] * width), None)
            if loop:
                free.remove(loop)
                chains[side].insert(0, loop)
                counts[side] *= loop.size
            if loop is None or loop is rows:
                growing.remove(side)
        if not _fills_vectors(min(counts.values()), width):
            return False
        loops = [*sorted(free, key=lambda loop: -loop.dst), *chains["src"], *chains["dst"]]
        run, along, across = piece.as_run(width), len(chains["src"]), len(chains["dst"])
        self._builder.transpose(run, loops, loops.index(rows), along, across)
        self.kernels.append("transpose")
        return True


def _fills_vectors(count: int, width: int) -> bool:
    return count > _FEW_COLUMNS and count * width >= 16


def _in_order(piece: Piece) -> tuple[list[Loop], int]:
    """A tile's loops in the destination's order, and where its rows are among them."""
    rows = piece.shared[-1]
    loops = sorted([rows, *piece.cell], key=lambda loop: -loop.dst)
    return loops, loops.index(rows)


def side_by_side(runs: Sequence[Run], *, gathers: bool) -> Iterator[list[Run]]:
    """The runs by rows that they form in a destination, or if they scatter, in a source."""
    row: list[Run] = []
    end = None
    places = [
        ((run.dst, run.dst_strides), run.dst_offset, run)
        if gathers
        else ((run.src, run.src_strides), run.src_offset, run)
        for run in runs
    ]
    for walk, offset, run in sorted(places):
        if row and end != (walk, offset):
            yield row
            row = []
        row.append(run)
        end = walk, offset + run.nbytes
    if row:
        yield row
