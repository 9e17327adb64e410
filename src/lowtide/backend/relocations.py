"""The relocations that LLVM's position-independent code has, by their numbers in each architecture's ELF ABI."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

from lowtide.errors import Error

STUB_SIZE = 16
Patch = Callable[[int, int], int]
"""Maps the address that is wanted and the address of a 32-bit word to the bits that are set in that word."""


@dataclass(frozen=True)
class Machine:
    absolute: int
    """The type of a 64-bit address, which only the system's loader can fill in."""
    relative: int
    imported: int
    """The types that tell the system's loader to write an address in this library, and one in another."""
    patches: Mapping[int, Patch]
    through_table: Collection[int]
    """The types that want a symbol's slot in the global offset table, and not the symbol."""
    stub: bytes
    """The code that jumps to the address in a slot."""
    stub_relocations: Sequence[tuple[int, int, int]]
    """The offset, type and addend of each of the stub's references to its slot."""


def _signed(number: int, bits: int) -> int:
    if not -(1 << bits - 1) <= number < 1 << bits - 1:
        raise Error("the program's code is too large for one library")
    return number & (1 << bits) - 1


def _distance(target: int, place: int) -> int:
    return _signed(target - place, 32)


def _branch(target: int, place: int) -> int:
    return _signed((target - place) >> 2, 26)


def _page(target: int, place: int) -> int:
    pages = _signed((target >> 12) - (place >> 12), 21)
    return (pages & 3) << 29 | (pages >> 2) << 5


def _within_page(size: int) -> Patch:
    return lambda target, _: (target & 0xFFF) // size << 10


_PC32, _PLT32, _GOT_RELATIVE = 2, 4, (9, 41, 42)
_X86_64 = Machine(
    absolute=1,
    relative=8,
    imported=6,
    patches=dict.fromkeys((_PC32, _PLT32, *_GOT_RELATIVE), _distance),
    through_table=_GOT_RELATIVE,
    stub=bytes.fromhex("ff2500000000").ljust(STUB_SIZE, b"\xcc"),  # jmp [rip + slot]
    stub_relocations=[(2, _PC32, -4)],
)

_PREL32, _ADRP, _JUMP26, _CALL26, _GOT_PAGE, _GOT_LOW = 261, 275, 282, 283, 311, 312
_ACCESS_SIZES = {277: 1, 278: 1, 284: 2, 285: 4, 286: 8, 299: 16, _GOT_LOW: 8}
"""The types for the low 12 bits of an address, in an `add` or a load or store, with the unit that each counts in."""
_AARCH64 = Machine(
    absolute=257,
    relative=1027,
    imported=1025,
    patches={_PREL32: _distance, _ADRP: _page, _GOT_PAGE: _page, _JUMP26: _branch, _CALL26: _branch}
    | {kind: _within_page(size) for kind, size in _ACCESS_SIZES.items()},
    through_table=(_GOT_PAGE, _GOT_LOW),
    stub=bytes.fromhex("10000090 110240f9 20021fd6 1f2003d5"),  # adrp x16, slot; ldr x17, [x16, slot]; br x17; nop
    stub_relocations=[(0, _GOT_PAGE, 0), (4, _GOT_LOW, 0)],
)

MACHINES = {62: _X86_64, 183: _AARCH64}
"""Each architecture, by the number that an ELF header gives it."""
