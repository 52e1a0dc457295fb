"""What the engine learns of the processor, and that the processor's modes change no result."""

import platform
from pathlib import Path

import pytest

from primitives.engines.cpu import native
from primitives.engines.cpu.schedule.processor import ISAS, Processor, detect
from tests.cpu.processes import run

needs_x86_linux = pytest.mark.skipif(
    (platform.machine(), platform.libc_ver()[0]) != ("x86_64", "glibc"),
    reason="knows only glibc on x86-64",
)


@needs_x86_linux
def test_the_instruction_sets_are_those_that_the_system_reports():
    flags = set(Path("/proc/cpuinfo").read_text().split())
    needs = {
        "portable": set(),
        "avx2": {"avx2", "f16c"},
        "avx512": {"avx512bw", "avx512dq", "avx512vl", "avx512vbmi"},
    }
    assert list(native.ISAS) == [isa for isa in ISAS if needs[isa] <= flags]


@pytest.mark.parametrize(
    ("machine", "cap", "chosen"),
    [
        (ISAS, None, "avx512"),
        (ISAS, "", "avx512"),
        (ISAS, "AVX2", "avx2"),
        (ISAS, "portable", "portable"),
        (ISAS[:2], "avx512", "avx2"),
        (ISAS[:1], "avx2", "portable"),
    ],
)
def test_the_setting_caps_the_choice_and_never_raises_it(monkeypatch, machine, cap, chosen):
    monkeypatch.setattr(native, "ISAS", machine)
    monkeypatch.delenv("PRIMITIVES_MAX_ISA", raising=False)
    if cap is not None:
        monkeypatch.setenv("PRIMITIVES_MAX_ISA", cap)
    assert detect().isa == chosen


@pytest.mark.parametrize("isa", native.ISAS)
def test_the_default_engine_heeds_the_setting(isa):
    script = "import primitives; print(primitives.get_engine().isa)"
    assert run(script, PRIMITIVES_MAX_ISA=isa).strip() == isa


def test_an_unknown_instruction_set_is_refused_by_name(monkeypatch):
    monkeypatch.setenv("PRIMITIVES_MAX_ISA", "sse2")
    with pytest.raises(ValueError, match=r"PRIMITIVES_MAX_ISA is 'sse2'.*portable, avx2, avx512"):
        detect()


@pytest.mark.parametrize(
    ("caches", "kibibytes"),
    [
        (
            ["1 Data 48K", "1 Instruction 32K", "2 Unified 2048K", "3 Unified 9216K"],
            (48, 2048, 9216),
        ),
        (["1 Instruction 192K", "1 Data 128K", "2 Unified 12288K"], (128, 12288, 12288)),
        (["1 Data 0K", "2 Unified 0K"], None),
        (["1 Data 64K"], None),
        ([], None),
    ],
)
def test_cache_sizes_come_from_the_system_or_else_are_typical(tmp_path, caches, kibibytes):
    for i, cache in enumerate(caches):
        (tmp_path / f"index{i}").mkdir()
        for name, value in zip(("level", "type", "size"), cache.split(), strict=True):
            (tmp_path / f"index{i}" / name).write_text(value + "\n")
    found = detect(tmp_path)
    assert found == Processor(found.isa, *(size << 10 for size in kibibytes or ()))


@needs_x86_linux
@pytest.mark.parametrize("bits", [0x8040, 0x6000], ids=["flush to zero", "round toward zero"])
def test_the_floating_point_mode_changes_no_result_and_is_left_as_it_was(bits):
    script = f"""
        import ctypes, numpy as np, primitives
        from memory import MemoryDesc, Quantization
        from tests import model
        from tests.cpu.processors import ENGINES

        libm, environment = ctypes.CDLL("libm.so.6"), (ctypes.c_uint32 * 8)()

        def mode(flip=0):
            libm.fegetenv(environment)
            environment[7] ^= flip  # MXCSR
            libm.fesetenv(environment)
            return environment[7] & ~0x3F

        rng, size = np.random.default_rng(0), 1 << 19
        values = rng.uniform(-1, 1, size) * rng.choice([1e-39, 1e-6, 100], size)
        primitives.set_num_threads(4)
        for source, target, quant in [
            ("f32", "bf16", None),
            ("f32", "f16", None),
            ("f32", "f64", None),
            ("f64", "f32", None),
            ("f16", "f32", None),
            ("f32", "f8_e5m2", None),
            ("f32", "s8", None),
            ("bf16", "f32", Quantization(0.3)),
        ]:
            src, dst = MemoryDesc((size,), source), MemoryDesc((size,), target)
            op = primitives.ReorderDesc(src, dst, src_quant=quant)
            x = values.astype(src.dtype.numpy)
            expected = np.asarray(op.init("reference").build().execute(x))

            usual, changed = values.astype(np.float32), mode({bits})
            assert values.astype(np.float32).tobytes() != usual.tobytes(), "NumPy must feel it"
            results = [op.init(engine).build().execute(x) for engine, *_ in ENGINES.values()]
            assert mode() == changed
            mode({bits})
            for result in results:
                model.assert_same(np.asarray(result), expected)
    """
    run(script)
