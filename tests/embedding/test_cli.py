"""`python -m primitives`."""

import random
import re
import subprocess
import sys

import pytest

from primitives import ConcatDesc, General, get_engine, get_num_threads, register_implementation
from primitives.cli.commands import main


@pytest.fixture
def run(capsys):
    def run(line):
        status = main(line.split(" "))
        return status, *capsys.readouterr()

    return run


def test_a_concat_is_explained_checked_and_timed():
    line = "concat --stag=nChw16c:nchw --dtag=nhwc --sdt=f32 --ddt=bf16 --axis=1"
    command = [sys.executable, "-m", "primitives", *line.split(), "8x24x28x28:8x40x28x28"]
    out = subprocess.check_output(command, text=True)
    for pattern in (
        "src 0: 8x24x28x28 f32 aBcd16b",
        "dst 0: 8x64x28x28 bf16 acdb",
        "simple refused: ",
        "plan step 0: cast",
        "check: passed",
        r"time: 802,816 bytes in .* GB/s",
        r"speed: [\d.]+ of the flat copy",
    ):
        assert re.search(pattern, out)


@pytest.mark.parametrize(
    ("tag", "dims", "meant"),
    [
        ("abx", "2x3x4x5", "abcd"),
        ("abx", "7", "a"),
        ("axb", "2x3", "ab"),
        ("axb", "2x3x4x5x6", "acdeb"),
        ("xba", "2x3x4x5", "cdba"),
        ("xcab", "2x3x4x5x6", "decab"),
        ("aBx16b", "2x40x4", "aBc16b"),
        ("aBx16b", "7", "a"),
        ("ABx4a4b", "8x8", "AB4a4b"),
        ("aBCx4c4b", "2x8x8x3", "aBCd4c4b"),
        ("x", "7", "a"),
        ("any", "2x3x4", "abc"),
        ("axb", "x".join("2" * 12), "acdefghijklb"),
    ],
)
def test_rank_free_tags(run, tag, dims, meant):
    status, out, _ = run(f"reorder --seconds=0 --stag={tag} --dtag=any {dims}")
    assert status == 0
    assert f"src 0: {dims} f32 {meant}\n  dst 0: {dims} f32 {meant}\n" in out


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("concat --stag=aBx8b 2x16x3:2x8x3", "dst 0: 2x24x3 f32 aBc8b"),
        ("concat --dtag=undef --axis=-1 --sdt=u8:s8 --ddt=s32 2x3:2x0", "src 1: 2x0 s8"),
        ("concat --engine=reference 2x3:2x4_n'name'", "concat: simple, on reference"),
        ("concat 0x3:0x4", "nothing to move"),
        ("concat --attr-scales=msrc1:common:2.5 2x3:2x4", "quantize src 1"),
        ("reorder --strides=8x1: --dtag=ba 4x6", "src 0: 4x6 f32 strides=(8, 1)"),
        ("reorder --ddt=u8 --attr-zero-points=dst:common:128 4x6", "quantize src 0"),
    ],
)
def test_benchdnns_options(run, line, expected):
    status, out, err = run(f"{line} --seconds=0.01")
    assert (status, err) == (0, "")
    assert expected in out


def test_lists_run_every_combination(run):
    _, out, _ = run("reorder --seconds=0 --sdt=f32,u8 --dtag=abx,axb,aBx4b 2x3x4 5x6")
    assert out.count("check: passed") == 12


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("concat 2x3:3x3", "source 1 has size 3 in dim 0"),
        ("concat 2x3:2x3 2x", "dims '2x' are not numbers"),
        ("concat --axis=2 2x3:2x3", "axis 2 is out of bounds"),
        ("concat --axis=c 2x3:2x3", "--axis must be an integer"),
        ("concat --stag=ab:ab:ab 2x3:2x3", "--stag has 3 entries"),
        ("concat --stag=nchw 2x3:2x3", "has 4 dims"),
        ("concat --sdt=f31 2x3:2x3", "dtype 'f31'"),
        ("concat --engine=abacus 2x3:2x3", "no engine 'abacus'"),
        ("concat --attr-scales=msrc2:common:2 2x3:2x3", "takes entries like"),
        ("concat --colour=red 2x3:2x3", "unrecognized"),
        ("concat", "required"),
        ("reorder --dtag=axxb 2x3x4", "twice"),
        ("reorder --strides=:0x1 2x3", "overlaps itself"),
        ("reorder --sdt=bool 2x3", "can only be moved"),
        ("reorder --seconds=nan 2x3", "--seconds"),
        ("reorder --threads=0 2x3", "--threads is 0"),
        ("reorder 9999999999x9999999999", "exceed"),
        ("reorder 1000000x1000000x100000", "allocate"),
        ("transpose 2x3", "invalid choice"),
    ],
)
def test_a_bad_problem_gets_one_line_and_status_2(run, line, reason):
    status, out, err = run(line)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert reason in err


def test_garbled_problems_run_or_get_one_line(run):
    rng, statuses = random.Random(0), set()
    for _ in range(200):
        words = "--stag=aBx4b:axb --dtag=nwc --sdt=s8 --axis=1 --attr-scales=msrc0:common:2"
        letters = list(f"{words} 2x5x3:2x4x3")
        for _ in range(rng.randint(1, 2)):
            letters[rng.randrange(len(letters))] = rng.choice(["", *"0x:,-aB1 =\n\0é²"])
        status, _, err = run(f"concat --seconds=0 {''.join(letters)}")
        assert (status, err.count("\n")) in [(0, 0), (2, 1)]
        statuses.add(status)
    assert statuses == {0, 2}


def test_a_wrong_result_gets_status_1(run, registry):
    class Lazy(General):
        def nests(self):
            return list(super().nests())[1:]

    register_implementation(ConcatDesc, Lazy)
    status, out, _ = run("concat 2x3:2x4")
    assert status == 1
    assert "check: FAILED" in out


def test_info_lists_engines_instruction_set_and_threads(run):
    status, out, _ = run("info")
    assert status == 0
    assert {"cpu", "reference", "cuda", "sycl"} <= set(re.findall(r"(?m)^  (\w+): ", out))
    assert f"instruction set: {get_engine().isa}\nthreads: {get_num_threads()}\n" in out
