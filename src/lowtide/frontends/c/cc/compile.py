"""Runs a job that compiles C or C++ in two halves, with Lowtide between them. Both halves have the job's own options.

k.c -> clang's front end -> bitcode -> Lowtide -> IR that calls the new nests -> clang's back end -> k.o
                                               -> the nests, and their threads ---------------------'
"""

import os
import re
import sys
from collections.abc import Sequence
from contextlib import suppress

from lowtide.errors import Error, InternalError
from lowtide.frontends.c import clang
from lowtide.frontends.c.cc import outputs, screening
from lowtide.frontends.c.cc.jobs import ClangJob
from lowtide.frontends.c.cc.outputs import show
from lowtide.frontends.c.cc.system import read

OWN_OPTIONS = ("-Rpass", "-Rpass-missed")
"""Without a pattern, these ask for Lowtide's remarks and not for those of every pass in LLVM."""
LANGUAGES = ("c", "cpp-output", "c++", "c++-cpp-output")
_LTO = r"-f(lto(=.*|-unit)?|fat-lto-objects|unified-lto|split-lto-unit|thin-link-bitcode=.*)"
_NOT_IN_THE_IR = (
    r"-(coverage-|f(sanitize|profile|freestanding|whole-program-vtables|virtual-function-elim|openmp-(targets|is-))).*"
)
"""These options act after the front end, so the IR does not show them. Other options are judged by the IR."""


def remarks_asked(job: ClangJob) -> set[str]:
    kinds = set()
    for option in job.matching("-R(pass|pass-missed)(?:=(.*))?"):
        with suppress(re.error):  # clang reports it.
            if re.search(option[2] or "", "lowtide"):
                kinds.add(option[1])
    return kinds


def why_not_optimised(job: ClangJob) -> str | None:
    """Returns the reason why a job is left to clang, or None if Lowtide takes part in it."""
    levels = job.matching(r"-O(\d*|fast|[gsz])")
    if not levels or levels[-1][1] in ("0", "g", "s", "z"):
        return f"nests are optimised from -O1 up, and not at {levels[-1][0] if levels else '-O0'}"
    if "-emit-obj" not in job.words and not _is_for_lto(job):
        return "no object file is made of it directly (see -S, -emit-llvm, -save-temps and -fno-integrated-as)"
    if job.value("-triple") != clang.TRIPLE:
        return "the code is for another system (see -m32 and --target)"
    if options := job.matching(_NOT_IN_THE_IR):
        return f"{options[0][0].partition('=')[0]} leaves this to clang"
    return None


def _is_for_lto(job: ClangJob) -> bool:
    """Returns whether the job makes bitcode for the linker. `-emit-llvm` asks for the order of uses too."""
    return bool(job.matching("-flto=.*")) and "-emit-llvm-bc" in job.words and "-emit-llvm-uselists" not in job.words


def _without_lto(job: ClangJob) -> ClangJob:
    words = job.without(*(each[0] for each in job.matching(_LTO))).words
    return ClangJob(["-emit-obj" if word == "-emit-llvm-bc" else word for word in words])


def _front_end(job: ClangJob, bitcode: str) -> ClangJob:
    """Returns the job that stops at unoptimised IR. It keeps the order of uses, on which LLVM's code depends."""
    words = ["-emit-llvm-bc" if word == "-emit-obj" else word for word in _without_lto(job).writing(bitcode).words]
    return ClangJob(words).adding("-emit-llvm-uselists", *clang.UNOPTIMISED)


def _back_end(job: ClangJob, code: str, output: str) -> ClangJob:
    """Returns the job that compiles IR to an object file. It leaves the front end's file of diagnostics alone."""
    diagnostics = ("-serialize-diagnostic-file", job.value("-serialize-diagnostic-file") or "-v")
    return ClangJob([*job.writing(output).without("-v", *diagnostics).words[:-2], "ir", code])


def compile(job: ClangJob, remarks: set[str], folder: str) -> int:
    """Runs a compile job and returns its exit status. No other job may use the folder."""
    is_screened = not remarks and screening.can_screen(job)
    if is_screened and (status := screening.compile_unless_promising(job, folder)) is not None:
        return status
    bitcode, host, plain, log = (f"{folder}/{name}" for name in ("unit.bc", "host.o", "plain.o", "messages"))
    status, parsing = _front_end(job, bitcode).run(log), read(log)
    if status:
        show(parsing)
        return status
    if not (os.path.exists(bitcode) and read(bitcode).startswith(b"BC")):  # `-Xclang` has asked for something else.
        return job.run()
    code, *nests = _optimise(job.source, bitcode, remarks, folder) or [bitcode]
    back = _back_end(_without_lto(job) if nests else job, code, host)  # Bitcode could not carry the nests.
    status, messages, objects = back.run(log), read(log), [host, *nests]
    if messages and job.has_source_file:
        # A message about inline assembly, say, names its line only if clang has the source at hand.
        status, messages, objects = job.writing(plain).run(log), read(log), [plain]
        if nests and status == 0 and back.run(log) == 0:  # Again, for its side files.
            objects = [host, *nests]
    else:
        show(parsing)
    show(messages)
    if status == 0:
        outputs.publish(read(_merged(objects, folder)), job.output or "-")
    return status


def _optimise(source: str, bitcode: str, remarks: set[str], folder: str) -> Sequence[str]:
    """Returns the new IR and then the object files that it needs, or nothing if no nest gains."""
    try:
        return outputs.written(_files(source, read(bitcode), remarks), folder)
    except Exception as error:  # The build goes on, since clang's own code for the file is right.
        cause = error if isinstance(error, Error | InternalError) else f"this is a bug in Lowtide: {error!r}"
        print(f"{source}: warning: not optimised because {cause}", file=sys.stderr)
        return []


def _files(source: str, bitcode: bytes, remarks: set[str]) -> dict[str, bytes]:
    """Each step imports what it needs only when the one before has not settled the matter."""
    from lowtide.frontends.c.importer.prepare import prepare

    screen = prepare(bitcode)

    def compile() -> dict[str, bytes]:
        from lowtide.frontends.c.translation_unit import translate

        unit = translate(source, screen, explains=bool(remarks))
        files = unit.files() if unit.replacements else {}
        made = [(each, kind) for kind, found in (("pass", unit.done), ("pass-missed", unit.missed)) for each in found]
        ordered = sorted(dict.fromkeys(made), key=lambda each: each[0].position or (source, 0, 0))
        line = "{}: remark: loop {} [-R{}=lowtide]\n".format
        text = "".join(line(each.position or source, each.text, kind) for each, kind in ordered if kind in remarks)
        show(_demangled(os.fsencode(text)))
        return files

    if remarks:
        return compile()
    if not screen.may_gain():
        return {}
    from importlib.metadata import version

    from lowtide.runtime import cache
    from lowtide.target import Target

    anywhere = Target(clang.TRIPLE, "", frozenset())  # The IR names each function's CPU.
    return cache.cached(cache.key(anywhere, "C file", screen.module.text, version("islpy")), compile)


def _demangled(text: bytes) -> bytes:
    """Spells C++'s names as the programmer does, with the tool that comes with the linker."""
    import shutil
    import subprocess

    tool = b" _Z" in text and shutil.which("c++filt")
    return subprocess.run([tool, "-p"], input=text, stdout=subprocess.PIPE, check=False).stdout if tool else text


def _merged(objects: Sequence[str], folder: str) -> str:
    if len(objects) == 1:
        return objects[0]
    clang.output(["-r", "-nostdlib", *objects, "-o", merged := f"{folder}/merged.o"])
    return merged
