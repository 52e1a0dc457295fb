"""A name that says the whole problem, such as `u8>f32:scale:8x3x224x224:acdb>abcd{d=flip}`.

concat, split      the operation, if it is no reorder
u8>f32             the type, and the destination's if that is another
scale, scale@b     one scale, or one for each index of dim b
8x(3+1~20)x7       the dims. The parts' sizes are in brackets: here 20 parts, of 3 and 1 in turn
acdb,abcd>abcd     the parts' tags in turn, and the joined tensor's if that is another
{c=crop8+24,...}   the sources are views: 8 and 24 indices cut off the ends, flip, step2 or bcast
{1:...}            source 1 alone is a view
"""

from collections.abc import Sequence
from itertools import count

from attrs import evolve

from benchmarks.problem import LETTERS, WHOLE, Problem, Tensor, Window


def named(problem: Problem) -> Problem:
    src, dst = problem.srcs[0], problem.dsts[0]
    fields = [
        "" if problem.op == "reorder" else problem.op,
        _change([s.dtype for s in problem.srcs], [dst.dtype]),
        _scale(src),
        _dims(problem),
        _change([s.tag for s in problem.srcs], [d.tag for d in problem.dsts]),
    ]
    return evolve(problem, name=":".join(filter(None, fields)) + _views(problem.srcs))


def _period(items: Sequence[str]) -> Sequence[str]:
    """The shortest start of `items` that gives all of them when it is repeated."""
    return next(items[:n] for n in count(1) if items[n:] == items[:-n])


def _change(before: Sequence[str], after: Sequence[str]) -> str:
    return ">".join(dict.fromkeys(",".join(_period(side)) for side in (before, after)))


def _scale(src: Tensor) -> str:
    if isinstance(src.scale, tuple):
        return f"scale@{LETTERS[src.scale_axis]}"
    return "" if src.scale == 1 else "scale"


def _dims(problem: Problem) -> str:
    parts = problem.dsts if problem.op == "split" else problem.srcs
    dims = list(map(str, parts[0].dims))
    if problem.op != "reorder":
        sizes = [str(part.dims[problem.axis]) for part in parts]
        spellings = "+".join(sizes), f"{'+'.join(_period(sizes))}~{len(sizes)}"
        dims[problem.axis] = f"({min(spellings, key=len)})"
    return "x".join(dims)


def _views(srcs: Sequence[Tensor]) -> str:
    views = [
        ",".join(f"{LETTERS[dim]}={_window(w)}" for dim, w in enumerate(src.view) if w != WHOLE)
        for src in srcs
    ]
    if len(set(views)) > 1:
        return "".join(f"{{{index}:{view}}}" for index, view in enumerate(views) if view)
    return views[0] and f"{{{views[0]}}}"


def _window(window: Window) -> str:
    crop = f"crop{window.before}+{window.after}" if window.before or window.after else ""
    return crop + {1: "", 0: "bcast", -1: "flip"}.get(window.step, f"step{window.step}")
