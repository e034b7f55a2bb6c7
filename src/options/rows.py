"""The kinds of row in table.py, and what each column means."""

from __future__ import annotations

import enum
from dataclasses import KW_ONLY, dataclass

SAME = "the field's own name"
ANY_FLOAT = "any float"  # As a vector's dtype: fp16, bf16 or fp32, told apart at run time.
MAX_EXTENT = 2**30  # As View::max_extent.


class Role(enum.Flag):
    NONE = 0
    WRITTEN = enum.auto()  # The call writes it, so it may overlap no other tensor.
    RETURNED = enum.auto()  # Python allocates it for return_<field>=True, and returns it.
    MASK = enum.auto()  # It shapes the mask, so derive_block_mask takes it.
    MARKER = enum.auto()  # Python sets it to 1 when its keyword is given.


@dataclass(frozen=True)
class SpecFlag:
    """A feature that is compiled in: a member of Spec, and a key of deployment files."""

    key: str
    help: str = ""
    member: str = ""  # By default the key.


@dataclass(frozen=True)
class Range:
    """Both ends are allowed. So is zero, which is the default of every field."""

    least: float
    most: float = MAX_EXTENT
    remedy: str = ""  # By default it names both ends.


@dataclass
class Option:
    """One field of a struct of attnjit.h. None for a name means that there is none."""

    field: str
    help: str
    _: KW_ONLY
    cpp: str | None = SAME  # Its member of the public C++ struct.
    # Its member of the checked call. A forward call gains one for each vector and number that
    # leaves this out. With None, the checks in src/spec read the field themselves.
    call: str | None = SAME
    python: str | None = SAME  # Two integers with one keyword are a pair.
    cli: str | None = None  # A flag to generate.
    via: str | None = None  # For the manual: the hand-written flags that set it.
    sets: SpecFlag | None = None  # On when the field is given, or is not zero.
    roles: Role = Role.NONE
    forward_only: str = ""  # A backward call refuses it, with this remedy.

    def name(self, column: str | None) -> str | None:
        """What one of the columns `cpp`, `call` and `python` stands for."""
        return self.field if column == SAME else column


@dataclass
class Tensor(Option):
    """A tensor whose dtype and shape src/spec checks."""

    _: KW_ONLY
    dtype: str = ""  # With the role RETURNED, Python allocates it from these two.
    axes: tuple[str, ...] = ()


class Length(enum.Enum):
    """Of a vector. Each value is how errors explain it."""

    ANY = ""
    ONE = "since it is a single number"
    HEADS = "the number of heads"
    BATCH = "the batch size"
    STARTS = "one more than the batch size"


AXES = {
    Length.ANY: "n",
    Length.ONE: "1",
    Length.HEADS: "heads",
    Length.BATCH: "batch",
    Length.STARTS: "batch + 1",
}


@dataclass
class Vector(Tensor):
    """A contiguous tensor of one dimension, which the generated code checks in full."""

    _: KW_ONLY
    length: Length
    dtype: str = "int32"

    def __post_init__(self) -> None:
        self.axes = (AXES[self.length],)


@dataclass
class Flag(Option):
    """An integer that is true unless it is zero."""


@dataclass
class Number(Option):
    """A float or a double."""

    _: KW_ONLY
    range: Range | None = None
    sample: float | None = None  # What `attnjit tune` passes, to turn its Spec flag on.


@dataclass
class Integer(Number):
    """A signed integer."""


@dataclass
class Text(Option):
    """C++ source, or a name."""

    _: KW_ONLY
    call: str | None = None


@dataclass
class Other(Option):
    """A pointer or a count, which is read by hand."""

    _: KW_ONLY
    call: str | None = None
    python: str | None = None


@dataclass(frozen=True)
class Arguments:
    """The rows of one struct, under the headings that the manual gives them."""

    struct: str
    call: str  # The struct in src/spec that holds a checked call.
    groups: dict[str, list[Option]]
    sets: SpecFlag | None = None  # On in every such call.

    @property
    def rows(self) -> list[Option]:
        return [row for group in self.groups.values() for row in group]


@dataclass(frozen=True)
class DType:
    """Its constant in attnjit.h is ATTNJIT_ and its name."""

    name: str
    torch: str
    aliases: str = ""  # What else files and flags may call it, with spaces between.
    cpp: str = ""  # Its enumerator; by default the name.
