"""The benchmark must be right before its figures mean anything. Nothing here depends on a time."""

import json
from xml.etree import ElementTree

import numpy as np
import pytest
from attrs import evolve

from benchmarks import chart, model
from benchmarks.__main__ import select
from benchmarks.contenders import load
from benchmarks.contenders.numpy_peer import NumPy
from benchmarks.contenders.views import offset
from benchmarks.contest import open_contest
from benchmarks.problem import (
    BLOCKED,
    NCHW,
    NHWC,
    Array,
    Placement,
    Problem,
    Tensor,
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
    with pytest.raises(SystemExit, match="Nothing matches 'narow'"):
        select(WORKLOADS, ["narow"])
