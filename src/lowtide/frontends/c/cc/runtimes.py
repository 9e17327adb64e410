"""The bundled clang comes without its runtime libraries, so a command that needs one goes to a compiler that has it.

That holds for compiling as well as linking, since instrumented code works only with its own compiler's library.
"""

import os
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lowtide.frontends.c import clang
from lowtide.frontends.c.cc import openmp
from lowtide.frontends.c.cc.jobs import ClangJob


class Runtime(NamedTuple):
    purpose: str
    of_clang: str
    of_gcc: str | None
    """If gcc finds this file, it has a library for the same options. None means that gcc never has one."""
    package: str
    remedy: str = ""
    """This ends the remark that a command was left to the system's compiler."""

    @property
    def advice(self) -> str:
        """Says what to install. A gcc that has the library is not suggested, since it must have refused the command."""
        import shutil

        gcc = shutil.which("gcc")
        may_gcc_help = self.of_gcc and not (gcc and _has([gcc], self.of_gcc))
        choices = f"clang and {self.package}" + (", or gcc" if may_gcc_help else "")
        return f"{self.purpose} needs a runtime library from the system's compiler; install {choices} (Debian's names)"


SANITIZERS = Runtime("-fsanitize", "libclang_rt.asan.a", "libasan.so", "libclang-rt-dev")
COVERAGE = Runtime("--coverage", "libclang_rt.profile.a", "libgcov.a", "libclang-rt-dev")
PROFILES = Runtime("profiling", "libclang_rt.profile.a", None, "libclang-rt-dev")
OPENMP = Runtime("-fopenmp", "libomp.so", "libgomp.so", "libomp-dev", " unless libomp 19 or later is installed")


def _checks(job: ClangJob, option: str) -> set[str]:
    return {name for each in job.matching(f"{option}=(.*)") for name in each[1].split(",")}


def _needs(job: ClangJob) -> Iterator[Runtime]:
    missing = {each[1] for each in job.matching(r".*/libclang_rt\.([a-z]+).*") if not os.path.exists(each[0])}
    if missing - {"profile", "builtins"} or (
        job.language and _checks(job, "-fsanitize") - _checks(job, "-fsanitize-trap")
    ):
        yield SANITIZERS
    if job.matching("-fprofile-instrument=.*|-u__llvm_profile_runtime"):
        yield PROFILES
    elif "profile" in missing or job.matching("-coverage-data-file=.*"):
        yield COVERAGE
    if job.matching("-fopenmp|-lomp") and openmp.installation() is None:
        yield OPENMP


def _has(compiler: Sequence[str], library: str | None) -> bool:
    """Returns whether a compiler finds a library.

    If not, it prints the bare name. Older clangs add the CPU to names.
    """
    import subprocess

    names = [library, library.removesuffix(".a") + f"-{os.uname().machine}.a"] if library else []
    commands = ([*compiler, f"-print-file-name={name}"] for name in names)
    return any(os.path.isabs(subprocess.run(each, capture_output=True, check=False).stdout) for each in commands)


def lacking(jobs: Sequence[ClangJob]) -> list[Runtime]:
    """Returns the libraries that the jobs need, now or when their code is linked, and the bundled clang cannot find."""
    needed = dict.fromkeys(runtime for job in jobs for runtime in _needs(job))
    return [each for each in needed if not _has(clang.COMMAND, each.of_clang)]


def system_compiler(runtimes: Sequence[Runtime], arguments: Sequence[str], is_cpp: bool) -> str | None:
    """Returns a compiler that has the libraries and accepts the arguments, or None if none is installed."""
    import shutil
    import subprocess

    for name in ("clang++", "g++") if is_cpp else ("clang", "gcc"):
        libraries = [each.of_clang if name.startswith("clang") else each.of_gcc for each in runtimes]
        if (path := shutil.which(name)) and all(_has([path], each) for each in libraries):
            trial = subprocess.run([path, "-###", *arguments], capture_output=True, close_fds=False, check=False)
            if trial.returncode == 0:
                return path
    return None
