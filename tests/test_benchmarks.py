"""The benchmark must be right before its figures mean anything. Nothing here depends on a time."""

import json
import math
import re
from collections import Counter
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pytest
from attrs import evolve

import primitives
from benchmarks import (
    bounds,
    calls,
    chains,
    chart,
    choices,
    drawn,
    fused,
    indexed,
    low_bit,
    model,
    payoff,
    sizes,
)
from benchmarks.__main__ import select
from benchmarks.contenders import load
from benchmarks.contenders.numpy_peer import NumPy
from benchmarks.contenders.ours import operation
from benchmarks.contenders.views import offset
from benchmarks.contest import Contest, open_contest
from benchmarks.naming import named
from benchmarks.problem import (
    BLOCKED,
    BROADCAST,
    FLIP,
    KIB,
    MIB,
    NCHW,
    NHWC,
    Array,
    Placement,
    Problem,
    Tensor,
    Window,
    concat,
    reorder,
)
from benchmarks.report import Report, duration
from benchmarks.results import OURS_TO_FLAT, OURS_TO_PEER, Failure, Result, Timing
from benchmarks.sweep import sweep
from benchmarks.timing import Timer, timer
from benchmarks.trial import Trial, WrongResultError, allocate
from benchmarks.worker import Settings
from benchmarks.workloads import WORKLOADS

RAGGED = concat("ragged", (2, [19, 3, 26], 3, 2), "f32", BLOCKED, NHWC, "aBcd8b")
PROBLEMS = [
    concat("columns", (5, [3, 1, 2]), "u8"),
    concat("blocked", (2, [16, 32], 3, 1), "bf16", BLOCKED),
    concat("cast", (4, [3, 5]), "f32").to("bf16"),
    concat("requantize", (2, [3, 5], 2, 2), "u8", NHWC).scaled(1.25, 1.0),
    RAGGED,
    evolve(RAGGED.undone(), name="ragged-split"),
    reorder("weights", (20, 18, 3, 3), "f32", "cdba", "ABcd4b16a4b"),
    reorder("per-axis", (2, 3, 4, 5), "f32", NCHW, NHWC).to("s8").scaled((20.0, 0.5, 3.0)),
    evolve(reorder("odd-pointers", (7, 9), "c128", "ab", "ba"), placement="odd"),
]
IMAGE = reorder("", (2, 3, 4, 5), "u8", NHWC, NCHW)
COLUMNS = concat("", (5, [3, 1, 3, 1, 3]), "f32")
VIEWS = {
    "u8:2x3x4x5:acdb>abcd{c=crop1+2,d=crop3+0}": IMAGE.through(c=Window(1, 1, 2), d=Window(1, 3)),
    "u8:2x3x4x5:acdb>abcd{a=bcast,d=step2}": IMAGE.through(a=BROADCAST, d=Window(2)),
    "u8>f32:scale@c:2x3x4x5:acdb>abcd{b=flip,d=crop1+2step-2}": IMAGE.to("f32")
    .scaled_along(2)
    .through(b=FLIP, d=Window(-2, 1, 2)),
    "f32>s8:scale@a:3x7:ab{b=step3}": reorder("", (3, 7), "f32", "ab", "ab")
    .to("s8")
    .scaled_along(0)
    .through(b=Window(3)),
    "concat:f32:5x(3+1~5):ab{1:a=bcast,b=bcast}": COLUMNS.through(1, a=BROADCAST, b=BROADCAST),
    "concat:f32>bf16:5x(3+1~5):ab{b=flip}": COLUMNS.to("bf16").through(b=FLIP),
    "split:f32:5x(3+1~5):ab{a=flip}": COLUMNS.undone().through(a=FLIP),
    "concat:f32:2x(19+3+26)x3x2:aBcd16b,acdb,aBcd8b>aBcd16b{0:c=crop2+1}": RAGGED.through(
        0, c=Window(1, 2, 1)
    ),
    "split:f32:2x(19+3+26)x3x2:aBcd16b>aBcd16b,acdb,aBcd8b{d=flip}": RAGGED.undone().through(
        d=FLIP
    ),
}


def result(name: str, **outcomes: float | Failure) -> Result:
    timings = {
        contender: o if isinstance(o, Failure) else Timing(o, o, (o,), "way")
        for contender, o in outcomes.items()
    }
    return Result(evolve(PROBLEMS[0], name=name, group="group"), timings)


