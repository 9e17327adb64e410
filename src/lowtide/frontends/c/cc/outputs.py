"""An output appears whole or not at all, so that `make` finds nothing to trust after a failed or killed build."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from lowtide.errors import failing_to
from lowtide.frontends.c.cc.jobs import ClangJob


def is_plain(output: str) -> bool:
    """Whether the name may be given to another file, which is not so for a device, a pipe or a standard stream."""
    if output == "-" or os.path.dirname(output) in ("/dev", "/dev/fd", "/proc/self/fd"):
        return False
    return os.path.isfile(output) or not os.path.exists(output)


@contextmanager
def drafted(output: str) -> Iterator[Path]:
    """Yields a path with the output's base name. A file that is there at the end becomes the output."""
    with failing_to(f"write {output}"), tempfile.TemporaryDirectory("", ".lowtide-", Path(output).parent) as folder:
        yield (draft := Path(folder, Path(output).name))
        if draft.exists():
            draft.replace(output)


def run_whole(job: ClangJob) -> int:
    """Runs an assembler or a linker, which would otherwise write its output in place. Returns the exit status."""
    output = job.output
    # A linker names its output in a dependency file, and refuses an output that is also an input.
    if not output or not is_plain(output) or job.matching("--?dependency-file.*") or job.words.count(output) > 1:
        return job.run().returncode
    with drafted(output) as draft:
        if status := job.writing(draft).run().returncode:
            draft.unlink(missing_ok=True)
    return status


def publish(file: Path, output: str) -> None:
    if is_plain(output):
        with drafted(output) as draft:
            shutil.copyfile(file, draft)
    else:
        with failing_to(f"write {output}"):
            (sys.stdout.buffer.write if output == "-" else Path(output).write_bytes)(file.read_bytes())


def discard(output: str) -> None:
    if is_plain(output):
        with suppress(OSError):
            os.remove(output)
