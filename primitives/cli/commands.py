"""The options and the commands."""

from __future__ import annotations

import argparse
import itertools
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, NoReturn

from primitives.cli import problems, timing
from primitives.dispatch.operation import OpDesc
from primitives.engine import get_engine
from primitives.engine.discovery import engine_names
from primitives.engines.cpu.engine import CpuEngine
from primitives.engines.cpu.threads import get_num_threads, set_num_threads
from primitives.errors import EngineUnavailable
from primitives.testing.arena import Arena
from primitives.testing.checks import compare


class _Driver(NamedTuple):
    parse: Callable[..., OpDesc]
    example: str
    #: Each option's default and help. A list with commas runs every combination.
    options: dict[str, tuple[str, str]]


_TYPES = {"sdt": ("f32", "source type"), "ddt": ("f32", "destination type")}
_DRIVERS = {
    "concat": _Driver(
        problems.concat,
        "8x24x28x28:8x40x28x28",
        {
            "stag": ("abx", "one tag, or one for each source with colons between"),
            "dtag": ("any", "destination tag"),
            **_TYPES,
            "axis": ("1", "the dim to join along"),
            "attr_scales": ("", "as in msrc0:common:1.5+msrc1:common:2"),
        },
    ),
    "reorder": _Driver(
        problems.reorder,
        "8x64x28x28",
        {
            "stag": ("abx", "source tag"),
            "dtag": ("abx", "destination tag"),
            **_TYPES,
            "strides": ("", "in place of tags, as in 8x1:1x4; either side may be empty"),
            "attr_scales": ("", "as in src:common:0.5+dst:common:2"),
            "attr_zero_points": ("", "as in src:common:128"),
        },
    ),
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(message)


def main(arguments: Sequence[str] | None = None) -> int:
    """The exit status is 0, or 1 after a wrong result, or 2 after a bad problem."""
    try:
        options = _parser().parse_args(arguments)
        if options.command == "info":
            print(*_info(), sep="\n")
            return 0
        return _run(_DRIVERS[options.command], options)
    except (MemoryError, TypeError, ValueError) as error:
        print("error:", _one_line(error), file=sys.stderr)
        return 2


def _parser() -> _Parser:
    parser = _Parser(prog="python -m primitives", description="Explain, check and time a problem.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="{info,concat,reorder}")
    commands.add_parser("info", help="list the engines, the instruction set and the threads")
    for name, driver in _DRIVERS.items():
        command = commands.add_parser(
            name,
            help=f"run a {name} that is written as for benchdnn",
            epilog="Tags are like nChw16c, abx, axb, aBx16b or any. Commas list alternatives.",
            allow_abbrev=False,
        )
        command.add_argument("problems", nargs="+", help=f"dims, as in {driver.example}")
        for option, (default, text) in driver.options.items():
            text += " (default: %(default)s)" * bool(default)
            command.add_argument("--" + option.replace("_", "-"), default=default, help=text)
        command.add_argument("--engine", default="cpu", help="see info (default: cpu)")
        command.add_argument("--threads", type=int, help="the most that the CPU engine may use")
        command.add_argument("--seconds", type=float, default=0.3, help="for timing; 0 skips it")
    return parser


def _run(driver: _Driver, options: argparse.Namespace) -> int:
    if not 0 <= options.seconds <= 3600:
        raise ValueError(f"--seconds is {options.seconds}, but must be 0 to 3600")
    if options.threads is not None:
        if options.threads < 1:
            raise ValueError(f"--threads is {options.threads}, but must be 1 or more")
        set_num_threads(options.threads)
    engine, status = get_engine(options.engine), 0
    choices = [getattr(options, name).split(",") for name in driver.options]
    # All are initialised before any is run, so that a bad one is all that gets reported.
    pds = [
        driver.parse(problem, **dict(zip(driver.options, values, strict=True))).init(engine)
        for problem, *values in itertools.product(options.problems, *choices)
    ]
    for pd in pds:
        lines = [pd.explain()]
        try:
            compare(pd, Arena(pd.op, 0))
            lines.append("check: passed, every byte is the reference's")
        except AssertionError as failure:
            lines.append(f"check: FAILED, {str(failure).splitlines()[0]}")
            status = 1
        else:
            lines += [timing.report(pd, options.seconds)] if options.seconds else []
        print(*lines, sep="\n", end="\n" if pd is pds[-1] else "\n\n", flush=True)
    return status


def _info() -> Iterator[str]:
    yield "engines:"
    for name in engine_names():
        try:
            yield f"  {name}: on {get_engine(name).device}"
        except EngineUnavailable as error:
            yield f"  {name}: unavailable ({_one_line(error)})"
    yield f"instruction set: {CpuEngine().isa}"
    yield f"threads: {get_num_threads()}"


def _one_line(error: Exception) -> str:
    text = " ".join(str(error).split()) or type(error).__name__
    return text if len(text) <= 400 else text[:400] + "..."
