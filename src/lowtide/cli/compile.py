"""`lowtide compile`: a tensor program or a saved PyTorch model as a library, or C as affine MLIR."""

from collections.abc import Sequence
from pathlib import Path

from lowtide.errors import Error, failing_to


def run(words: Sequence[str], output: Path, header: Path | None, targets: Sequence[str]) -> None:
    """Compiles the file that `words` names. For C, the other words are options for clang."""
    if sources := [word for word in words if word.endswith(".c")]:
        from lowtide.frontends import c

        if output.suffix != ".mlir" or header or targets or len(sources) > 1:
            raise Error("from C, this command makes one .mlir of one file; `lowtide cc` makes objects and programs")
        text = c.affine_text(sources[0], [word for word in words if word not in sources])
        with failing_to(f"write {output}"):
            output.write_text(text, encoding="utf-8")
    elif len(words) > 1:
        raise Error(f"give one .mlir or .pt2 file, and no other options; there is also '{words[1]}'")
    else:
        from lowtide.frontends.tensor.library import targets_named, write_library
        from lowtide.program.models import reader_for

        file, cpus = Path(words[0]), targets_named(",".join(targets) or None)
        try:
            write_library(file, output, cpus, header, reader_for(file))
        except Error as error:
            if file.suffix in (".mlir", ".pt2"):
                raise
            kinds = "a tensor program in a .mlir file, a PyTorch model in a .pt2 file, or C in a .c file"
            raise Error(f"{error}\nThis command takes {kinds}.") from None
