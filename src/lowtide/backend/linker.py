"""Links one of Lowtide's object files into a shared library, for x86-64 or AArch64, with no tools on the machine.

    headers, tables, .rodata | .text, .plt | .data, .got, .dynamic | .debug_*, names, sections | the large section
           read only            executable         writable                   not loaded              read only

Each address equals its offset in the file. The large section comes last, so its size puts nothing out of the code's
reach, and a file that is cut short there still loads and can say so. The C library's symbols are imported without
versions, so the result also loads on a system older than this one.
"""

import struct
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import BinaryIO

from lowtide.backend import elf
from lowtide.backend.elf import ALLOC, EXECUTE, WRITE, Content, ObjectFile, Section, Symbol, round_up
from lowtide.backend.relocations import MACHINES, STUB_SIZE
from lowtide.errors import InternalError

NEEDED = (b"libm.so.6", b"libpthread.so.0", b"libc.so.6")
BUILTINS = b"libgcc_s.so.1"
"""This has the routines, such as `__divti3`, that LLVM calls for the rare operation that a CPU lacks."""
PAGE = 1 << 16
"""The largest page that Linux uses on either architecture."""
_SEGMENT = struct.Struct("<IIQQQQQQ")
_LOAD, _DYNAMIC, _STACK = 1, 2, 0x6474E551
_SEGMENTS, _SHARED_LIBRARY = 6, 3
_PERMISSIONS = {0: 4, EXECUTE: 5, WRITE: 6}
"""The flags of a segment, for those of its sections."""
_TAGS = {
    "NEEDED": 1,
    "HASH": 4,
    "STRTAB": 5,
    "SYMTAB": 6,
    "RELA": 7,
    "RELASZ": 8,
    "RELAENT": 9,
    "STRSZ": 10,
    "SYMENT": 11,
    "FINI_ARRAY": 26,
    "FINI_ARRAYSZ": 28,
}


@dataclass
class _Strings:
    content: bytearray = field(default_factory=lambda: bytearray(1))

    def add(self, text: bytes) -> int:
        self.content += text + b"\0"
        return len(self.content) - len(text) - 1


def link_library(code: ObjectFile, file: BinaryIO, large: str | None = None, content: Content = ()) -> None:
    """Writes the library, with `content` in place of that of the section named `large`, if there is one."""
    file.writelines([_Linker(code, code.number_of(large) if large else 0, sum(map(len, content))).image(), *content])


