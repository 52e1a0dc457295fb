"""Implementations, operations and engines from another package."""

import ast
import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import memory
import primitives
from memory import MemoryDesc
from primitives import (
    ConcatDesc,
    EngineUnavailable,
    General,
    OpDesc,
    PrimitiveDesc,
    Unimplemented,
    get_engine,
    register_implementation,
)
from primitives.plan import lower_fill
from tests.embedding.toys import ToyEngine, matrices

EXAMPLES = Path(__file__).parents[2] / "examples"

USER = """
import pickle
import numpy as np
from memory import MemoryDesc
from primitives import ConcatDesc, get_engine, testing

masks = ConcatDesc([MemoryDesc((2, 3), "bool")] * 2, 1)
print(masks.init().name)
from primitives_extras import MaskConcat, PadDesc
print(masks.init().name, testing.check_implementation(ConcatDesc, MaskConcat) > 0)

x = np.arange(30, dtype=np.float32).reshape(2, 5, 3)
for name in "cpu", "reference", "gather":
    pad = PadDesc(MemoryDesc.from_array(x), (0, 2, 1), (1, 0, 2), value=7).init(name).build()
    pad = pickle.loads(pickle.dumps(pad))
    expected = np.pad(x, [(0, 1), (2, 0), (1, 2)], constant_values=7)
    print(pad.pd.engine.name, np.array_equal(pad.execute(x), expected))
    dst = MemoryDesc((3, 7, 6), "bf16", "aBc4b")
    testing.check(PadDesc(MemoryDesc(x.shape, "u8", "acb"), (0, 2, 1), (1, 0, 2), dst), name)
testing.check_engine(get_engine("gather"), count=24)
"""


def run(*arguments, path=None):
    paths = [str(Path(primitives.__file__).parents[1]), *([str(path)] if path else [])]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(paths)}
    done = subprocess.run(
        [sys.executable, *arguments], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_example_package_installs_and_runs(tmp_path):
    source, site = shutil.copytree(EXAMPLES / "plugin", tmp_path / "plugin"), tmp_path / "site"
    offline = "--no-index", "--no-deps", "--no-build-isolation"
    run("-m", "pip", "install", *offline, "--target", site, source)
    lines = run("-W", "error", "-c", USER, path=site).splitlines()
    assert lines == ["simple", "masks True", "cpu True", "reference True", "gather True"]
    assert "  gather: on cpu\n" in run("-m", "primitives", "info", path=site)


def test_the_examples_use_public_names_only():
    public = {"memory": memory, "primitives": primitives, "primitives.plan": primitives.plan}
    for file in EXAMPLES / "graph_runner.py", *EXAMPLES.glob("plugin/*/*.py"):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] in public:
                assert {name.name for name in node.names} <= set(public[node.module].__all__)
            if isinstance(node, ast.Attribute) and node.attr.startswith("_"):
                assert ast.unparse(node.value) == "self"


def test_the_graph_runner_matches_numpy_and_says_what_it_saved():
    dense, unet = run("-W", "error", EXAMPLES / "graph_runner.py").splitlines()
    assert f"from Python, C{', Numba' * bool(find_spec('numba'))}, in" in dense
    nbytes = sum(4 * (24 + 12 * layer) * 32 * 32 * 4 for layer in range(1, 7))
    assert f"Not moved: {nbytes:,} of its concats' {nbytes:,} bytes" in dense
    # The last concat writes 80 padded channels. The others' sources all lie in place.
    saved = sum(4 * c * side * side * 4 for c, side in [(32, 16), (56, 32), (104, 64)])
    assert f"Not moved: {saved:,} of its concats' {saved + 4 * 80 * 64 * 64 * 4:,} bytes" in unet


class Narrow(General):
    name = "narrow"

    def init(self):
        if self.engine.name != "cpu":
            raise Unimplemented("it is for the CPU")
        super().init()


def test_a_registered_implementation_comes_first_whatever_the_cache_holds(registry):
    descs, arrays = matrices(3, 5)
    op = ConcatDesc(descs, 1)
    before = op.init().build()
    for _ in range(2):
        assert register_implementation(ConcatDesc, Narrow) is Narrow
    assert [op.init().name, op.init().name, before.pd.name] == ["narrow", "narrow", "simple"]
    assert op.init("reference").refusals == (("narrow", "it is for the CPU"),)
    assert_array_equal(op.init().build().execute(arrays), before.execute(arrays))
    ConcatDesc.implementations = ConcatDesc.implementations[1:]
    assert op.init().name == "simple"


def test_faulty_implementations_are_named(registry):
    class Idle(PrimitiveDesc):
        def init(self):
            pass

    with pytest.raises(TypeError, match="operation must be a subclass of OpDesc"):
        register_implementation(Idle, ConcatDesc)
    with pytest.raises(TypeError, match="PrimitiveDesc has no init"):
        register_implementation(ConcatDesc, PrimitiveDesc)
    register_implementation(ConcatDesc, Idle)
    with pytest.raises(TypeError, match="'Idle' has neither a plan nor a kernel"):
        ConcatDesc(matrices(3)[0], 1).init()


