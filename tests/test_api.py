"""The public names and signatures, which must keep working for ever.

api.txt records what has been released. The library may add names, add arguments with defaults, and
give defaults to arguments. `python -m tests.test_api` prints the record for the next release.
"""

import ast
import enum
import functools
import importlib
import inspect
import re
import sys
import types
from pathlib import Path
from typing import NamedTuple

import pytest

from memory import MemoryDesc
from primitives import ConcatDesc, cache

RELEASED = Path(__file__).with_name("api.txt").read_text().splitlines()
#: Each public module, and the framework that it needs.
MODULES = {
    "memory": None,
    "primitives": None,
    "primitives.plan": None,
    "primitives.testing": None,
    "primitives.integrations.dask": "dask.array",
    "primitives.integrations.onnx": "onnx",
    "primitives.integrations.torch": "torch",
}
#: Only the library makes these, so their constructors are its own affair.
GIVEN_OUT = {"Bound", "Primitive"}
PROTOCOLS = {"__array__", "__call__", "__dlpack__", "__dlpack_device__", "__getitem__"}
PROTOCOLS |= {"__contains__", "__iter__", "__len__"}


def is_ours(value):
    return value.__module__.partition(".")[0] in MODULES


def has_constructor(cls):
    if issubclass(cls, enum.Enum) or cls.__name__ in GIVEN_OUT:
        return False
    return issubclass(cls, tuple) or (inspect.isfunction(cls.__init__) and is_ours(cls.__init__))


def parameters(function):
    """With no annotations, which each version of Python and NumPy spells in its own way."""
    found = inspect.signature(function).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in found if p.name != "self"]
    text = str(inspect.Signature(bare)).replace("=NOTHING", "=...")  # A default that attrs makes.
    return re.sub(r"(?<==)<[^>]*>", lambda default: repr(default[0]), text)  # So that it parses.


def members(cls, exported):
    """The public members of a class, less those that it inherits from an exported one."""
    found = {}
    for base in reversed(cls.__mro__):
        if is_ours(base) and (base is cls or base not in exported):
            found |= dict.fromkeys(inspect.get_annotations(base)) | vars(base)
    names = {name for name in found if not name.startswith("_") or name in PROTOCOLS}
    if issubclass(cls, tuple):
        names -= set(cls._fields)  # Its constructor shows them.
    return {name: getattr(cls, name, None) for name in sorted(names)}


def entries(module, *, inherited=False):
    """Each public name as a line, and its object if that can have a docstring."""
    module = importlib.import_module(module)
    exported = [getattr(module, name) for name in module.__all__]
    for name, value in zip(module.__all__, exported, strict=True):
        path = f"{module.__name__}.{name}"
        cls = value if inspect.isclass(value) else type(value)
        if inspect.isfunction(value):
            yield path + parameters(value), value
            continue
        shown = parameters(cls) if value is cls and has_constructor(cls) else ""
        yield path + shown, None if isinstance(value, list) else value
        for member, found in members(cls, [] if inherited else exported).items():
            if inspect.isfunction(found) or inspect.ismethod(found):
                yield f"{path}.{member}{parameters(found)}", None if member in PROTOCOLS else found
            else:
                is_property = isinstance(found, property | functools.cached_property)
                yield f"{path}.{member}", found if is_property else None


def module_of(line):
    """The longest module that the line's name lies within."""
    return max([module for module in MODULES if line.startswith(f"{module}.")], key=len)


class Parameter(NamedTuple):
    name: str
    kind: str
    default: str | None = None


def read_parameters(text):
    found = ast.parse(f"def function{text or '()'}: pass").body[0].args
    names = [(x.arg, "positional-only") for x in found.posonlyargs]
    names += [(x.arg, "positional") for x in found.args]
    defaults = [None] * (len(names) - len(found.defaults)) + found.defaults
    for argument, kind, default in [
        (found.vararg, "variadic", None),
        *[(x, "keyword-only", d) for x, d in zip(found.kwonlyargs, found.kw_defaults, strict=True)],
        (found.kwarg, "variadic keyword", None),
    ]:
        if argument:
            names.append((argument.arg, kind))
            defaults.append(default)
    return [
        Parameter(name, kind, default and ast.unparse(default))
        for (name, kind), default in zip(names, defaults, strict=True)
    ]


def signature_breaks(released, current):
    old, new = ({p.name: p for p in read_parameters(text)} for text in (released, current))
    for name, was in old.items():
        if name not in new:
            yield f"{name} is gone"
        elif new[name].kind != was.kind:
            yield f"{name} was {was.kind}, and is {new[name].kind}"
        elif was.default not in (None, new[name].default):
            yield f"the default of {name} was {was.default}"
        elif "keyword" not in was.kind and list(new).index(name) != list(old).index(name):
            yield f"{name} has moved"
    if [name for name in new if name in old] != [name for name in old if name in new]:
        yield "the order has changed"
    for name, added in new.items():
        if name not in old and added.default is None:
            yield f"{name} is new, and has no default"


def signatures(lines):
    """By name. What is not called has an empty one."""
    return dict(re.fullmatch(r"([^(]*)(.*)", line).groups() for line in lines)


