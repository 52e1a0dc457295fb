"""A layout in plain characters."""

from __future__ import annotations

from memory.drawing.grid import Cell, Grid


def as_text(grid: Grid) -> str:
    """A line for each row of the grid, with brackets around each block."""
    title, shifts, rows, width, _, tile = grid
    margin = max([len(str(row.start)) for row in rows if row] + [len("...")])

    def field(cell: Cell | None) -> str:
        if cell is None:
            return f" {'...':>{width}} "
        opens, closes = (tile > 1 and cell.within == at for at in (0, tile - 1))
        return f"{' ['[opens]}{cell.label:>{width}}{' ]'[closes]}"

    lines = [title, " " * (margin + 1) + "".join([f" {shift:>{width}} " for shift in shifts])]
    for row in rows:
        if row is None:
            lines.append(f"{'...':>{margin}}")
        else:
            gap = f" gap of {row.gap}" if row.gap else ""
            lines.append(f"{row.start:>{margin}} {''.join(map(field, row.cells))}{gap}")
    return "\n".join([line.rstrip() for line in lines]).rstrip()
