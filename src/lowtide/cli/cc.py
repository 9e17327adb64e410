"""`lowtide cc` and `lowtide c++` run the jobs that clang's driver plans, and take part in those that compile."""

import os
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from lowtide.errors import failing_to
from lowtide.frontends.c import clang
from lowtide.frontends.c.cc import jobs, openmp, outputs, runtimes
from lowtide.frontends.c.cc.compile import LANGUAGES, OWN_OPTIONS, compile, remarks_asked, why_not_optimised
from lowtide.frontends.c.cc.jobs import ClangJob
from lowtide.frontends.c.cc.link import link
from lowtide.frontends.c.cc.system import scratch_folder

_DRY_RUNS = {"-###", "-fdriver-only"}
_WITHOUT_LIBC = {"-nostdlib", "-nodefaultlibs", "-nolibc"}
"""The flags that leave out the C library, and so rule out threads. The driver does not pass them to a compile job."""


def run(arguments: Sequence[str], *, is_cpp: bool = False) -> int:
    """Returns the exit status."""
    sys.stderr = sys.stderr or open(os.devnull, "w")  # noqa: SIM115  # It is None if the build has closed it.
    mode = ["--driver-mode=g++"] if is_cpp else []
    if _DRY_RUNS.intersection(arguments):
        return ClangJob([*clang.COMMAND, *mode, *arguments]).run()
    with _unwinding_when_terminated(), ExitStack() as stack:
        with failing_to("make a temporary folder"):
            folder = stack.enter_context(scratch_folder())
        plan = jobs.plan([*mode, *arguments], folder)
        lacking, words = runtimes.lacking(plan.jobs), ClangJob(arguments).without(*OWN_OPTIONS).words
        if lacking and (compiler := runtimes.system_compiler(lacking, words, is_cpp)):
            _remark(plan.jobs[0], f"{lacking[0].purpose} leaves this to {compiler}{lacking[0].remedy}")
            return ClangJob([compiler, *words]).run()
        outputs.show(plan.messages)
        planned = [openmp.completed(job, folder) for job in plan.jobs]
        has_libc = _WITHOUT_LIBC.isdisjoint(arguments) and all("-lc" in job.words for job in plan.jobs if job.is_link)
        if status := plan.status or _run_all(planned, has_libc, folder):
            for each in lacking:
                print(f"lowtide: note: {each.advice}", file=sys.stderr)
        return status


@contextmanager
def _unwinding_when_terminated() -> Iterator[None]:
    """Makes SIGTERM stop the job that is running and remove the temporary files, as Ctrl-C does."""
    saved = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, saved)


def _run_all(planned: Sequence[ClangJob], has_libc: bool, folder: str) -> int:
    """Runs the jobs and returns the exit status. As with clang, a failure stops only the jobs that need its output."""
    result, unmade = 0, set[str | None]()
    for number, job in enumerate(planned):
        status = 1
        if (unmade - {job.output}).isdisjoint(job.words):
            status = _run(job, has_libc, f"{folder}/{number}")
            if status and job.output and job.words.count(job.output) == 1:
                outputs.discard(job.output)
        if status < 0:
            print(f"lowtide: error: {job.words[0]} was stopped: {signal.strsignal(-status)}", file=sys.stderr)
        if status:
            result = result or max(status, 1)
            unmade.add(job.output)
    return result


def _run(job: ClangJob, has_libc: bool, folder: str) -> int:
    if job.is_link:
        return link(job)
    plain = job.without(*OWN_OPTIONS)
    if job.language in LANGUAGES:
        reason = why_not_optimised(job) if has_libc else "the program has no C library (see -nostdlib)"
        if reason is None:
            os.mkdir(folder)
            return compile(plain, remarks_asked(job), folder)
        _remark(job, reason)
    return plain.run() if job.language else outputs.run_whole(plain)


def _remark(job: ClangJob, reason: str) -> None:
    if "pass-missed" in remarks_asked(job):
        print(f"lowtide: remark: every loop is left as it is because {reason} [-Rpass-missed=lowtide]", file=sys.stderr)
