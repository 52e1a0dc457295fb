"""The public names and signatures, which must keep working for ever.

A line of api.txt may be added, but not changed or removed. `python -m tests.test_api` prints them.
"""

import enum
import functools
import importlib
import inspect
from pathlib import Path

import pytest

from memory import MemoryDesc
from primitives import ConcatDesc, cache

PINNED = Path(__file__).with_name("api.txt")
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
    return str(inspect.Signature(bare)).replace("=NOTHING", "=...")  # A default that attrs makes.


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


def entries(module):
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
        for member, found in members(cls, exported).items():
            if inspect.isfunction(found) or inspect.ismethod(found):
                yield f"{path}.{member}{parameters(found)}", None if member in PROTOCOLS else found
            else:
                is_property = isinstance(found, property | functools.cached_property)
                yield f"{path}.{member}", found if is_property else None


def module_of(line):
    """The longest module that the line's name lies within."""
    return max([module for module in MODULES if line.startswith(f"{module}.")], key=len)


@pytest.fixture(params=MODULES)
def module(request):
    if framework := MODULES[request.param]:
        pytest.importorskip(framework)
    return request.param


def test_the_names_and_signatures_are_the_pinned_ones(module):
    pinned = [line for line in PINNED.read_text().splitlines() if module_of(line) == module]
    assert [line for line, _ in entries(module)] == pinned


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
