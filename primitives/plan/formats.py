"""Low-bit formats: codes, the groups that share a scale, and the rule that gives that scale."""

from __future__ import annotations

import enum
import reprlib
from typing import Any, NamedTuple, SupportsIndex, TypeAlias

import attrs
import numpy as np

from memory import DataType, MemoryDesc
from memory.common.checks import Ints, IntsLike, integers
from memory.common.lazy import cached_property
from memory.dtypes import DataTypeLike, is_integer, limits
from primitives.plan.blocks import BLOCKS, Block

#: The group of a whole dim: no size reaches it, so the same arithmetic serves.
WHOLE = 1 << 60

CODES = tuple(
    map(DataType, ["s8", "u8", "s4", "u4", "f8_e4m3", "f8_e5m2", "f4_e2m1", "s16", "u16", "s32"])
)
_SCALES = tuple(map(DataType, ["f32", "f16", "bf16", "f8_e4m3", "e8m0"]))


class Rule(enum.IntEnum):
    """How a group's scale comes about, in the order of the native one. See the reference engine."""

    GIVEN, LARGEST, RANGE, FLOOR, CEIL, NVFP4, Q8_0, Q4_0 = range(8)


@attrs.frozen(init=False, repr=False, slots=False)
class Format:
    """Codes of `dtype`, with one scale for each group: `value = (code - zero_point) * scale`.

    `group` has a size for each of a tensor's last dims, and -1 is a whole dim. Earlier dims have
    groups of 1, and the last group of a dim may be short. So `(-1,)` is a scale for each row, and
    `(128, 128)` one for each block. Where a format is asked for, a name such as `"q8_0"`,
    `"mxfp4"` or `"nvfp4"` does too.
    """

    dtype: DataType
    group: Ints
    scale_dtype: DataType
    zero_point: bool
    #: None, unless it is one of the named formats.
    name: str | None
    #: None where it can only be decoded.
    _rule: Rule | None = attrs.field(eq=False)
    _block: Block | None = attrs.field(eq=False)

    def __init__(
        self,
        dtype: DataTypeLike,
        group: IntsLike | SupportsIndex,
        *,
        scale_dtype: DataTypeLike = "f32",
        zero_point: bool = False,
    ) -> None:
        if isinstance(dtype, str) and dtype.lower() in NAMED:
            raise ValueError(f"{dtype!r} is a whole format: pass that name in place of a Format")
        codes, scales = _among("dtype", dtype, CODES), _among("scale_dtype", scale_dtype, _SCALES)
        sizes = integers("group", [group] if isinstance(group, int | np.integer) else group)  # type: ignore[arg-type]
        if any(size < 1 and size != -1 for size in sizes):
            raise ValueError(f"group is {sizes}, but each size is positive, or -1 for a whole dim")
        if not isinstance(zero_point, bool | np.bool_):
            raise TypeError(
                f"zero_point must be True or False, not {reprlib.repr(zero_point)}: "
                "their values go to quantize, as zero_points"
            )
        if zero_point and not is_integer(codes):
            raise ValueError(f"only integer codes have zero points, not {codes}")
        rule = Rule.RANGE if zero_point else Rule.CEIL if scales is DataType.e8m0 else Rule.LARGEST
        rule_or_none = None if codes is DataType.s32 else rule
        self.__attrs_init__(codes, sizes, scales, bool(zero_point), None, rule_or_none, None)

    @cached_property
    def _parts(self) -> tuple[str, ...]:
        """The tensors that hold it, in the order of a call."""
        if self._block:
            return ("data",)
        more = ("zero_points",) * self.zero_point + ("tensor_scale",) * (self._rule is Rule.NVFP4)
        return "data", "scales", *more

    def _groups(self, rank: int) -> Ints:
        """A group's size in each dim."""
        if len(self.group) > rank:
            raise ValueError(
                f"{self} has groups in {len(self.group)} dims, but the tensor has {rank}"
            )
        sizes = [WHOLE if size < 0 else min(size, WHOLE) for size in self.group]
        return (*[1] * (rank - len(sizes)), *sizes)

    def _descs(self, dims: Ints) -> dict[str, MemoryDesc]:
        """Those tensors, row-major, for elements of these dims."""
        counts = list(map(groups_in, dims, self._groups(len(dims))))
        if block := self._block:
            if dims[-1] % block.codes.size:
                raise ValueError(
                    f"the last dim has size {dims[-1]}, "
                    f"but {self} takes a multiple of {block.codes.size}"
                )
            return {"data": MemoryDesc((*dims[:-1], counts[-1] * block.nbytes), DataType.u8)}
        shapes: dict[str, Any] = {
            "data": (dims, self.dtype),
            "scales": (counts, self.scale_dtype),
            "zero_points": (counts, self.dtype),
            "tensor_scale": ((1,), DataType.f32),
        }
        return {part: MemoryDesc(*shapes[part]) for part in self._parts}

    def _require_encoder(self, computes: bool) -> None:
        if self._rule is None:
            raise ValueError(
                f"{self} can only be decoded" + ": q8_0 and q4_0 encode" * bool(self._block)
            )
        if not computes and (self._block or self._rule is Rule.NVFP4):
            raise ValueError(f"{self} computes its own scales, so it takes none")
        if computes and self.zero_point and limits(self.dtype)[0]:
            raise ValueError(f"a computed zero point needs unsigned codes, not {self.dtype}")
        if computes and self.zero_point and self.scale_dtype is DataType.e8m0:
            raise ValueError("a computed zero point needs scales that are finer than e8m0")

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash(repr(self))

    def __getstate__(self) -> dict[str, Any]:
        return {"name": self.name} if self.name else self._arguments()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(vars(NAMED[state["name"]] if "name" in state else Format(**state)))

    def _arguments(self) -> dict[str, Any]:
        given = {"scale_dtype": self.scale_dtype.name, "zero_point": self.zero_point}
        more = {name: value for name, value in given.items() if value not in ("f32", False)}
        return {"dtype": self.dtype.name, "group": self.group, **more}

    def __repr__(self) -> str:
        dtype, group, *more = self._arguments().items()
        named = "".join([f", {name}={value!r}" for name, value in more])
        return self.name or f"Format({dtype[1]!r}, {group[1]}{named})"


