"""Runs the linker's job."""

import os
import sys

from lowtide.frontends.c import clang
from lowtide.frontends.c.cc import outputs
from lowtide.frontends.c.cc.jobs import ClangJob


def link(job: ClangJob) -> int:
    """Runs the linker and returns its exit status."""
    words = list(job.words)
    if "-lc" in words:  # The threads were a library of their own before glibc 2.34.
        words.insert(words.index("-lc"), "-lpthread")
    if (plugin := job.value("-plugin")) and not os.path.exists(plugin):  # LLD needs no plugin for `-flto`.
        words[:1] = clang.LLD
    status = outputs.run_whole(ClangJob(words))
    if status > 0:
        print(f"lowtide: error: linker command failed with exit code {status}", file=sys.stderr)
    return status
