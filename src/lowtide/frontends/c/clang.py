"""Runs the clang that the ziglang package carries, as a plain clang for this system."""

import subprocess
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

import llvmlite.binding as llvm

from lowtide.errors import Error

_PACKAGE = find_spec("ziglang")
if not (_PACKAGE and _PACKAGE.origin and find_spec("islpy")):
    raise Error("compiling C needs Lowtide's extra `c`: pip install 'lowtide[c]'")
_HOME = Path(_PACKAGE.origin).parent
COMMAND = (str(_HOME / "zig"), "clang", f"--target={llvm.get_process_triple()}", f"-resource-dir={_HOME / 'lib'}")
POOL_OPTIONS = ("--start-no-unused-arguments", "-pthread", "--end-no-unused-arguments")
"""To link with the pool of threads."""


class Failed(Error):
    """The message is clang's own."""


def run(arguments: Sequence[str | Path]) -> int:
    """On this process's own standard streams."""
    return subprocess.run([*COMMAND, *arguments], check=False).returncode


def output(arguments: Sequence[str | Path]) -> str:
    done = subprocess.run([*COMMAND, *arguments], capture_output=True, stdin=subprocess.DEVNULL, check=False)
    if done.returncode:
        raise Failed(done.stderr.decode(errors="replace").strip())
    return done.stdout.decode(errors="replace")


def llvm_ir(source: Path | str, options: Sequence[str]) -> str:
    """Before any optimisation. Asking for remarks makes clang keep source lines, without debug information."""
    wanted = ["-S", "-emit-llvm", "-Xclang", "-disable-llvm-passes", "-fdiscard-value-names", "-Rpass=^$", "-w"]
    return output([*options, *wanted, "-Qunused-arguments", "-o", "-", "-x", "c", source])


def source_file(path: Path | str) -> Path:
    """A name that clang cannot take for an option."""
    file = Path(path)
    if not file.is_file():
        raise Error(f"{path}: {'it is not a file' if file.exists() else 'there is no such file'}")
    return file.absolute() if str(file).startswith(("-", "@")) else file
