"""Reads the 64-bit little-endian ELF object files that LLVM writes, and gives one of their sections new content."""

import struct
from collections.abc import Iterator, Sequence
from typing import BinaryIO, NamedTuple

HEADER, SECTION = struct.Struct("<16sHHIQQQIHHHHHH"), struct.Struct("<IIQQQQIIQQ")
SYMBOL, RELOCATION = struct.Struct("<IBBHQQ"), struct.Struct("<QIIq")
PROGBITS, SYMTAB, STRTAB, RELA, HASH, DYNAMIC, NOBITS, DYNSYM, FINI_ARRAY = 1, 2, 3, 4, 5, 6, 8, 11, 15
WRITE, ALLOC, EXECUTE = 1, 2, 4
FUNCTION = 2
Content = Sequence[bytes | memoryview]
"""Bytes that are written piece by piece, since there may be gigabytes of them."""


class Section(NamedTuple):
    name: int
    kind: int
    flags: int
    address: int
    offset: int
    size: int
    link: int = 0
    info: int = 0
    alignment: int = 8
    entry_size: int = 0


class Symbol(NamedTuple):
    name: int
    info: int
    visibility: int
    section: int
    """The number of the section that defines it, or 0 if another library does."""
    value: int
    size: int

    @property
    def is_local(self) -> bool:
        return not self.info >> 4

    @property
    def is_function(self) -> bool:
        return bool(self.section) and self.info & 15 == FUNCTION

    @property
    def is_exported(self) -> bool:
        return bool(self.section) and not self.is_local and not self.visibility


class Relocation(NamedTuple):
    offset: int
    kind: int
    symbol: int
    addend: int


def round_up(number: int, multiple: int) -> int:
    return number + -number % multiple


class ObjectFile:
    def __init__(self, code: bytes) -> None:
        self.code = code
        _, _, self.machine, _, _, _, self._table, *_, count, names = HEADER.unpack_from(code)
        self.sections = [Section(*SECTION.unpack_from(code, self._table + n * SECTION.size)) for n in range(count)]
        (symbols,) = (each for each in self.sections if each.kind == SYMTAB)
        self.symbols = [Symbol(*fields) for fields in SYMBOL.iter_unpack(self.content(symbols))]
        self._section_names, self._symbol_names = self.sections[names].offset, self.sections[symbols.link].offset

    def content(self, section: Section) -> bytes:
        is_zero = section.kind == NOBITS
        return bytes(section.size) if is_zero else self.code[section.offset : section.offset + section.size]

    def name(self, named: Section | Symbol) -> bytes:
        start = named.name + (self._section_names if isinstance(named, Section) else self._symbol_names)
        return self.code[start : self.code.index(0, start)]

    def number_of(self, name: str) -> int:
        return [*map(self.name, self.sections)].index(name.encode())

    def relocations(self, are_loaded: bool = True) -> Iterator[tuple[int, Relocation]]:
        """Yields each relocation of the loaded sections or of the others, with the number of its section."""
        for table in self.sections:
            if table.kind == RELA and bool(self.sections[table.info].flags & ALLOC) == are_loaded:
                yield from ((table.info, Relocation(*each)) for each in RELOCATION.iter_unpack(self.content(table)))

    def write(self, file: BinaryIO, name: str, content: Content) -> None:
        """Writes the object file with other content in the named section."""
        number = self.number_of(name)
        section = self.sections[number]
        head = bytearray(self.code.ljust(round_up(len(self.code), section.alignment), b"\0"))
        moved = section._replace(offset=len(head), size=sum(map(len, content)))
        SECTION.pack_into(head, self._table + number * SECTION.size, *moved)
        file.writelines([head, *content])
