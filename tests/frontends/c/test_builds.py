"""A command means to `lowtide cc` what it means to clang, and leaves behind only what was asked for."""

import json
import os
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
from c_tools import LOWTIDE_CC, is_optimised, printed

from lowtide.cli import cc
from lowtide.frontends.c import clang

NEST = """
#ifndef SCALE
#define SCALE 1
#endif
void fill(int n, int *a) {
  for (int j = 0; j < n; j++) for (int i = 0; i < n; i++) a[i * n + j] = SCALE;
}
"""
MAIN = """
#include <stdio.h>
void fill(int, int *);
static int a[3000 * 3000];
int main(void) { fill(3000, a); printf("%d", a[77]); }
"""
needs_gcc = pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc and its libraries")


@pytest.fixture(autouse=True)
def _project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("nest.c").write_text(NEST)
    Path("main.c").write_text(MAIN)


def built(*arguments):
    """Returns what the program prints."""
    assert cc.run(["-O2", *arguments, "-o", "app"]) == 0
    return printed("./app")


@pytest.mark.parametrize("option", [["--include-directory", "."], ["-F", "."], ["-idirafter", "main.c"]], ids=str)
def test_an_option_with_a_value_does_not_swallow_the_next(option):
    assert built(*option, "-DSCALE=7", "nest.c", "main.c") == "7" and is_optimised("app")


def test_a_macro_stays_text():
    assert built('-DSCALE=sizeof("a\\"$HOME `x` \\\\ \udcff")', "-w", "nest.c", "main.c") == "16"


@pytest.mark.parametrize("options", [[], ["-pthread"]], ids=str)
def test_every_file_sees_the_same_macros(options):
    shared = "struct s {\n#ifdef _REENTRANT\n  long lock;\n#endif\n  int x; };\n"
    Path("nest.c").write_text(shared + NEST + "int size(void) { return sizeof(struct s); }")
    main = '#include <stdio.h>\nint size(void); int main(void) { printf("%d %zu", size(), sizeof(struct s)); }'
    Path("main.c").write_text(shared + main)
    assert built(*options, "nest.c", "main.c") == ("16 16" if options else "4 4") and is_optimised("app")


def test_a_precompiled_header():
    Path("all.h").write_text("#define SCALE 5\n")
    assert cc.run(["-O2", "-x", "c-header", "all.h", "-o", "all.h.pch"]) == 0
    for use in (["-include-pch", "all.h.pch"], ["-include", "all.h"]):
        assert cc.run(["-O2", *use, "-c", "nest.c"]) == 0
        assert built("nest.o", "main.c") == "5" and is_optimised("app")


def test_a_response_file_that_is_too_long_for_a_command_line():
    """Both the compiler and the linker get more than the system passes to a program."""
    padding = "x" * 1000
    words = [f"-DM{n}={padding} -Wl,--defsym=s{n}{padding}=0" for n in range(2400)]
    Path("flags").write_text("\n".join([*words, """'-DSCALE=sizeof "a b\\\\n"'"""]))
    assert built("@flags", "nest.c", "main.c") == "5" and is_optimised("app")


def test_sources_and_options_that_are_pipes():
    ends = []
    for text in (NEST, "-DSCALE=9"):
        reading, writing = os.pipe()
        os.write(writing, text.encode())
        os.close(writing)
        ends.append(reading)
    command = [*LOWTIDE_CC, "-O2", f"@/dev/fd/{ends[1]}", "main.c", "-x", "c", f"/dev/fd/{ends[0]}", "-o", "app"]
    subprocess.run(command, pass_fds=ends, check=True, timeout=60)
    for each in ends:
        os.close(each)
    assert printed("./app") == "9" and is_optimised("app")


@pytest.mark.parametrize("options", [["-O2"], ["-O3", "-g", "-fPIC"]], ids=str)
def test_a_file_without_a_nest_is_clangs_own(options):
    assert cc.run([*options, "-c", "main.c"]) == 0
    assert Path("main.o").read_bytes() == clang.output([*options, "-c", "main.c", "-o", "-"])


