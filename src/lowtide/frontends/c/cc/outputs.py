"""An output appears whole or not at all, so that `make` finds nothing to trust after a failed or killed build."""

import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

from lowtide.errors import failing_to
from lowtide.frontends.c.cc.jobs import ClangJob
from lowtide.frontends.c.cc.system import read, scratch_folder, write


def is_plain(output: str) -> bool:
    """Returns whether a new file may take the name, which is not so for a device, a pipe or a standard stream."""
    if output == "-" or os.path.dirname(output) in ("/dev", "/dev/fd", "/proc/self/fd"):
        return False
    return os.path.isfile(output) or not os.path.exists(output)


@contextmanager
def drafted(output: str) -> Iterator[str]:
    """Yields a path with the output's base name. A file that is there at the end becomes the output.

    Before that, the files that a tool has named after it, as for `-Map=%.map`, move to the output's folder.
    """
    parent, name = os.path.split(output)
    with failing_to(f"write {output}"), scratch_folder(os.path.join(parent, ".lowtide-")) as folder:
        yield os.path.join(folder, name)
        for each in sorted(os.listdir(folder), key=name.__eq__):
            os.replace(os.path.join(folder, each), os.path.join(parent, each))


def run_whole(job: ClangJob) -> int:
    """Runs an assembler or a linker, which would otherwise write its output in place. Returns the exit status."""
    output = job.output
    if not output or not is_plain(output) or job.words.count(output) > 1:  # A linker refuses to replace an input.
        return job.run()
    with drafted(output) as draft:
        if status := _run_on_draft(job.writing(draft), draft):
            discard(draft)
    return status


def _run_on_draft(job: ClangJob, draft: str) -> int:
    """A linker's dependency file is drafted too, and is made to name the output in place of the draft."""
    words = zip(job.words, [*job.words[1:], ""])
    names = [each[1] or after for word, after in words if (each := re.fullmatch("--?dependency-file(?:=(.+))?", word))]
    if not names:
        return job.run()
    with scratch_folder() as folder:
        rules, drafts = f"{folder}/rules", os.path.basename(os.path.dirname(draft))
        status = ClangJob([*job.words, f"--dependency-file={rules}"]).run()  # The last one counts.
        if status == 0 and os.path.exists(rules):
            publish(read(rules).replace(os.fsencode(f"{drafts}/"), b""), names[-1])
    return status


def publish(content: bytes, output: str) -> None:
    if is_plain(output):
        with drafted(output) as draft:
            write(draft, content)
    elif output == "-":
        with failing_to("write -"):
            sys.stdout.buffer.write(content)
    else:
        with failing_to(f"write {output}"):
            write(output, content)


def written(files: Mapping[str, bytes], folder: str) -> list[str]:
    for name, content in files.items():
        write(f"{folder}/{name}", content)
    return [f"{folder}/{name}" for name in files]


def show(messages: bytes) -> None:
    sys.stderr.flush()
    sys.stderr.buffer.write(messages)
    sys.stderr.flush()


def discard(output: str) -> None:
    if is_plain(output):
        with suppress(OSError):
            os.remove(output)