FormatLike: TypeAlias = Format | str


def groups_in(size: int, group: int) -> int:
    return (size + (group - 1)) // group


def read_format(given: FormatLike) -> Format:
    if isinstance(given, Format):
        return given
    if isinstance(given, str) and (found := NAMED.get(given.lower())):
        return found
    raise (ValueError if isinstance(given, str) else TypeError)(
        f"format {reprlib.repr(given)} is none of {' '.join(NAMED)}. "
        "Any other is a Format, as Format('s8', (-1,)) is for a scale in each row"
    )


def _among(argument: str, given: DataTypeLike, dtypes: tuple[DataType, ...]) -> DataType:
    if (dtype := DataType(given)) not in dtypes:
        raise ValueError(f"{argument} is {dtype}, but must be one of {' '.join(map(str, dtypes))}")
    return dtype


def _named(name: str, dtype: str, size: int, scale_dtype: str, rule: Rule | None) -> Format:
    found: Any = object.__new__(Format)
    types = DataType(dtype), DataType(scale_dtype)
    found.__attrs_init__(types[0], (size,), types[1], False, name, rule, BLOCKS.get(name))
    return found  # type: ignore[no-any-return]


NAMED = {
    entry[0]: _named(*entry)
    for entry in (
        ("mxfp4", "f4_e2m1", 32, "e8m0", Rule.FLOOR),
        ("mxfp4_ceil", "f4_e2m1", 32, "e8m0", Rule.CEIL),
        ("mxfp8", "f8_e4m3", 32, "e8m0", Rule.FLOOR),
        ("mxfp8_ceil", "f8_e4m3", 32, "e8m0", Rule.CEIL),
        ("nvfp4", "f4_e2m1", 16, "f8_e4m3", Rule.NVFP4),
        *[
            (name, "u8", block.codes.size, "f16", Rule.__members__.get(name.upper()))
            for name, block in BLOCKS.items()
        ],
    )
}

#: What NVFP4's tensor scale is the largest magnitude over: E4M3's largest value times E2M1's.
TENSOR_LARGEST = 448 * 6


class Coding(NamedTuple):
    """The step whose element is a group: it encodes a whole tensor, or decodes one.

    The *wide* tensor is the first source, or in decoding the destination. The plan's other tensors
    are the format's. Scales that are given are sources, and so come ahead of the codes.
    """

    format: Format
    encodes: bool
    computes: bool = False

    @property
    def names(self) -> tuple[str, ...]:
        """What each of the plan's tensors is, sources first."""
        data, *rest = self.format._parts
        if not self.encodes:
            return data, *rest, "wide"
        return ("wide", data, *rest) if self.computes else ("wide", *rest, data)

    @property
    def rule(self) -> Rule:
        return self.format._rule if self.computes and self.format._rule else Rule.GIVEN

    def __str__(self) -> str:
        scales = f", with scales {'computed' if self.computes else 'given'}" * self.encodes
        return f"{'encode' if self.encodes else 'decode'} {self.format}{scales}"
