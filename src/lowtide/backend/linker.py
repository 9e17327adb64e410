"""Links an object file into a shared library, with a C compiler."""

import importlib.util
import platform
import shutil
import subprocess
import sys
from pathlib import Path

from lowtide.errors import Error
from lowtide.target import Target

LIBRARIES = ("-lm", "-lpthread")


def _compiler(target: Target) -> list[str] | None:
    machine = target.triple.partition("-")[0]
    if machine == platform.machine() and shutil.which("cc"):
        return ["cc"]
    if importlib.util.find_spec("ziglang"):
        return [sys.executable, "-P", "-m", "ziglang", "cc", "-target", f"{machine}-linux-gnu"]
    return None


def can_link(target: Target) -> bool:
    return _compiler(target) is not None


def link_library(code: Path, library: Path, target: Target) -> None:
    if (compiler := _compiler(target)) is None:
        machine = target.triple.partition("-")[0]
        raise Error(
            f"linking needs a `cc` for {machine} or Lowtide's extra `c`, and neither is installed; a .o needs neither"
        )
    command = [*compiler, "-shared", str(code), "-o", str(library), *LIBRARIES]
    finished = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    if finished.returncode:
        raise Error(f"linking failed: {finished.stderr.strip()}")
