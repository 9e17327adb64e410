"""Runs the linker's job."""

import os
import sys

from lowtide.frontends.c import clang
from lowtide.frontends.c.cc import outputs
from lowtide.frontends.c.cc.jobs import Job


def link(job: Job) -> int:
    """Returns the exit status."""
    words = list(job.words)
    if "-lc" in words:  # The threads were a library of their own before glibc 2.34.
        words.insert(words.index("-lc"), "-lpthread")
    if (plugin := job.value("-plugin")) and not os.path.exists(plugin):  # LLD needs no plugin for `-flto`.
        words[:1] = clang.LLD
    job, output = Job(words), job.output or "a.out"
    # A linker names its output in a dependency file, and refuses an output that is also an input.
    needs_its_name = job.matching("--?dependency-file.*") or words.count(output) > 1
    if outputs.is_plain(output) and not needs_its_name:
        with outputs.drafted(output) as draft:
            if status := job.writing(draft).run().returncode:
                draft.unlink(missing_ok=True)
    else:
        status = job.run().returncode
    if status > 0:
        print(f"lowtide: error: linker command failed with exit code {status}", file=sys.stderr)
    return status