def test_only_the_named_files_are_written():
    Path("out").mkdir()
    for name in ("nest.o", "a.out", "kept"):
        Path(name).write_text("mine")
    Path("out/link.o").symlink_to("../kept")
    for output in (["-o", "out/1.o", "-MD", "-MJ", "out/1.json"], ["--output", "out/2.o"], ["-oout/link.o"]):
        assert cc.run(["-O2", "-c", "nest.c", *output]) == 0
    assert Path("out/1.o").read_bytes() == Path("out/2.o").read_bytes() and is_optimised("out/link.o")
    assert json.loads(Path("out/1.json").read_text().rstrip(",\n"))["output"] == "out/1.o"
    assert built("-Wl,--dependency-file=out/app.d", "out/1.o", "main.c") == "1"
    assert Path("out/app.d").read_text().startswith("app:") and Path("out/1.d").read_text().startswith("out/1.o:")
    assert sorted(os.listdir()) == ["a.out", "app", "kept", "main.c", "nest.c", "nest.o", "out"]
    assert sorted(os.listdir("out")) == ["1.d", "1.json", "1.o", "2.o", "app.d", "link.o"]
    assert {Path(name).read_text() for name in ("nest.o", "a.out", "kept")} == {"mine"}


@pytest.mark.parametrize("options", [["-Wl,--dependency-file,app.d"], ["-flto", "-Wl,--dependency-file=app.d"]])
def test_a_link_keeps_the_files_that_name_its_output(options):
    Path("out").mkdir()
    assert cc.run([*options, "nest.c", "main.c", "-o", "out/app"]) == 0
    assert Path("app.d").read_text().startswith("out/app:") and os.listdir("out") == ["app"]


def test_a_file_that_the_linker_names_after_its_output_is_kept():
    assert built("-Wl,-Map=%.map", "nest.c", "main.c") == "1" and "fill" in Path("app.map").read_text()


def test_an_output_that_is_a_pipe_stays_one():
    os.mkfifo("pipe")
    with subprocess.Popen(["cat", "pipe"], stdout=subprocess.PIPE) as reader:
        assert cc.run(["-O2", "-c", "main.c", "-o", "pipe"]) == 0
        assert reader.communicate(timeout=30)[0].startswith(b"\x7fELF") and Path("pipe").is_fifo()


def test_a_failure_leaves_no_output_and_stops_only_what_needs_it(capfd):
    Path("bad.c").write_text("int f(void) { return missing; }")
    for name in ("bad.o", "app"):
        Path(name).write_text("stale")
    assert cc.run(["-O2", "-c", "bad.c", "main.c"]) == 1
    assert cc.run(["-O2", "main.o", "-o", "app"]) == 1
    assert sorted(os.listdir()) == ["bad.c", "main.c", "main.o", "nest.c"]
    assert "undefined reference to `fill'" in capfd.readouterr().err
    assert cc.run(["-O2", "bad.c", "main.c"]) == 1
    assert "linker" not in capfd.readouterr().err


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM], ids=lambda each: each.name)
@pytest.mark.parametrize("stage", ["compiling", "linking", "linking with a dependency file"])
def test_a_killed_build_leaves_no_output(stage, number, tmp_path):
    """It is killed once clang has read the source, or once a linker that never ends has begun to write."""
    linker, scratch = tmp_path / "linker", tmp_path / "scratch"
    linker.write_text('#!/bin/sh\nwhile [ "$1" != -o ]; do shift; done\necho half > "$2"; touch sign; exec sleep 60\n')
    linker.chmod(0o755)
    scratch.mkdir()
    words = ["-O2", "-c", "-MD", "-MF", "sign"] if stage == "compiling" else [f"--ld-path={linker}"]
    words += ["-Wl,--dependency-file=out.d"] if stage == "linking with a dependency file" else []
    command, variables = [*LOWTIDE_CC, *words, "nest.c", "-o", "out"], os.environ | {"TMPDIR": str(scratch)}
    with subprocess.Popen(command, env=variables, start_new_session=True) as build:
        while not Path("sign").exists():
            assert build.poll() is None
            time.sleep(0.005)
        os.killpg(build.pid, number)
    assert build.returncode != 0 and not Path("out").exists()
    if number == signal.SIGTERM:
        assert not os.listdir(scratch) and not [*tmp_path.glob(".*")]