def breaks(released_lines, current_lines):
    """Each way in which the current API is more than an extension of the released one."""
    current = signatures(current_lines)
    for name, released in signatures(released_lines).items():
        is_class = name.rpartition(".")[2][0].isupper()  # It may gain its first constructor.
        if name not in current:
            yield f"{name} is gone"
        elif released and not current[name]:
            yield f"{name} has lost its signature"
        elif current[name] and not released and not is_class:
            yield f"{name} has become a function"
        else:
            yield from (f"{name}: {how}" for how in signature_breaks(released, current[name]))


def breaks_in(module, released_lines):
    return list(breaks(released_lines, [line for line, _ in entries(module, inherited=True)]))


@pytest.fixture(params=MODULES)
def module(request):
    if framework := MODULES[request.param]:
        pytest.importorskip(framework)
    return request.param


def test_the_released_names_and_signatures_still_hold(module):
    released = [line for line in RELEASED if module_of(line) == module]
    assert released
    assert breaks_in(module, released) == []


@pytest.mark.parametrize(
    ("released", "current"),
    [
        ("f(a)", "f(a); g(b); C; C.size"),
        ("f(a)", "f(a, b=1)"),
        ("f(a, /)", "f(a, b=1, /)"),
        ("f(a, *, c=2)", "f(a, b=1, *, c=2)"),
        ("f(*, a=1, c=3)", "f(*, a=1, b=2, c=3)"),
        ("f(*rest, **more)", "f(*rest, a=1, **more)"),
        ("f(a, b, *, c)", "f(a, b=(1, 2), *, c=None)"),
        ("C", "C(a=1)"),
    ],
)
def test_an_extension_is_allowed(released, current):
    assert list(breaks(released.split("; "), current.split("; "))) == []


@pytest.mark.parametrize(
    ("released", "current", "reason"),
    [
        ("f(); g()", "f()", "g is gone"),
        ("C; C.size", "C", "C.size is gone"),
        ("C.size", "C.size()", "C.size has become a function"),
        ("C.size()", "C.size", "C.size has lost its signature"),
        ("f(a, b=1)", "f(a)", "f: b is gone"),
        ("f(a, b=1)", "f(a, c=1)", "f: b is gone"),
        ("f(a, /)", "f(b, /)", "f: a is gone"),
        ("f(a, **more)", "f(a)", "f: more is gone"),
        ("f(a, b)", "f(b, a)", "f: a has moved"),
        ("f(a, c=3)", "f(a, b=2, c=3)", "f: c has moved"),
        ("f(a, *rest)", "f(a, b=2, *rest)", "f: rest has moved"),
        ("f(*, a, b)", "f(*, b, a)", "f: the order has changed"),
        ("f(a=1)", "f(a=2)", "f: the default of a was 1"),
        ("f(a=1)", "f(a=1.0)", "f: the default of a was 1"),
        ("f(*, a=None)", "f(*, a)", "f: the default of a was None"),
        ("f(a)", "f(*, a)", "f: a was positional, and is keyword-only"),
        ("f(a)", "f(a, /)", "f: a was positional, and is positional-only"),
        ("f(*, a)", "f(a)", "f: a was keyword-only, and is positional"),
        ("f(*a)", "f(**a)", "f: a was variadic, and is variadic keyword"),
        ("f(a)", "f(a, b)", "f: b is new, and has no default"),
        ("f(a)", "f(a, *, b)", "f: b is new, and has no default"),
        ("C", "C(a)", "C: a is new, and has no default"),
    ],
)
def test_any_other_change_is_refused(released, current, reason):
    assert reason in breaks(released.split("; "), current.split("; "))


def test_the_comparison_reads_a_module_as_its_users_meet_it(monkeypatch):
    sample = types.ModuleType("primitives.sample")
    monkeypatch.setitem(sys.modules, sample.__name__, sample)
    source = """if True:
        __all__ = ["Base", "Derived"]
        class Base:
            def moved_up(self, a, sentinel=object()): ...
        class Derived(Base):
            def changed(self, a=2): ...
    """
    exec(source, vars(sample))
    derived = "primitives.sample.Derived"
    released = [f"{derived}.moved_up(a)", f"{derived}.changed(a=1)", f"{derived}.removed"]
    assert breaks_in(sample.__name__, released) == [
        f"{derived}.changed: the default of a was 1",
        f"{derived}.removed is gone",
    ]


def test_what_the_library_hands_out_keeps_its_members():
    pd = ConcatDesc([MemoryDesc((2, 3, 4), "u8", "bca")] * 2, 0).init()
    assert (pd.perm, pd.iperm) == ((2, 0, 1), (1, 2, 0))
    assert pd.scratchpad["iptrs"]._fields == ("offset", "nbytes", "alignment")
    assert cache.info()._fields == ("hits", "misses", "size", "capacity")


def test_each_has_a_docstring(module):
    def is_documented(value):
        # A class must not borrow its base's, nor a named tuple get by on its generated one.
        text = vars(value).get("__doc__") if inspect.isclass(value) else inspect.getdoc(value)
        return text and not text.startswith(f"{getattr(value, '__name__', None)}(")

    assert [line for line, x in entries(module) if x is not None and not is_documented(x)] == []


if __name__ == "__main__":
    print(*[line for module in MODULES for line, _ in entries(module)], sep="\n")
