"""Checks an engine or an implementation against the reference. It needs no test framework.

Each check raises an `AssertionError` that names the problem, the kind of call and the first
wrong element. The same seed gives the same problems and the same data.
"""

from primitives.testing.checks import check, check_engine, check_implementation
from primitives.testing.samples import problems

__all__ = ["check", "check_engine", "check_implementation", "problems"]
