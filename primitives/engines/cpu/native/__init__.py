"""The extension that is built from the C++ in these folders."""

from primitives.engines.cpu.native._tensor_primitives import *  # noqa: F403
