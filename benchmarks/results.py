"""Outcomes, and the ratios between them. A ratio is always of speeds: above 1 is a win."""

import math
from collections.abc import Collection, Iterable
from statistics import geometric_mean
from typing import Literal

from attrs import frozen

from benchmarks.contenders import PEERS
from benchmarks.problem import Problem

NOISE = 0.05
_LONGEST_STALL_SECONDS = 0.1


@frozen
class Timing:
    """Seconds per call, by a contender's fastest way."""

    seconds: float  # the median of the turns
    mean: float  # counts the stalls that a median hides
    turns: tuple[float, ...]  # each turn's median
    way: str
    checked: float = math.inf  # the call that was checked, which stands in until there is a turn

    @property
    def quickest(self) -> float:
        return min((self.checked, *self.turns))

    def is_hopeless_beside(self, leader: float) -> bool:
        """Whether it has lost more time than a stall explains, even to half the leader's speed."""
        return (1 + len(self.turns)) * (self.quickest - 2 * leader) > _LONGEST_STALL_SECONDS


@frozen
class Failure:
    kind: Literal["n/a", "wrong", "error", "crashed"]
    reason: str


@frozen
class Result:
    problem: Problem
    outcomes: dict[str, Timing | Failure]

    def best(self, names: Iterable[str]) -> float | None:
        """The seconds of the fastest of these contenders, if any has a time."""
        outcomes = map(self.outcomes.get, names)
        return min((o.seconds for o in outcomes if isinstance(o, Timing)), default=None)


@frozen
class Summary:
    geometric_mean: float
    ranking: list[tuple[float, str]]  # each case's ratio and name, the worst first

    @property
    def behind(self) -> int:
        """The cases that lose by more than noise."""
        return sum(ratio < 1 - NOISE for ratio, _ in self.ranking)

    @property
    def worst_tenth(self) -> list[tuple[float, str]]:
        return self.ranking[: math.ceil(len(self.ranking) / 10)]


@frozen
class Ratio:
    """The speed of the best of some contenders over that of the best of others."""

    label: str
    subjects: tuple[str, ...]
    baselines: tuple[str, ...]

    def applies_to(self, names: Collection[str]) -> bool:
        return all(set(side) & set(names) for side in (self.subjects, self.baselines))

    def of(self, result: Result) -> float | None:
        subject, baseline = result.best(self.subjects), result.best(self.baselines)
        return baseline / subject if subject and baseline else None

    def summarise(self, results: Iterable[Result]) -> Summary | None:
        ranking = sorted((ratio, r.problem.name) for r in results if (ratio := self.of(r)))
        return Summary(geometric_mean(ratio for ratio, _ in ranking), ranking) if ranking else None


OURS_TO_FLAT = Ratio("ours/flat", ("ours",), ("flat",))
OURS_TO_PEER = Ratio("ours/peer", ("ours",), PEERS)
RATIOS = (
    OURS_TO_FLAT,
    OURS_TO_PEER,
    Ratio("peer/flat", PEERS, ("flat",)),
    Ratio("split/ours", ("split",), ("ours",)),
)


def by_group(results: Iterable[Result]) -> dict[str, list[Result]]:
    groups: dict[str, list[Result]] = {}
    for result in results:
        groups.setdefault(result.problem.group, []).append(result)
    return groups
