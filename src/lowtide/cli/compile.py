"""`lowtide compile`: a tensor program as a library, or C as affine MLIR."""

from collections.abc import Sequence
from pathlib import Path

from lowtide.errors import Error, failing_to


def run(words: Sequence[str], output: Path, header: Path | None, target: str | None) -> None:
    """Compiles the file that `words` names. For C, the other words are options for clang."""
    if sources := [word for word in words if word.endswith(".c")]:
        from lowtide.frontends import c

        if output.suffix != ".mlir" or header or target or len(sources) > 1:
            raise Error("from C, this command makes one .mlir of one file; `lowtide cc` makes objects and programs")
        text = c.affine_text(sources[0], [word for word in words if word not in sources])
        with failing_to(f"write {output}"):
            output.write_text(text, encoding="utf-8")
    elif len(words) > 1:
        raise Error(f"give one .mlir file, and no other options; there is also '{words[1]}'")
    else:
        from lowtide.frontends.tensor.library import write_library
        from lowtide.runtime import host

        file, cpu = Path(words[0]), host.named(target) if target else host.target()
        try:
            write_library(file, output, cpu, header)
        except Error as error:
            if file.suffix == ".mlir":
                raise
            raise Error(f"{error}\nThis command takes a tensor program in a .mlir file, or C in a .c file.") from None
