"""Lets clang compile a C file in one piece, while the file is screened for loops that may gain.

clang is asked to write out its IR once the scalars are in registers, which is early and costs it almost nothing. If no
loop passes the screen, as in most files, the result is clang's own and neither LLVM nor the optimiser is loaded.
"""

import os
import time
from collections.abc import Callable

from lowtide.frontends.c.cc import outputs
from lowtide.frontends.c.cc.jobs import ClangJob
from lowtide.frontends.c.cc.system import read


def can_screen(job: ClangJob) -> bool:
    """Returns whether the job can be stopped and begun again at little cost. Parsing C++ costs too much."""
    return job.language in ("c", "cpp-output") and job.has_source_file and not job.matching("--?(print|ir-dump)-.*")


def compile_unless_promising(job: ClangJob, folder: str) -> int | None:
    """Returns the job's exit status, or None if it was stopped because one of its loops may gain."""
    dumps, output, messages = (f"{folder}/{name}" for name in ("dumps", "whole.o", "messages"))
    os.mkdir(dumps)
    watched = job.writing(output).adding("-mllvm", "-print-before=ipsccp", "-mllvm", f"-ir-dump-directory={dumps}")
    with watched.started(messages) as process:
        if _is_promising(_functions(dumps, process.has_ended)):
            return None
        status = process.wait()
    outputs.show(read(messages))
    if status == 0 and os.path.exists(output):
        outputs.publish(read(output), job.output or "-")
    return status


def _functions(dumps: str, has_ended: Callable[[], bool]) -> str:
    """Waits for the IR as far as its attributes, which follow the last function."""
    while True:
        is_last = has_ended()
        text = b"".join(read(f"{dumps}/{name}") for name in os.listdir(dumps))
        if is_last or b"\nattributes #" in text:
            return text.partition(b"\n!llvm.")[0].decode(errors="replace")
        time.sleep(0.002)


def _is_promising(text: str) -> bool:
    if "\n  br " not in text:
        return False
    from lowtide.frontends.c.importer.llvm_text import Module
    from lowtide.frontends.c.importer.screen import Screen

    try:
        return Screen(Module(text)).may_gain()
    except Exception:  # The full path meets the same bug, and reports it.
        return True