class Constant(PrimitiveDesc):
    def init(self):
        self.emit(lower_fill(self.dst, self.dst.dims, (0,), np.float32(self.op.value).tobytes()))


class FillDesc(OpDesc):
    implementations = (Constant,)

    def __init__(self, dst, value):
        self.describe([dst], [dst], value=value)


def test_the_cache_tells_an_operations_parameters_apart(engine):
    desc, x = MemoryDesc((3,), "f32"), np.ones(3, np.float32)
    for value in 0.0, -0.0, 2:
        result = FillDesc(desc, value).init(engine).build().execute(x)
        assert np.asarray(result).tobytes() == np.full(3, value, np.float32).tobytes()
    with pytest.raises(TypeError, match=r"value joins the cache's key, so it cannot be \[1\]"):
        FillDesc(desc, [1])


def test_an_attribute_cannot_slip_past_the_caches_key():
    class Careless(FillDesc):
        def __init__(self, dst, value):
            self.value = value

    with pytest.raises(AttributeError, match=r"pass value to describe\(\)"):
        Careless(MemoryDesc((3,), "f32"), 1)


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Makes a distribution with one entry point visible, and its module if it has one."""
    monkeypatch.setattr("primitives.engine._loaded", dict(primitives.engine._loaded))
    monkeypatch.syspath_prepend(tmp_path)

    def install(name, source=None):
        module, info = f"plug_{tmp_path.name}_{name}", tmp_path / f"{name}-1.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Name: {name}\nVersion: 1\n")
        (info / "entry_points.txt").write_text(f"[primitives.engines]\n{name} = {module}:make\n")
        if source:
            (tmp_path / f"{module}.py").write_text(source)

    return install


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (None, "ModuleNotFoundError: No module named"),
        ("def make(:", "SyntaxError"),
        ("raise OSError('libtoy.so is missing')", "OSError: libtoy.so is missing"),
        ("raise SystemExit('no licence')", "SystemExit: no licence"),
        ("other = 1", "has no attribute 'make'"),
        ("make = str", "returns str, not an Engine"),
    ],
)
def test_a_broken_plug_in_gives_its_reason_and_harms_no_other(install, source, reason):
    install("broken", source)
    install("cpu", "raise SystemExit")
    install("sound", "from tests.embedding.toys import ToyEngine as make")
    for _ in range(2):
        with pytest.raises(EngineUnavailable, match=f"engine 'broken' failed to load: .*{reason}"):
            get_engine("broken")
    assert isinstance(get_engine("sound"), ToyEngine)
    assert get_engine("sound") is get_engine("sound", device=np.int8(0))
    assert get_engine("cpu").name == "cpu"
    with pytest.raises(ValueError, match=r"no engine 'gpu', only cpu, .*sycl, broken, sound"):
        get_engine("gpu")


@pytest.mark.parametrize(("name", "package"), [("cuda", "cuda"), ("sycl", "dpctl")])
def test_a_missing_extra_says_what_to_install(name, package):
    script = f"""if True:
        import sys, primitives
        sys.modules[{package!r}] = None
        try:
            primitives.get_engine({name!r})
        except primitives.EngineUnavailable as error:
            print(error)
    """
    assert f"tensor-primitives[{name}]" in run("-c", script)


@pytest.mark.parametrize(
    ("name", "device", "error", "message"),
    [
        ("cpu", 1, ValueError, "has only device 0, not 1"),
        ("cpu", -1, ValueError, "device is -1"),
        ("cpu", "0", TypeError, "device must be an integer"),
        (None, 0, TypeError, "name is a string"),
    ],
)
def test_a_bad_name_or_device_is_refused(name, device, error, message):
    with pytest.raises(error, match=message):
        get_engine(name, device=device)


def test_an_engines_own_allocator_serves_results_and_temporaries():
    given = []

    class Counting(type(get_engine("reference"))):
        def allocate(self, desc):
            given.append(super().allocate(desc))
            return given[-1]

    x = np.arange(6)
    desc = MemoryDesc.from_array(x)
    reverse = primitives.ReorderDesc(MemoryDesc.from_array(x[::-1]), desc).init(Counting()).build()
    assert [reverse.execute(x[::-1])] == given
    assert reverse.execute(x[::-1], x).tolist() == [5, 4, 3, 2, 1, 0]
    assert len(given) == 2


def test_an_unfinished_operation_is_told_what_it_lacks():
    class Bare(primitives.OpDesc):
        def __init__(self, *descs):
            if descs:
                self.describe(descs, descs)

    with pytest.raises(TypeError, match=r"Bare has not called describe"):
        Bare().init()
    with pytest.raises(primitives.Unimplemented, match="`implementations` are empty"):
        Bare(MemoryDesc((2,), "u8")).init()
