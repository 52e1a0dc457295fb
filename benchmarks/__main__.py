"""Time the library beside its peers and a flat copy of as many bytes."""

import argparse
import os
import sys
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import get_args

from attrs import evolve, frozen

from benchmarks import chart, drawn, hardware
from benchmarks.contenders import NAMES, OURS, PEERS
from benchmarks.contest import Contest, open_contest
from benchmarks.problem import Placement, Problem
from benchmarks.report import LEGEND, Report
from benchmarks.sweep import sweep
from benchmarks.worker import Settings
from benchmarks.workloads import WORKLOADS


@frozen
class Mode:
    """A subcommand, and its defaults."""

    help: str
    contenders: Sequence[str]
    seconds: float
    rounds: int
    problems: Callable[[argparse.Namespace], list[Problem]] | None = None
    worst: int = 1  # cases to name in each group's summary
    overall: Sequence[str] = ()  # groups that are also summarised as one


MODES = {
    "workloads": Mode("shapes from real models (the default)", NAMES, 0.5, 5, lambda _: WORKLOADS),
    "drawn": Mode(
        "problems drawn from a seed",
        ("ours", "flat", *PEERS),
        0.06,
        3,
        lambda options: drawn.draw(options.seed, options.count),
        overall=tuple(drawn.FAMILIES),
    ),
    "choices": Mode(
        "the scheduler's choice beside its other candidates, on drawn problems",
        ("ours",),
        0.03,
        3,
        lambda options: drawn.draw(options.seed, options.count),
    ),
    "bounds": Mode(
        "what the slowest tenth of the drawn problems is up against",
        ("ours",),
        0.06,
        3,
        lambda options: drawn.draw(options.seed, options.count),
    ),
    "sizes": Mode(
        "run-time dims beside fixed ones, on drawn problems",
        ("ours",),
        0.06,
        5,
        lambda options: drawn.draw(options.seed, options.count),
    ),
    "sweep": Mode(
        "what is not drawn, and known cliffs", ("ours", "flat"), 0.045, 3, lambda _: sweep(), 3
    ),
    "overheads": Mode("planning costs, and concats on busy cores", ("ours", "numpy"), 0.5, 5),
    "calls": Mode("changing sizes, arguments and sequences", ("ours", "numpy", "torch"), 0.15, 15),
    "fused": Mode("chains of moves, allocation included", ("ours", "numpy", "torch"), 0.1, 5),
    "indexed": Mode("gathers and scatters", ("ours", "numpy", "torch"), 0.15, 5),
    "low-bit": Mode("quantize and dequantize", ("ours", "numpy", "torch"), 0.15, 3),
    "payoff": Mode("one-shot calls beside NumPy, by size", ("ours", "numpy"), 0.25, 5),
    "oneshot": Mode("one-shot calls, allocation included", ("ours", "numpy", "torch"), 0.3, 5),
}

#: These race drawn problems in this process, and with no peer.
_RACES = "choices", "bounds", "sizes"


def _contenders(text: str) -> list[str]:
    names = list(dict.fromkeys(text.split(",")))
    if unknown := [name for name in names if name not in NAMES]:
        raise argparse.ArgumentTypeError(f"{unknown[0]!r} is not one of {', '.join(NAMES)}")
    return names


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    commands = parser.add_subparsers(dest="mode", required=True)
    for name, mode in MODES.items():
        command = commands.add_parser(name, help=mode.help, description=mode.help)
        command.set_defaults(contenders=mode.contenders, seconds=mode.seconds, rounds=mode.rounds)
        add = command.add_argument
        add("-c", "--contenders", type=_contenders, help=f"some of {','.join(NAMES)}")
        add("-t", "--seconds", type=float, help="for each contender on each case (%(default)s)")
        add("--rounds", type=_count, help="turns that share those seconds (%(default)s)")
        add("--threads", type=_count, help="for all contenders, in place of their defaults")
        add("--isa", choices=("portable", "avx2", "avx512"), help="cap ours, but not the others")
        add("--markdown", action="store_true", help="print the tables as Markdown")
        if name in ("drawn", *_RACES):
            add("--seed", type=int, default=0, help="the same one draws the same (%(default)s)")
            add("--count", type=_count, default=10, help="problems in each family (%(default)s)")
        if mode.problems:
            add("only", nargs="*", metavar="PATTERN", help="a group, name or group/name; may glob")
            add("--skip", action="append", default=[], metavar="PATTERN", help="leave these out")
            add("--list", action="store_true", help="print the cases and stop")
        if mode.problems and name not in _RACES:
            add(
                "--buffers",
                choices=get_args(Placement),
                help="how far past a cache line buffers begin: 16 bytes as NumPy's do (the "
                "default), not at all, one element, or one byte",
            )
            add("--json", type=Path, metavar="FILE", help="save every figure")
        if name == "payoff" or (mode.problems and name not in _RACES):
            add("--chart", type=Path, metavar="FILE.svg", help="draw the results")
    return parser