@pytest.mark.parametrize("name", ["ours", "numpy", "flat"])
@pytest.mark.parametrize("problem", PROBLEMS, ids=lambda problem: problem.name)
def test_contender_agrees_with_the_model(name: str, problem: Problem) -> None:
    Trial(load(name), problem)


@pytest.mark.parametrize("name", ["ours", "numpy", "torch"])
@pytest.mark.parametrize("view", VIEWS)
def test_contender_agrees_with_the_model_on_a_view(name: str, view: str) -> None:
    if name == "torch":
        pytest.importorskip("torch")
    Trial(load(name), VIEWS[view])


def test_onednn_agrees_with_the_model_on_the_views_that_it_has() -> None:
    with open_contest(["onednn"], Settings()) as contest:
        if contest.absent:
            pytest.skip(contest.absent["onednn"].reason)
        for name, problem in VIEWS.items():
            outcome = contest.run(problem, seconds=0, rounds=1).outcomes["onednn"]
            if "flip" in name:
                assert outcome.kind == "n/a", name
            else:
                assert isinstance(outcome, Timing), name


@pytest.mark.parametrize(
    ("window", "stored", "shown", "read"),
    [
        (Window(1, 2, 1), 6, [2, 3, 4], 3),
        (FLIP, 3, [2, 1, 0], 3),
        (Window(2), 6, [0, 2, 4], 3),
        (Window(-2, 1, 2), 9, [5, 3, 1], 3),
        (BROADCAST, 1, [0, 0, 0], 1),
    ],
)
def test_view_shows_and_counts_its_own_elements(window, stored, shown, read) -> None:
    problem = reorder("", (3,), "f32", "a", "a").through(a=window)
    (src,) = problem.srcs
    assert src.parent.dims == (stored,)
    assert model.seen(np.arange(stored), src).tolist() == shown
    assert problem.nbytes == 4 * (read + 3) // 2


def test_names_say_the_whole_problem() -> None:
    assert [named(problem).name for problem in VIEWS.values()] == list(VIEWS)


def test_a_seed_always_draws_the_same_problems() -> None:
    problems = drawn.draw(1, 2)
    assert problems == drawn.draw(1, 2)
    assert set(problems) < set(drawn.draw(1, 3))
    assert not set(problems) & set(drawn.draw(2, 2))
    assert Counter(p.group for p in problems) == dict.fromkeys([*drawn.FAMILIES, drawn.HUGE], 2)


