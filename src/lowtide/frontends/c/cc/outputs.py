"""An output appears whole or not at all, so that `make` finds nothing to trust after a failed or killed build."""

import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from lowtide.errors import failing_to
from lowtide.frontends.c.cc.jobs import ClangJob


def is_plain(output: str) -> bool:
    """Returns whether a new file may take the name, which is not so for a device, a pipe or a standard stream."""
    if output == "-" or os.path.dirname(output) in ("/dev", "/dev/fd", "/proc/self/fd"):
        return False
    return os.path.isfile(output) or not os.path.exists(output)


@contextmanager
def drafted(output: str) -> Iterator[Path]:
    """Yields a path with the output's base name. A file that is there at the end becomes the output.

    Before that, the files that a tool has named after it, as for `-Map=%.map`, move to the output's folder.
    """
    parent, name = Path(output).parent, Path(output).name
    with failing_to(f"write {output}"), tempfile.TemporaryDirectory("", ".lowtide-", parent) as folder:
        yield parent / Path(folder).name / name
        for each in sorted(os.listdir(folder), key=name.__eq__):
            os.replace(Path(folder, each), parent / each)


def run_whole(job: ClangJob) -> int:
    """Runs an assembler or a linker, which would otherwise write its output in place. Returns the exit status."""
    output = job.output
    if not output or not is_plain(output) or job.words.count(output) > 1:  # A linker refuses to replace an input.
        return job.run().returncode
    with drafted(output) as draft:
        if status := _run_on_draft(job.writing(draft), draft):
            draft.unlink(missing_ok=True)
    return status


def _run_on_draft(job: ClangJob, draft: Path) -> int:
    """A linker's dependency file is drafted too, and is made to name the output in place of the draft."""
    words = zip(job.words, [*job.words[1:], ""])
    names = [each[1] or after for word, after in words if (each := re.fullmatch("--?dependency-file(?:=(.+))?", word))]
    if not names:
        return job.run().returncode
    with tempfile.TemporaryDirectory(prefix="lowtide-") as folder:
        rules = Path(folder, "rules")
        status = ClangJob([*job.words, f"--dependency-file={rules}"]).run().returncode  # The last one counts.
        if status == 0 and rules.exists():
            rules.write_bytes(rules.read_bytes().replace(os.fsencode(f"{draft.parent.name}/"), b""))
            publish(rules, names[-1])
    return status


def publish(file: Path, output: str) -> None:
    if is_plain(output):
        with drafted(output) as draft:
            shutil.copyfile(file, draft)
    else:
        with failing_to(f"write {output}"):
            (sys.stdout.buffer.write if output == "-" else Path(output).write_bytes)(file.read_bytes())


def written(files: Mapping[str, bytes], folder: Path) -> list[Path]:
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return [folder / name for name in files]


def show(messages: bytes) -> None:
    sys.stderr.flush()
    sys.stderr.buffer.write(messages)
    sys.stderr.flush()


def discard(output: str) -> None:
    if is_plain(output):
        with suppress(OSError):
            os.remove(output)
