"""Runs the clang that the ziglang package carries, as a plain clang for this system."""

import os
from collections.abc import Sequence
from importlib.util import find_spec

from lowtide.errors import Error

_PACKAGE = find_spec("ziglang")
if not (_PACKAGE and _PACKAGE.origin and find_spec("islpy")):
    raise Error("compiling C needs Lowtide's extra `c`: pip install 'lowtide[c]'")
_HOME = os.path.dirname(_PACKAGE.origin)
TRIPLE = f"{os.uname().machine}-unknown-linux-gnu"
HEADERS = f"{_HOME}/lib/include"
COMMAND = (f"{_HOME}/zig", "clang", f"--target={TRIPLE}", f"-resource-dir={_HOME}/lib")
LLD = (f"{_HOME}/zig", "ld.lld")
UNOPTIMISED = ("-disable-llvm-passes", "-discard-value-names", "-Rpass=^$")
"""These options of `clang -cc1` give the IR that Lowtide reads. Asking for remarks keeps source lines without `-g`."""
File = os.PathLike[str] | str


class Failed(Error):
    """A run of clang failed, and the message is what it printed."""


def output(arguments: Sequence[File]) -> bytes:
    import subprocess  # Most runs of `lowtide cc` never need it.

    done = subprocess.run([*COMMAND, *arguments], capture_output=True, stdin=subprocess.DEVNULL, check=False)
    if done.returncode:
        raise Failed(done.stderr.decode(errors="replace").strip())
    return done.stdout


def read(source: File, options: Sequence[str], wanted: Sequence[str]) -> bytes:
    """Returns what clang prints about a C file, without warnings, when it is given the `wanted` options too."""
    return output([*options, *wanted, "-w", "-Qunused-arguments", "-o", "-", "-x", "c", source])


def bitcode(source: File, options: Sequence[str]) -> bytes:
    """Returns the file's LLVM IR before any optimisation."""
    return read(source, options, ["-c", "-emit-llvm", *(f"-Xclang={each}" for each in UNOPTIMISED)])


def source_file(path: File) -> str:
    """Returns a name for the file that clang cannot take for an option."""
    if not os.path.isfile(name := os.fspath(path)):
        raise Error(f"{name}: {'it is not a file' if os.path.exists(name) else 'there is no such file'}")
    return os.path.join(os.getcwd(), name) if name.startswith(("-", "@")) else name