def test_messages_from_the_back_end_name_their_line(capfd):
    warned = '__attribute__((warning("slow"))) void old(void);\nint f(int unused) { old(); return 0; }\n'
    Path("nest.c").write_text(warned + NEST)
    assert cc.run(["-O2", "-Wextra", "-c", "nest.c"]) == 0 and is_optimised("nest.o")
    assert re.findall(r"nest.c:2:\d+: warning: (\w+)", capfd.readouterr().err) == ["unused", "call"]
    Path("nest.c").write_text('void f(void) { __asm__("nonsense"); }' + NEST)
    assert cc.run(["-O2", "-c", "nest.c"]) == 1 and not Path("nest.o").exists()
    assert "nest.c:1:24: error: " in capfd.readouterr().err


@pytest.mark.parametrize(
    "option",
    ["-pg", "-finstrument-functions", "-ffreestanding", "-nostdlib", "-mgeneral-regs-only", "--target=riscv64", "-Os"],
)
def test_an_option_that_a_nest_could_not_honour_leaves_it_to_clang(option, capfd):
    assert cc.run(["-O2", option, "-Rpass-missed", "-c", "nest.c"]) == 0
    assert not is_optimised("nest.o") and "left as it is because" in capfd.readouterr().err


def test_assembly_and_other_actions_are_clangs(capfd):
    assert cc.run(["-O2", "-S", "-DSCALE=6", "nest.c"]) == cc.run(["-c", "nest.s"]) == 0
    assert built("nest.o", "main.c") == "6"
    assert cc.run(["-O2", "-c", "-Xclang", "-emit-llvm", "nest.c", "-o", "nest.ll"]) == 0
    assert "@fill(" in Path("nest.ll").read_text() and not capfd.readouterr().err


def test_link_time_optimisation():
    assert cc.run(["-O2", "-flto", "-DSCALE=4", "-c", "nest.c"]) == 0
    assert built("-flto", "nest.o", "main.c") == "4"


@needs_gcc
def test_openmp():
    parallel = "#pragma omp parallel num_threads(3)\n#pragma omp master\n*a = a[77] = omp_get_num_threads();"
    Path("nest.c").write_text(f"#include <omp.h>\nvoid fill(int n, int *a) {{\n{parallel} }}")
    assert cc.run(["-O2", "-fopenmp", "-c", "nest.c"]) == 0
    assert built("-fopenmp", "nest.o", "main.c") == "3"


@needs_gcc
def test_coverage():
    assert cc.run(["-O2", "--coverage", "-c", "nest.c", "main.c"]) == 0
    assert built("--coverage", "nest.o", "main.o") == "1" and Path("nest.gcda").stat().st_size


@needs_gcc
@pytest.mark.parametrize(("kind", "report"), [("address", "global-buffer-overflow"), ("undefined", "integer overflow")])
def test_a_sanitizer_finds_a_bug(kind, report):
    Path("nest.c").write_text("void fill(int n, int *a) { a[n * n] = n * n * n; }")
    assert cc.run(["-O1", f"-fsanitize={kind}", "-c", "nest.c"]) == 0
    assert cc.run(["-O1", f"-fsanitize={kind}", "nest.o", "main.c"]) == 0
    assert report in subprocess.run(["./a.out"], capture_output=True, text=True).stderr


def test_without_a_system_compiler_the_message_says_what_to_install(monkeypatch, capfd):
    monkeypatch.setattr(shutil, "which", lambda name: None)
    assert cc.run(["-fsanitize=address", "nest.c", "main.c"]) == 1
    assert "install clang and libclang-rt-dev, or gcc" in capfd.readouterr().err
    assert built("-fsanitize=undefined", "-fsanitize-trap", "nest.c", "main.c") == "1"


@needs_gcc
def test_a_gcc_that_refuses_the_command_is_not_recommended(monkeypatch, capfd):
    monkeypatch.setattr(shutil, "which", {"gcc": shutil.which("gcc")}.get)
    assert cc.run(["-fsanitize=memory", "nest.c", "main.c"]) == 1
    assert "install clang and libclang-rt-dev (" in capfd.readouterr().err


def test_a_build_needs_no_standard_error():
    subprocess.run(["sh", "-c", '"$@" 2>&-', "sh", *LOWTIDE_CC, "-O2", "-c", "nest.c"], check=True)
    assert is_optimised("nest.o")