class _Linker:
    def __init__(self, code: ObjectFile, large: int, large_size: int) -> None:
        self._code, self._machine, self._relocations = code, MACHINES[code.machine], [*code.relocations()]
        self._large, self._large_size = large, large_size
        self._image = bytearray(elf.HEADER.size + _SEGMENTS * _SEGMENT.size)
        self._sections, self._section_names = [Section(0, 0, 0, 0, 0, 0, alignment=0)], _Strings()
        self._places: dict[int | str, int] = {}
        """The number in the library of each section: the object's by their numbers, and the linker's by name."""
        self._segments: list[tuple[int, int, int, int]] = []

        symbols, kinds = code.symbols, self._machine.through_table
        self._imports = [
            *dict.fromkeys(each.symbol for _, each in self._relocations if not symbols[each.symbol].section)
        ]
        self._dynamic = [0, *self._imports, *(n for n, symbol in enumerate(symbols) if symbol.is_exported)]
        indirect = (each.symbol for _, each in self._relocations if each.kind in kinds)
        self._slots = {symbol: n for n, symbol in enumerate(dict.fromkeys([*self._imports, *indirect]))}
        """The place of each symbol in the global offset table. Imports have the same place among the stubs."""
        self._strings = _Strings()
        self._names = [self._strings.add(code.name(symbols[n])) if n else 0 for n in self._dynamic]
        has_builtin = any(code.name(symbols[n]).startswith(b"__") for n in self._imports)
        self._needed = [*map(self._strings.add, (*NEEDED, BUILTINS) if has_builtin else NEEDED)]

    def image(self) -> bytearray:
        """Returns all of the file that comes before the large section."""
        self._lay_out()
        self._fill(".rela.dyn", b"".join(self._relocate()))
        self._fill(".dynsym", b"".join(map(self._symbol, self._dynamic, self._names)))
        self._fill(".dynamic", self._dynamic_table())
        self._relocate_debug_info()
        self._write_headers()
        return self._image

    # Layout

    def _add(self, key: int | str, name: bytes, section: Section, content: bytes) -> None:
        start = round_up(len(self._image), max(section.alignment, 1))
        self._image += bytes(start - len(self._image)) + content
        self._places[key] = len(self._sections)
        address = start if section.flags & ALLOC else 0
        self._sections.append(section._replace(name=self._section_names.add(name), address=address, offset=start))

    def _own(self, name: str, kind: int, flags: int, content: bytes, link: str = "", **fields: int) -> None:
        section = Section(0, kind, flags, 0, 0, len(content), self._places.get(link, 0), **fields)
        self._add(name, name.encode(), section, content)

    def _segment(self, flags: int, start: int, add_own: Callable[[], None]) -> None:
        self._image += bytes(max(start - len(self._image), 0))
        for number, each in enumerate(self._code.sections):
            if each.flags & (ALLOC | WRITE | EXECUTE) == ALLOC | flags and number != self._large:
                name = self._code.name(each)
                kind = elf.FINI_ARRAY if name.startswith((b".dtors", b".fini_array")) else elf.PROGBITS
                section = each._replace(kind=kind, flags=ALLOC | flags, link=0, info=0)
                self._add(number, name, section, self._code.content(each))
        add_own()
        self._segments.append((_LOAD, _PERMISSIONS[flags], start, len(self._image) - start))

    def _lay_out(self) -> None:
        def tables() -> None:
            count = len(self._dynamic)
            fixes = len(self._slots) + sum(each.kind == self._machine.absolute for _, each in self._relocations)
            chain = struct.pack(f"<{count + 3}I", 1, count, count - 1, 0, *range(count - 1))  # It has one bucket.
            symbols, fixes_size = bytes(count * elf.SYMBOL.size), fixes * elf.RELOCATION.size
            self._own(".dynstr", elf.STRTAB, ALLOC, bytes(self._strings.content))
            self._own(".dynsym", elf.DYNSYM, ALLOC, symbols, ".dynstr", info=1, entry_size=elf.SYMBOL.size)
            self._own(".hash", elf.HASH, ALLOC, chain, ".dynsym", entry_size=4)
            self._own(".rela.dyn", elf.RELA, ALLOC, bytes(fixes_size), ".dynsym", entry_size=elf.RELOCATION.size)

        def stubs() -> None:
            self._own(".plt", elf.PROGBITS, ALLOC | EXECUTE, self._machine.stub * len(self._imports))

        def writable() -> None:
            self._own(".got", elf.PROGBITS, ALLOC | WRITE, bytes(8 * len(self._slots)))
            self._own(".dynamic", elf.DYNAMIC, ALLOC | WRITE, self._dynamic_table(), ".dynstr", entry_size=16)

        self._segment(0, 0, tables)
        self._segment(EXECUTE, round_up(len(self._image), PAGE), stubs)
        self._segment(WRITE, round_up(len(self._image), PAGE), writable)

        for number, each in enumerate(self._code.sections):
            if self._code.name(each).startswith(b".debug"):
                self._add(number, self._code.name(each), each, self._code.content(each))
        self._name_functions()

        name = self._section_names.add(self._code.name(self._code.sections[self._large]) or b".large")
        names = self._section_names.content + b".shstrtab\0"
        self._own(".shstrtab", elf.STRTAB, 0, bytes(names))
        self._table = round_up(len(self._image), 8)
        start = round_up(self._table + (len(self._sections) + 1) * elf.SECTION.size, PAGE)
        self._image += bytes(start - len(self._image))
        self._places[self._large] = len(self._sections)
        self._sections.append(Section(name, elf.PROGBITS, ALLOC, start, start, self._large_size, alignment=64))
        dynamic = self._section(".dynamic")
        self._segments += [
            (_LOAD, _PERMISSIONS[0], start, self._large_size),
            (_DYNAMIC, _PERMISSIONS[WRITE], dynamic.address, dynamic.size),
            (_STACK, _PERMISSIONS[WRITE], 0, 0),
        ]

    def _section(self, key: int | str) -> Section:
        return self._sections[self._places[key]]

    def _fill(self, name: str, content: bytes) -> None:
        section = self._section(name)
        assert len(content) == section.size
        self._image[section.offset : section.offset + section.size] = content

    # Symbols

    def _slot(self, symbol: int) -> int:
        return self._section(".got").address + 8 * self._slots[symbol]

    def _address(self, number: int) -> int:
        """Returns where a symbol is, or for an imported one where its stub is."""
        if (symbol := self._code.symbols[number]).section:
            return self._section(symbol.section).address + symbol.value
        return self._section(".plt").address + STUB_SIZE * self._slots[number]

    def _symbol(self, number: int, name: int) -> bytes:
        symbol: Symbol = self._code.symbols[number]._replace(name=name)
        if symbol.section:
            symbol = symbol._replace(section=self._places[symbol.section], value=self._address(number))
        return elf.SYMBOL.pack(*symbol)

    def _name_functions(self) -> None:
        """Adds the table in which profilers and debuggers look up an address. Local symbols come first in it."""
        code, names = self._code, _Strings()
        numbers = [n for n, symbol in enumerate(code.symbols) if symbol.is_function]
        table = b"".join(self._symbol(n, names.add(code.name(code.symbols[n]))) for n in numbers)
        first_global = 1 + sum(code.symbols[n].is_local for n in numbers)
        self._own(".strtab", elf.STRTAB, 0, bytes(names.content))
        size = elf.SYMBOL.size
        self._own(".symtab", elf.SYMTAB, 0, bytes(size) + table, ".strtab", info=first_global, entry_size=size)

    def _relocate(self) -> list[bytes]:
        """Patches the code, and returns the relocations that are left for the system's loader."""
        machine, left = self._machine, []

        def patch(kind: int, place: int, target: int) -> None:
            if kind not in machine.patches:
                raise InternalError(f"the linker does not know relocations of type {kind}")
            (old,) = struct.unpack_from("<I", self._image, place)
            struct.pack_into("<I", self._image, place, old | machine.patches[kind](target, place))

        for symbol in self._slots:
            if symbol in self._imports:
                left.append((self._slot(symbol), machine.imported, self._dynamic.index(symbol), 0))
                for offset, kind, addend in machine.stub_relocations:
                    patch(kind, self._address(symbol) + offset, self._slot(symbol) + addend)
            else:
                left.append((self._slot(symbol), machine.relative, 0, self._address(symbol)))
        for number, each in self._relocations:
            place = self._section(number).address + each.offset
            target = (self._slot if each.kind in machine.through_table else self._address)(each.symbol) + each.addend
            if each.kind == machine.absolute:
                left.append((place, machine.relative, 0, target))
            else:
                patch(each.kind, place, target)
        return [elf.RELOCATION.pack(*each) for each in left]

    def _relocate_debug_info(self) -> None:
        for number, each in self._code.relocations(are_loaded=False):
            layout = "<Q" if each.kind == self._machine.absolute else "<I"  # The other kind is an offset in a section.
            place = self._section(number).offset + each.offset
            struct.pack_into(layout, self._image, place, self._address(each.symbol) + each.addend)

    # Headers

    def _dynamic_table(self) -> bytes:
        destructors = next((each for each in self._sections if each.kind == elf.FINI_ARRAY), self._sections[0])
        values: Mapping[str, int] = {
            "HASH": self._section(".hash").address,
            "STRTAB": self._section(".dynstr").address,
            "STRSZ": self._section(".dynstr").size,
            "SYMTAB": self._section(".dynsym").address,
            "SYMENT": elf.SYMBOL.size,
            "RELA": self._section(".rela.dyn").address,
            "RELASZ": self._section(".rela.dyn").size,
            "RELAENT": elf.RELOCATION.size,
            "FINI_ARRAY": destructors.address,
            "FINI_ARRAYSZ": destructors.size,
        }
        entries = [*(("NEEDED", name) for name in self._needed), *values.items()]
        return b"".join(struct.pack("<QQ", _TAGS[tag], value) for tag, value in entries) + bytes(16)

    def _write_headers(self) -> None:
        places = 0, elf.HEADER.size, self._table, 0, elf.HEADER.size
        tables = _SEGMENT.size, _SEGMENTS, elf.SECTION.size, len(self._sections), self._places[".shstrtab"]
        identity = self._code.code[:7], _SHARED_LIBRARY, self._code.machine, 1
        elf.HEADER.pack_into(self._image, 0, *identity, *places, *tables)
        for n, (kind, flags, start, size) in enumerate(self._segments):
            fields = kind, flags, start, start, start, size, size, PAGE if kind == _LOAD else 8
            _SEGMENT.pack_into(self._image, elf.HEADER.size + n * _SEGMENT.size, *fields)
        for n, section in enumerate(self._sections):
            elf.SECTION.pack_into(self._image, self._table + n * elf.SECTION.size, *section)
