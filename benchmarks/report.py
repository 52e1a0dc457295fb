"""Results as text: a table that grows as they arrive, summaries, Markdown and JSON."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence

from attrs import asdict, frozen

from benchmarks.contenders import PEERS
from benchmarks.problem import size_name
from benchmarks.results import (
    NOISE,
    OURS_TO_FLAT,
    OURS_TO_PEER,
    RATIOS,
    Failure,
    Ratio,
    Result,
    Timing,
    by_group,
)
from benchmarks.workloads import HARD_GROUPS

LEGEND = "Median time per call. Ratios are of speeds (above 1 is faster); peer is the best one."
_ALL = "all"


def duration(seconds: float) -> str:
    for suffix, unit in ("s", 1.0), ("ms", 1e-3), ("us", 1e-6):
        if seconds >= 0.9995 * unit:
            return f"{seconds / unit:#.3g}".rstrip(".") + f" {suffix}"
    return f"{seconds / 1e-9:.0f} ns"


@frozen
class Table:
    """Prints rows one at a time, so the widths are fixed beforehand. Negative ones align left."""

    widths: Sequence[int]
    markdown: bool = False

    def header(self, *cells: str) -> None:
        print()
        self.row(*cells)
        if self.markdown:
            self.row(*("---" if width < 0 else "---:" for width in self.widths))

    def row(self, *cells: str) -> None:
        pairs = zip(cells, self.widths, strict=True)
        padded = [cell.ljust(-width) if width < 0 else cell.rjust(width) for cell, width in pairs]
        line = f"| {' | '.join(padded)} |" if self.markdown else "  ".join(padded).rstrip()
        print(line, flush=True)


class Report:
    """The groups in `overall` are also summarised as one, and their worst tenth is listed."""

    def __init__(
        self,
        contenders: Sequence[str],
        name_width: int,
        markdown: bool,
        overall: Sequence[str] = (),
    ) -> None:
        self._overall = overall
        self.results: list[Result] = []
        self._contenders = contenders
        self._ratios = [ratio for ratio in RATIOS if ratio.applies_to(contenders)]
        self._markdown = markdown
        widths = [-name_width, 5, *[7] * len(contenders), *(len(r.label) for r in self._ratios)]
        self._table = Table(widths, markdown)

    def add(self, result: Result) -> None:
        problem = result.problem
        if not self.results or self.results[-1].problem.group != problem.group:
            labels = [ratio.label for ratio in self._ratios]
            self._table.header(problem.group, "bytes", *self._contenders, *labels)
        self.results.append(result)
        outcomes = [result.outcomes[name] for name in self._contenders]
        times = [duration(o.seconds) if isinstance(o, Timing) else o.kind for o in outcomes]
        ratios = [f"{value:.2f}" if (value := r.of(result)) else "-" for r in self._ratios]
        self._table.row(problem.name, size_name(problem.nbytes), *times, *ratios)

    def summarise(self, worst: int) -> None:
        """For each ratio and group, the geometric mean and the `worst` lowest cases."""
        groups = self._groups()
        for ratio in self._ratios:
            self._summarise_groups(ratio, groups, worst)
        for ratio in OURS_TO_FLAT, OURS_TO_PEER:
            self._list_worst_tenth(ratio, groups.get(_ALL, []))
        for (peer, reason), cases in self._refusals().items():
            print(f"\n{peer} is left out of {cases} of the cases: {reason}")
        for problem, contender, failure in self.faults():
            print(f"\n{contender} on {problem}: {failure.kind} ({failure.reason})")

    def _summarise_groups(self, ratio: Ratio, groups: dict[str, list[Result]], worst: int) -> None:
        behind = [f">{NOISE:.0%} behind"] if ratio == OURS_TO_PEER else []
        table = Table([-max(10, *map(len, groups)), 5, 7, *map(len, behind), -5], self._markdown)
        table.header(ratio.label, "cases", "geomean", *behind, "worst")
        for group, results in groups.items():
            if summary := ratio.summarise(results):
                lowest = ", ".join(f"{v:.2f} {name}" for v, name in summary.ranking[:worst])
                figures = [str(len(summary.ranking)), f"{summary.geometric_mean:.2f}"]
                table.row(group, *figures, *[str(summary.behind) for _ in behind], lowest)

    def _list_worst_tenth(self, ratio: Ratio, results: list[Result]) -> None:
        if summary := ratio.summarise(results):
            problems = {result.problem.name: result.problem for result in results}
            table = Table([len(ratio.label), 5, -5], self._markdown)
            table.header(ratio.label, "bytes", "the worst tenth")
            for value, name in summary.worst_tenth:
                problem = problems[name]
                table.row(f"{value:.2f}", size_name(problem.nbytes), f"{problem.group}/{name}")

    def _refusals(self) -> Counter[tuple[str, str]]:
        return Counter(
            (name, outcome.reason)
            for result in self.results
            for name, outcome in result.outcomes.items()
            if name in PEERS and isinstance(outcome, Failure) and outcome.kind == "n/a"
        )

    def faults(self) -> Iterator[tuple[str, str, Failure]]:
        """Each problem and contender that went wrong, as opposed to declining."""
        for result in self.results:
            for contender, outcome in result.outcomes.items():
                if isinstance(outcome, Failure) and outcome.kind != "n/a":
                    yield result.problem.name, contender, outcome

    def as_json(self, **context: object) -> str:
        cases = [
            {
                "name": result.problem.name,
                "group": result.problem.group,
                "nbytes": result.problem.nbytes,
                "outcomes": {name: asdict(outcome) for name, outcome in result.outcomes.items()},
                "ratios": {ratio.label: ratio.of(result) for ratio in self._ratios},
            }
            for result in self.results
        ]
        means = {ratio.label: self._geometric_means(ratio) for ratio in self._ratios}
        return json.dumps({**context, "geometric_means": means, "cases": cases}, indent=1) + "\n"

    def _geometric_means(self, ratio: Ratio) -> dict[str, float]:
        summaries = {group: ratio.summarise(results) for group, results in self._groups().items()}
        return {group: summary.geometric_mean for group, summary in summaries.items() if summary}

    def _groups(self) -> dict[str, list[Result]]:
        groups = by_group(self.results)
        if groups.keys() >= set(HARD_GROUPS):
            groups["+".join(HARD_GROUPS)] = [r for group in HARD_GROUPS for r in groups[group]]
        if pooled := [r for r in self.results if r.problem.group in self._overall]:
            apart = {name: groups.pop(name) for name in list(groups) if name not in self._overall}
            groups |= {_ALL: pooled} | apart
        return groups