def test_drawn_problems_are_spread_as_promised() -> None:
    problems = drawn.draw(3, 40)
    huge = [p for p in problems if p.group == drawn.HUGE]
    assert all(160e6 <= p.nbytes <= 240e6 and p.srcs[0].dtype == "f32" for p in huge)

    places = [math.log(p.nbytes / (256 * KIB), 48 * MIB / (256 * KIB)) for p in problems[:-40]]
    assert 0 <= min(places) <= max(places) <= 1
    assert np.quantile(places, [0.25, 0.5, 0.75]) == pytest.approx([0.25, 0.5, 0.75], abs=0.07)

    free = [p.srcs[0] for p in problems if p.group in ("transposes", "permutations")]
    assert {src.numpy.itemsize for src in free} == {1, 2, 4}
    assert {len(src.dims) for src in free} == {2, 3, 4, 5, 6}
    is_round = [n // (n & -n) in (1, 3) and n not in (3, 6, 12) for src in free for n in src.dims]
    assert np.mean(is_round) == pytest.approx(0.5, abs=0.1)


def test_library_takes_the_drawn_problems_and_the_cliffs() -> None:
    for problem in drawn.draw(4, 3) + select(sweep(), ["cliffs"]):
        (dst, *_) = operation(problem).init().dsts
        assert dst.dims == problem.dsts[0].dims


def test_choices_runs_each_candidate_that_explain_lists(capsys) -> None:
    problem = reorder("weights", (64, 48, 3, 3), "u8", "ABcd4b16a4b", NCHW)
    listed = operation(problem).init().explain().count("candidate ")
    ways = list(Trial(choices.EveryCandidate(None), problem).timers)
    assert ways == ["chosen", *(f"candidate {rank}" for rank in range(len(ways) - 1))]
    assert len(ways) > listed > 1

    choices.run([problem, concat("long", (2, [4096, 4096]), "f32")], None, 0.001, 1, False)
    printed = capsys.readouterr().out
    assert "On the 1 problems with a choice" in printed
    assert "long" not in printed


def test_bounds_counts_the_lines_that_a_view_touches() -> None:
    dense = reorder("", (64, 64), "f32", "ab", "ab")
    views = {}, {"b": Window(2)}, {"a": Window(2)}, {"a": Window(0)}, {"b": Window(1, 8, 8)}
    lines = [bounds.lines_of(dense.through(**view).srcs[0]) for view in views]
    assert lines == [256, 512, 256, 4, 320]


def test_bounds_lists_the_slowest_tenth_with_its_counts(capsys) -> None:
    problem = reorder("turned", (256, 256), "f32", "ab", "ba")
    vector = primitives.get_engine("cpu").processor.vector
    vectors = problem.nbytes / vector
    assert bounds.counts_of(problem).shuffles == vectors * math.log2(vector / 4)
    bounds.run([problem], None, 0.001, 1, False)
    printed = capsys.readouterr().out
    assert re.search(r"turned +256K +[\d.]+ +2\.0 ", printed)
    assert re.search(r"as a transpose +in two passes\n +256K( +\d+\.\d+){3}\n", printed)


def test_sizes_checks_and_races_both_primitives(capsys) -> None:
    problems = [p for p in drawn.draw(0, 1) if p.group in ("transposes", "channels")]
    sizes.run(problems, None, 0.001, 1, False)
    assert "On 2 problems, run-time dims keep" in capsys.readouterr().out


def test_the_jobs_of_calls_give_numpys_results() -> None:
    assert len(list(calls._jobs(np.random.default_rng(0)))) == 6


def test_the_jobs_of_payoff_give_numpys_results_and_a_chart() -> None:
    for _, ours, numpy in payoff.jobs(1 << 14):
        assert np.array_equal(ours(), numpy())
    speeds = [2, 0.5, *[3] * (len(payoff.SIZES) - 2)]
    assert (payoff.pays_from(speeds), payoff.pays_from([*speeds[:-1], 1])) == (
        payoff.SIZES[2],
        None,
    )
    assert "a<b" in ElementTree.fromstring(payoff.draw({"a<b": speeds}, "")).itertext()


def test_the_jobs_of_fused_indexed_and_low_bit_are_right(monkeypatch, capsys) -> None:
    monkeypatch.setattr(chains, "CASES", chains.CASES[:1])
    monkeypatch.setattr(fused, "_streams", list)
    jobs = [
        indexed.Job("rows", (99, 8), "f4", 0, 5),
        indexed.Job("pages", (64, 2, 8), "f2", 0, 3, True),
    ]
    monkeypatch.setattr(indexed, "JOBS", jobs)
    monkeypatch.setattr(low_bit, "SHAPE", (4, 256))
    for module in fused, indexed, low_bit:
        monkeypatch.setattr(module, "flat_copies", lambda *_: {"flat none": timer(int)})
        assert module.run(["ours"], None, 1e-4, 1, False)
        assert "geometric mean" in capsys.readouterr().out


def test_only_a_hopeless_peer_loses_its_turns() -> None:
    def worker(name, seconds, checked):
        turns = []

        def take_turn(_):
            turns.append(seconds)
            return Timing(seconds, seconds, tuple(turns), "way", checked)

        first = Timing(checked, checked, (), "way", checked)
        return SimpleNamespace(name=name, prepare=lambda _: first, take_turn=take_turn)

    workers = [
        worker("ours", 0.001, checked=0.5),
        worker("numpy", 0.001, checked=0.05),  # its first call stalled
        worker("torch", 0.06, checked=0.06),
        worker("onednn", 0.5, checked=0.5),
    ]
    outcomes = Contest(workers, {}).run(RAGGED, seconds=1, rounds=3).outcomes
    assert [len(outcome.turns) for outcome in outcomes.values()] == [3, 3, 1, 0]


@pytest.mark.parametrize("tag", [NCHW, "cdba", BLOCKED, "ABcd4b16a4b"])
def test_model_puts_each_element_at_its_offset(tag: str) -> None:
    tensor = Tensor((17, 5, 2, 3), "s32", tag)
    values = model.source_values(tensor, seed=0)
    expected = np.zeros(tensor.nbytes // 4, np.int32)
    for index in np.ndindex(tensor.dims):
        expected[offset(tensor, index)] = values[index]
    assert model.pack(values, tensor).tobytes() == expected.tobytes()


def test_one_unwritten_byte_of_padding_is_caught() -> None:
    class Sloppy(NumPy):
        def ways(self, problem: Problem, srcs: list[Array], dsts: list[Array]) -> dict[str, Timer]:
            right = super().ways(problem, srcs, dsts)["assign"]

            def skip_last_byte() -> None:
                before = dsts[0][-1]
                right(1)
                dsts[0][-1] = before

            return {"right": right, "sloppy": timer(skip_last_byte)}

    with pytest.raises(WrongResultError, match="sloppy: 1 bytes"):
        Trial(Sloppy(None), reorder("padded", (1, 3, 2, 2), "f32", NCHW, BLOCKED))


@pytest.mark.parametrize(
    ("placement", "skew"), [("numpy", 16), ("aligned", 0), ("unaligned", 4), ("odd", 1)]
)
def test_buffers_lie_where_they_are_placed(placement: Placement, skew: int) -> None:
    assert allocate(Tensor((9,), "f32", "a"), placement).ctypes.data % 64 == skew


def test_contest_reports_a_missing_peer_and_goes_on(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("ONEDNN_PREFIX", "no-such-directory")
    with open_contest(["numpy", "onednn"], Settings()) as contest:
        assert contest.absent["onednn"].kind == "n/a"
        (outcome,) = contest.run(RAGGED, seconds=0, rounds=2).outcomes.values()
    assert isinstance(outcome, Timing)
    assert len(outcome.turns) == 2


def test_ratios_take_the_best_peer_that_is_right() -> None:
    wrong = Failure("wrong", "")
    results = [
        result("win", ours=1, numpy=9, torch=8, onednn=wrong),
        result("loss", ours=2, numpy=1),
        result("alone", ours=1, numpy=wrong),
    ]
    summary = OURS_TO_PEER.summarise(results)
    assert summary is not None
    assert summary.geometric_mean == pytest.approx(2)
    assert summary.ranking == [(0.5, "loss"), (8, "win")]
    assert OURS_TO_FLAT.summarise(results) is None


def test_report_shows_a_wrong_peer(capsys: pytest.CaptureFixture[str]) -> None:
    report = Report(["ours", "flat", "numpy"], name_width=4, markdown=True)
    report.add(result("case", ours=2e-6, flat=1e-6, numpy=Failure("wrong", "a reason")))
    report.summarise(worst=1)
    printed = " ".join(capsys.readouterr().out.split())
    assert "| 2.00 us | 1.00 us | wrong | 0.50 | - | - |" in printed
    assert "numpy on case: wrong (a reason)" in printed
    assert json.loads(report.as_json())["geometric_means"]["ours/flat"] == {"group": 0.5}


def test_summary_pools_the_families_but_not_the_one_apart(capsys) -> None:
    report = Report(["ours", "flat", "numpy"], name_width=4, markdown=True, overall=["a", "b"])
    cases = [("a", 0.25), ("a", 0.96), *[("b", 1)] * 7, ("b", 1 / 0.96), ("b", 4), ("apart", 0.1)]
    for index, (group, ratio) in enumerate(cases):
        case = result(f"p{index}", ours=1, flat=ratio / 2, numpy=ratio)
        report.add(evolve(case, problem=evolve(case.problem, group=group)))
    capsys.readouterr()
    report.summarise(worst=1)
    printed = " ".join(capsys.readouterr().out.split())
    assert "| all | 11 | 0.50 | 0.12 p0 | | apart | 1 | 0.05 |" in printed
    assert "| all | 11 | 1.00 | 1 | 0.25 p0 |" in printed
    assert printed.endswith("| --- | | 0.25 | 30B | a/p0 | | 0.96 | 30B | a/p1 |")


def test_durations_round_into_the_next_unit() -> None:
    assert list(map(duration, [9.996e-4, 1.234e-4, 5e-8])) == ["1.00 ms", "123 us", "50 ns"]


def test_chart_keeps_text_as_text() -> None:
    name, note = "a<b & c>d", "<script>"
    svg = chart.draw([result(name, ours=4, flat=1, numpy=2)], [note])
    assert {name, note, "0.25", "0.50"} <= set(ElementTree.fromstring(svg).itertext())


def test_every_case_can_be_selected_alone() -> None:
    for problems in WORKLOADS, sweep():
        assert len({(p.group, p.name) for p in problems}) == len(problems)
    assert [p.name for p in select(WORKLOADS, ["small/rope-*", "collate"])] == [
        "rope-decode",
        "collate",
    ]
    assert [p.name for p in select(WORKLOADS, ["*rope*"], skipped=["small"])] == ["rope-prefill"]
    with pytest.raises(SystemExit, match="Nothing matches 'narow'"):
        select(WORKLOADS, ["narow"])
