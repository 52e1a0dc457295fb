"""A layout as a picture."""

from __future__ import annotations

import html

from memory.drawing.grid import Grid

# In pixels, for a monospaced font of 12.
_CHARACTER, _ROW, _BORDER = 7.3, 24, 12
_INK, _FAINT, _PADDING = "#1f2328", "#656d76", "#e4e6e9"
_COLOURS = ("#a8d4f5", "#ffd199", "#b3e6b8", "#f7b8c4", "#d3c2f2", "#f5ec9e", "#a3e4df", "#e5c7ad")


def as_svg(grid: Grid) -> str:
    """A box for each cell of the grid, coloured by channel, and a frame around each block."""
    title, shifts, rows, characters, rank, tile = grid
    coloured = 1 if rank > 2 else 0
    legend = f"a cell shows its index; colour follows dim {coloured}" if rows else "no elements"
    legend += "; frames are blocks" * (tile > 1 and bool(rows))
    gaps = [f"gap of {row.gap}" if row and row.gap else "" for row in rows]
    left = _BORDER + _wide(*[str(row.start) for row in rows if row], "...") + 8
    top, column = _BORDER + 2 * _ROW, _wide("0" * characters) + 14
    right, bottom = left + column * len(shifts), top + _ROW * len(rows)

    parts = [_text(_BORDER, _BORDER, title, _INK, "start")]
    for i, shift in enumerate(shifts):
        parts.append(_text(left + i * column + column // 2, top - _ROW, shift, _FAINT))
    frames: dict[int, list[tuple[int, int]]] = {}
    for number, row in enumerate(rows):
        y = top + number * _ROW
        parts.append(_text(left - 8, y, str(row.start) if row else "...", _FAINT, "end"))
        parts.append(_text(right + 8, y, gaps[number], _FAINT, "start"))
        for i, cell in enumerate(row.cells if row else [None] * len(shifts)):
            x = left + i * column
            if cell:
                fill = _PADDING if cell.is_padding else _COLOURS[cell.at[coloured] % 8]
                parts.append(_box(x, y, column, _ROW, f'fill="{fill}" stroke="white"'))
                frames.setdefault(cell.tile, []).append((x, y))
            ink = _INK if cell and not cell.is_padding else _FAINT
            parts.append(_text(x + column // 2, y, cell.label if cell else "...", ink))
    for (x, y), *rest in frames.values() if tile > 1 else ():
        far, low = max(rest, default=(x, y))[0], max([y, *(corner[1] for corner in rest)])
        style = f'fill="none" stroke="{_INK}" stroke-width="1.5"'
        parts.append(_box(x, y, far - x + column, low - y + _ROW, style))
    parts.append(_text(_BORDER, bottom + 4, legend, _FAINT, "start"))

    width = max(right + 8 + _wide(*gaps), _BORDER + _wide(title, legend)) + _BORDER
    height = bottom + _ROW + _BORDER
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
            f'viewBox="0 0 {width} {height}" font-family="monospace" font-size="12" role="img">',
            f"<title>{html.escape(title)}</title>",
            _box(0, 0, width, height, 'fill="white"'),
            *filter(None, parts),
            "</svg>\n",
        ]
    )


def _wide(*texts: str) -> int:
    return round(_CHARACTER * max(map(len, texts), default=0))


def _box(x: int, y: int, width: int, height: int, style: str) -> str:
    return f'<rect x="{x}" y="{y}" width="{width}" height="{height}" {style}/>'


def _text(x: int, y: int, text: str, ink: str, anchor: str = "middle") -> str:
    """A line of text in the row that starts at `y`."""
    element = f'<text x="{x}" y="{y + 16}" fill="{ink}" text-anchor="{anchor}">'
    return text and f"{element}{html.escape(text)}</text>"