def select(
    problems: list[Problem], patterns: Sequence[str], skipped: Sequence[str] = ()
) -> list[Problem]:
    """The problems that match any pattern, or all if there is none, less those that are skipped."""

    def matches(p: Problem, pattern: str) -> bool:
        return any(fnmatchcase(key, pattern) for key in (p.group, p.name, f"{p.group}/{p.name}"))

    for pattern in (*patterns, *skipped):
        if not any(matches(p, pattern) for p in problems):
            groups = ", ".join(dict.fromkeys(p.group for p in problems))
            sys.exit(f"Nothing matches {pattern!r}. The groups are {groups}; --list has the names.")
    wanted = [p for p in problems if not patterns or any(matches(p, x) for x in patterns)]
    kept = [p for p in wanted if not any(matches(p, x) for x in skipped)]
    return kept or sys.exit("Every case is skipped.")


def _compare(contest: Contest, problems: list[Problem], options: argparse.Namespace) -> bool:
    """Run and report the problems, and return whether ours got them all right."""
    print(f"\n{LEGEND}")
    width = max(len(label) for p in problems for label in (p.name, p.group))
    mode = MODES[options.mode]
    report = Report(list(contest.versions), width, options.markdown, mode.overall)
    for problem in problems:
        placed = evolve(problem, placement=options.buffers or problem.placement)
        report.add(contest.run(placed, options.seconds, options.rounds))
    report.summarise(mode.worst)

    machine, versions = hardware.describe(), contest.versions
    if options.json:
        keys = ("seconds", "rounds", "buffers", "seed", "count")
        settings = {key: vars(options)[key] for key in keys if key in options}
        options.json.write_text(report.as_json(hardware=machine, contenders=versions, **settings))
    if options.chart:
        shown = "; ".join(version for name, version in versions.items() if name != "split")
        options.chart.write_text(chart.draw(report.results, [machine, shown]), encoding="utf-8")
    return not any(contender in OURS for _, contender, _ in report.faults())


def main(arguments: list[str]) -> int:
    if not arguments or arguments[0] not in (*MODES, "-h", "--help"):
        arguments = ["workloads", *arguments]
    options = _parser().parse_args(arguments)
    mode = MODES[options.mode]
    problems = select(mode.problems(options), options.only, options.skip) if mode.problems else []
    if problems and options.list:
        print(*(f"{p.group}/{p.name}" for p in problems), sep="\n")
        return 0

    with open_contest(options.contenders, Settings(options.threads, options.isa)) as contest:
        print(f"- hardware: {hardware.describe()}")
        for name, version in contest.versions.items():
            print(f"- {name}: {version}")
        for name, failure in contest.absent.items():
            print(f"- {name}: left out ({failure.reason})")
        if contest.absent.keys() & OURS or not contest.workers:
            return 1
        if problems and options.mode not in _RACES:
            return 0 if _compare(contest, problems, options) else 1

        # These alone load the library into this process.
        if options.isa:
            os.environ["PRIMITIVES_MAX_ISA"] = options.isa
        from benchmarks import (
            bounds,
            calls,
            choices,
            fused,
            indexed,
            low_bit,
            oneshot,
            overheads,
            payoff,
            sizes,
        )

        timing = options.seconds, options.rounds, options.markdown
        if options.mode in _RACES:
            {"choices": choices, "bounds": bounds, "sizes": sizes}[options.mode].run(
                problems, options.threads, *timing
            )
            return 0
        if options.mode == "payoff":
            return 0 if payoff.run(options.threads, *timing, options.chart) else 1
        if options.mode == "calls":
            calls.run(list(contest.versions), options.threads, *timing)
            return 0
        checkers = {"oneshot": oneshot, "fused": fused, "indexed": indexed, "low-bit": low_bit}
        if checking := checkers.get(options.mode):
            return 0 if checking.run(list(contest.versions), options.threads, *timing) else 1
        overheads.planning(*timing)
        overheads.contention(contest, *timing)
        return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
