"""Writes functions on tensors as a library that needs no Python. `lowtide compile` and `lowtide.export` both end here.

`source` describes what goes in. `variants` compiles the functions for each CPU, and collects their constants in `data`.
`entries` writes the C functions that choose among those, and `header` declares them.
"""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from lowtide import garbage, text
from lowtide.backend import machine_code
from lowtide.backend.elf import ObjectFile
from lowtide.backend.linker import link_library
from lowtide.backend.variants import baseline, joined, testable
from lowtide.errors import Error, check_replaceable, failing_to
from lowtide.frontends.tensor.library.data import SECTION, Data
from lowtide.frontends.tensor.library.entries import entries, manifest_of
from lowtide.frontends.tensor.library.header import FIRST_LINE, header, identifier
from lowtide.frontends.tensor.library.source import Source, from_mlir
from lowtide.frontends.tensor.library.variants import compile_variant
from lowtide.runtime import host
from lowtide.target import Target

SUFFIXES = (".so", ".o", ".s", ".ll", ".mlir")


def targets_named(names: str | Sequence[str] | None) -> list[Target]:
    """Looks up CPUs by a list of names, or by names with commas between. Without any, it gives this machine's."""
    listed = names.split(",") if isinstance(names, str) else names
    targets = [host.named(name.strip()) for name in listed] if listed else [host.target()]
    if len({target.is_x86 for target in targets}) > 1:
        raise Error("one library cannot hold code for both x86-64 and AArch64; write one for each")
    return targets


def write_library(
    file: Path,
    output: Path,
    targets: Sequence[Target],
    header_file: Path | None = None,
    read: Callable[[Path], Source] = from_mlir,
) -> None:
    """Compiles a file to a library and its header."""
    if file.resolve() in (output.resolve(), (header_file or output.with_suffix(".h")).resolve()):
        raise Error(f"{file}, {output} and its header must be three different files")
    write_source(lambda: read(file), output, targets, header_file)


def write_source(make: Callable[[], Source], output: Path, targets: Sequence[Target], header_file: Path | None) -> None:
    """Calls `make` only once the files are known to be writable. If anything fails, both stay as they were."""
    if output.suffix not in SUFFIXES:
        raise Error(f"cannot tell what to write to {output}: its name must end in one of {', '.join(SUFFIXES)}")
    if output.suffix == ".mlir":
        if header_file:
            raise Error(f"{output} is a tensor program, which has no header")
        with _replacing(output) as file:
            file.write(text.show(make().module).encode() + b"\n")
        return
    if header_file is None:
        header_file, ours = output.with_suffix(".h"), FIRST_LINE.encode()
        check_replaceable(header_file, lambda content: content.startswith(ours), "name the header with --header")
    if header_file.resolve() == output.resolve():
        raise Error(f"the source, {output} and its header must be three different files")
    with _replacing(output) as file, _replacing(header_file) as declarations:
        source, prefix = make(), identifier(output.stem.removeprefix("lib") or "lib")
        with failing_to(f"write {output}"):
            _write_code(source, prefix, targets, output.suffix, file)
            file.flush()
        declarations.write(header(manifest_of(source, prefix), source).encode())


def _write_code(source: Source, prefix: str, targets: Sequence[Target], suffix: str, file: BinaryIO) -> None:
    manifest, data, base = manifest_of(source, prefix), Data(prefix), baseline(targets[0])
    best_first = sorted(dict.fromkeys(map(testable, targets)), key=lambda each: (-each.lanes, -len(each.features)))
    with garbage.without_collections():
        variants = [compile_variant(source, target, f"cpu{n}", data) for n, target in enumerate(best_first)]
        common = machine_code.llvm_ir(entries(source, manifest, variants, data), base)
        code = joined(common + data.declarations(manifest), [(each.module, each.target) for each in variants])
    code = data.defined_in(code, in_full=suffix in (".s", ".ll"))
    if suffix == ".so":
        link_library(ObjectFile(machine_code.object_code(code, base)), file, SECTION, data.pieces)
    elif suffix == ".o":
        ObjectFile(machine_code.object_code(code, base)).write(file, SECTION, data.pieces)
    else:
        file.write((code if suffix == ".ll" else machine_code.assembly(code, base)).encode())


@contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    """Yields a file that takes the place of the path once the block has succeeded. A device is written directly."""
    with failing_to(f"write {path}"):
        if path.exists() and not path.is_file():
            with path.open("wb") as file:
                yield file
            return
        with tempfile.TemporaryDirectory(dir=path.resolve().parent) as folder:
            (draft := Path(folder, "draft")).touch(0o777 if path.suffix == ".so" else 0o666)
            with draft.open("wb") as file:
                yield file
            draft.replace(path.resolve())
