"""Records where a program came from. A pickle holds that source, so it opens on any CPU and in any later release."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lowtide.errors import Error
from lowtide.text.source import decode


def _stamp(path: Path) -> tuple[int, int] | None:
    with suppress(OSError, ValueError):
        return (status := path.stat()).st_mtime_ns, status.st_size
    return None


@dataclass(frozen=True)
class Origin:
    name: str
    text: str | None = None
    """This is None for a file, whose text is not kept in memory."""
    absolute: Path = Path()
    stamp: tuple[int, int] | None = None

    @staticmethod
    def of(source: str | Path) -> "Origin":
        if isinstance(source, str) and ("{" in source or "\n" in source):
            return Origin("<text>", source)
        return Origin(str(source), None, Path(source).absolute(), _stamp(Path(source)))

    @property
    def path(self) -> Path:
        return Path(self.name)

    @property
    def is_c(self) -> bool:
        return self.text is None and self.path.suffix == ".c"

    @property
    def is_model(self) -> bool:
        return self.text is None and self.path.suffix == ".pt2"

    def recipe(self, *function: str) -> tuple[Any, ...]:
        from lowtide.program import restore

        if self.is_model:
            raise Error(f"a program from {self.name} cannot be pickled; compile it to a library, and load that")
        if self.is_c:
            raise Error(
                f"a program from C cannot be pickled, since {self.name} may include other files; compile it again"
            )
        if self.text is None and (self.stamp is None or _stamp(self.absolute) != self.stamp):
            raise Error(f"the program cannot be pickled, because {self.name} has changed since it was compiled")
        text = decode(self.absolute.read_bytes(), self.name) if self.text is None else self.text
        return restore, (self.name, text, *function)
