"""Results as an SVG: a row for each problem, against the flat copy and against the best peer."""

import math
from collections.abc import Callable, Sequence
from xml.etree import ElementTree

from benchmarks.results import OURS_TO_FLAT, OURS_TO_PEER, Ratio, Result, by_group

_WIDTH, _ROW, _TOP, _MARGIN = 960, 20, 84, 16
_FLAT_PANEL, _PEER_PANEL = (250, 580), (670, 900)  # left and right edges
_INK, _MUTED, _GRID = "#1f2328", "#59636e", "#e3e6ea"
_OURS, _WIN, _LOSS = "#a9cdee", "#2f74b5", "#cf3c2a"
# Peers differ in shape as well as in colour. Each outline is drawn around the origin.
_MARKERS = {
    "numpy": ("NumPy", "#1f2328", "M-3.5 0a3.5 3.5 0 1 0 7 0a3.5 3.5 0 1 0-7 0z"),
    "torch": ("PyTorch", "#c77700", "M0-4.5L4.5 3.5H-4.5z"),
    "onednn": ("oneDNN", "#7d3fb5", "M0-5L4 0L0 5L-4 0z"),
}


class Canvas:
    def __init__(self, height: int) -> None:
        self.root = ElementTree.Element(
            "svg",
            {
                "xmlns": "http://www.w3.org/2000/svg",
                "width": str(_WIDTH),
                "height": str(height),
                "viewBox": f"0 0 {_WIDTH} {height}",
                "font-family": "Helvetica, Arial, sans-serif",
                "font-size": "12",
            },
        )
        self.add("rect", width=_WIDTH, height=height, fill="white")

    def add(self, tag: str, **attributes: str | float) -> ElementTree.Element:
        spelled = {
            name.replace("_", "-"): value if isinstance(value, str) else f"{round(value, 1):g}"
            for name, value in attributes.items()
        }
        return ElementTree.SubElement(self.root, tag, spelled)

    def text(self, x: float, y: float, words: str, fill: str = _INK, **style: str) -> None:
        self.add("text", x=x, y=y + 4, fill=fill, **style).text = words

    def source(self) -> str:
        ElementTree.indent(self.root)
        return ElementTree.tostring(self.root, encoding="unicode") + "\n"

    def bar(self, start: float, end: float, y: float, fill: str) -> None:
        self.add("rect", x=min(start, end), y=y - 6, width=abs(end - start), height=12, fill=fill)

    def marker(self, peer: str, x: float, y: float) -> None:
        _, colour, outline = _MARKERS[peer]
        self.add("path", d=outline, fill=colour, transform=f"translate({x:.1f} {y:.1f})")

    def axis(self, ticks: Sequence[float], place: Callable[[float], float], bottom: float) -> None:
        """Grid lines, labelled at both ends. The line at 1, where speeds are equal, is dark."""
        for tick in ticks:
            x = place(tick)
            self.add("line", x1=x, x2=x, y1=_TOP, y2=bottom, stroke=_MUTED if tick == 1 else _GRID)
            for y in _TOP - 10, bottom + 10:
                self.text(x, y, f"{tick:g}", _MUTED, text_anchor="middle")


class _Chart:
    def __init__(self, results: Sequence[Result], notes: Sequence[str]) -> None:
        groups = by_group(results)
        bottom = _TOP + _ROW * (len(results) + len(groups)) + 8 * len(groups)
        self.canvas = Canvas(bottom + 40 + 16 * len(notes))

        # Both axes grow to hold every point: nothing is clipped.
        everyone = Ratio("", ("ours", *_MARKERS), ("flat",))
        self._quarters = math.ceil(4 * max([1, *filter(None, map(everyone.of, results))]))
        octaves = [math.log2(ratio) for ratio in map(OURS_TO_PEER.of, results) if ratio]
        self._low, self._high = math.floor(min([-1, *octaves])), math.ceil(max([1, *octaves]))
        stride = math.ceil(self._quarters / 8)
        quarters = [n / 4 for n in range(0, self._quarters + 1, stride)]
        self.canvas.axis(sorted({1, *quarters}), self._flat_x, bottom)
        self.canvas.axis([2**n for n in range(self._low, self._high + 1)], self._peer_x, bottom)

        self._headings([peer for peer in _MARKERS if any(r.best([peer]) for r in results)])
        y = _TOP - _ROW // 2
        for group, members in groups.items():
            y += _ROW + 8
            self._group(group, members, y)
            for result in members:
                y += _ROW
                self._case(result, y)
        for line, note in enumerate(notes):
            self.canvas.text(_MARGIN, bottom + 36 + 16 * line, note, _MUTED, font_size="11")

    def _flat_x(self, ratio: float) -> float:
        left, right = _FLAT_PANEL
        return left + (right - left) * 4 * ratio / self._quarters

    def _peer_x(self, ratio: float) -> float:
        left, right = _PEER_PANEL
        return left + (right - left) * (math.log2(ratio) - self._low) / (self._high - self._low)

    def _headings(self, peers: Sequence[str]) -> None:
        canvas, flat, versus = self.canvas, _FLAT_PANEL[0], _PEER_PANEL[0]
        for x, title in (
            (flat, "Speed relative to a flat copy"),
            (versus, "Ours over the best peer"),
        ):
            canvas.text(x, 22, title, font_size="14", font_weight="bold")
        for x, colour, label in (
            (flat, _OURS, "ours"),
            (versus, _WIN, "faster"),
            (versus + 75, _LOSS, "slower"),
        ):
            canvas.bar(x, x + 16, 46, colour)
            canvas.text(x + 22, 46, label)
        canvas.text(versus + 155, 46, "log scale", _MUTED)
        for index, peer in enumerate(peers):
            canvas.marker(peer, flat + 75 + 80 * index, 46)
            canvas.text(flat + 85 + 80 * index, 46, _MARKERS[peer][0])

    def _group(self, name: str, members: Sequence[Result], y: float) -> None:
        self.canvas.text(_MARGIN, y, f"{name} (geometric mean)", font_weight="bold")
        flat, peer = (ratio.summarise(members) for ratio in (OURS_TO_FLAT, OURS_TO_PEER))
        self._figures(
            flat.geometric_mean if flat else None, peer.geometric_mean if peer else None, y, "bold"
        )

    def _case(self, result: Result, y: float) -> None:
        canvas = self.canvas
        canvas.text(_MARGIN + 12, y, result.problem.name)
        if of_flat := OURS_TO_FLAT.of(result):
            canvas.bar(self._flat_x(0), self._flat_x(of_flat), y, _OURS)
        for peer in _MARKERS:
            if ratio := Ratio("", (peer,), ("flat",)).of(result):
                canvas.marker(peer, self._flat_x(ratio), y)
        if of_peer := OURS_TO_PEER.of(result):
            canvas.bar(self._peer_x(1), self._peer_x(of_peer), y, _LOSS if of_peer < 1 else _WIN)
        self._figures(of_flat, of_peer, y, "normal")

    def _figures(self, of_flat: float | None, of_peer: float | None, y: float, weight: str) -> None:
        for (_, right), ratio, colour in (
            (_FLAT_PANEL, of_flat, _INK),
            (_PEER_PANEL, of_peer, _LOSS if of_peer and of_peer < 1 else _INK),
        ):
            words = f"{ratio:.2f}" if ratio else "n/a"
            self.canvas.text(right + 44, y, words, colour, text_anchor="end", font_weight=weight)


def draw(results: Sequence[Result], notes: Sequence[str]) -> str:
    """The chart's source, with `notes` in small print below it."""
    return _Chart(results, notes).canvas.source()
