"""An example plug-in, built on public names only. Importing it registers its implementation."""

from primitives import ConcatDesc, register_implementation
from primitives_extras.masks import MaskConcat
from primitives_extras.pad import PadDesc

__all__ = ["MaskConcat", "PadDesc"]

register_implementation(ConcatDesc, MaskConcat)
