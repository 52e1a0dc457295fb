"""A layout in plain characters."""

from __future__ import annotations

from typing import TYPE_CHECKING

from memory.drawing.grid import Cell, grid

if TYPE_CHECKING:
    from memory.desc import MemoryDesc


def as_text(desc: MemoryDesc) -> str:
    """A line for each row of the grid, with brackets around each block."""
    title, shifts, rows, width = grid(desc)
    margin = max([len(str(row.start)) for row in rows if row] + [len("...")])

    def field(cell: Cell | None) -> str:
        if cell is None:
            return f" {'...':>{width}} "
        opens, closes = (desc.tile > 1 and cell.within == at for at in (0, desc.tile - 1))
        return f"{' ['[opens]}{cell.label:>{width}}{' ]'[closes]}"

    lines = [title, " " * (margin + 1) + "".join([f" {shift:>{width}} " for shift in shifts])]
    for row in rows:
        if row is None:
            lines.append(f"{'...':>{margin}}")
        else:
            gap = f" gap of {row.gap}" if row.gap else ""
            lines.append(f"{row.start:>{margin}} {''.join(map(field, row.cells))}{gap}")
    return "\n".join([line.rstrip() for line in lines]).rstrip()
