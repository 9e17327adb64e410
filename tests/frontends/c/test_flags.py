"""The flags of real builds keep the optimiser on, and its code keeps to what they ask."""

import os
import platform
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from c_tools import clang_build, is_optimised, printed

from lowtide.cli import cc
from lowtide.frontends.c import clang
from lowtide.frontends.c.cc import openmp

KERNEL = """\
float twice(float x) { return 2 * x; }
static void forget(int *unused) {}
void scale(int n, float *a) {
  __attribute__((cleanup(forget))) int guard;
  for (int j = 0; j < n; j++)
    for (int i = 0; i < n; i++)
      a[i * n + j] = twice(a[i * n + j] + j);
}
"""
MAIN = """\
#include <stdio.h>
void scale(int, float *);
static float a[3000 * 3000];
int main(int count, char **words) {
  scale(3000, count > 1 ? (float *)4096 : a);
  printf("%g", a[77]);
}
"""
HARDENED = "-g -O2 -fPIC -fstack-protector-strong -fstack-clash-protection -fcf-protection -Werror=format-security"
DEBIAN = f"{HARDENED} -ffile-prefix-map=/build=. -Wdate-time -D_FORTIFY_SOURCE=2 -Wl,-z,relro"
FEDORA = (
    f"{HARDENED} -flto=thin -ffat-lto-objects -fexceptions -grecord-gcc-switches -pipe -Wp,-D_FORTIFY_SOURCE=3 -m64"
    " -march=x86-64 -mtune=generic -fasynchronous-unwind-tables -mtls-dialect=gnu2 -fno-omit-frame-pointer"
)
needs_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="these are the flags for x86-64")
needs_libomp = pytest.mark.skipif(not openmp.installation(), reason="needs libomp 19 or later")


@pytest.fixture(autouse=True)
def _project(in_empty_folder):
    Path("kernel.c").write_text(KERNEL)
    Path("main.c").write_text(MAIN)


def output(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@needs_x86
@pytest.mark.parametrize("flags", [DEBIAN, FEDORA, "-O2 -flto"], ids=["Debian", "Fedora", "LTO"])
def test_a_distributions_flags(flags, capfd):
    assert cc.run([*flags.split(), "-Qunused-arguments", "-c", "kernel.c", "main.c"]) == 0
    assert cc.run([*flags.split(), "-Qunused-arguments", "kernel.o", "main.o", "-o", "app"]) == 0
    assert printed("./app") == "154" and is_optimised("app") and not capfd.readouterr().err
    if "-fcf-protection" in flags:
        assert "IBT, SHSTK" in output("readelf", "-n", "kernel.o")
        assert re.search(r"lowtide_nest\S*task0>:\n.*endbr64", output("objdump", "-d", "kernel.o"))
    else:
        assert Path("main.o").read_bytes().startswith(b"BC")


@pytest.mark.parametrize(
    "flag", ["-pg", "-frounding-math", "-Os", "-nostdlib", "-ffreestanding", "-S", "-fsemantic-interposition"]
)
def test_a_remark_names_what_stops_the_optimiser(flag, capfd):
    assert cc.run(["-O2", "-fPIC", flag, "-Rpass-missed", "-c", "kernel.c", "-o", "kernel.o"]) == 0
    assert flag in capfd.readouterr().err and not is_optimised("kernel.o")


@pytest.mark.skipif(not shutil.which("gdb"), reason="needs gdb")
def test_a_crash_in_a_nest_is_traced_to_its_source():
    assert cc.run(["-O2", "-g", "kernel.c", "main.c", "-o", "app"]) == 0
    commands = ["set environment LOWTIDE_NUM_THREADS 1", "run crash", "backtrace"]
    trace = output("gdb", "-nx", "-batch", *(f"-ex={each}" for each in commands), "./app")
    assert re.search(r"#0 .*scale\.lowtide_nest .*at kernel.c:[67]\n", trace), trace
    assert re.search(r" scale \(.*at kernel.c:5\n.* main \(.*at main.c:5\n", trace), trace


OPENMP = """\
#include <omp.h>
#include <stdio.h>
enum { N = 600 };
static float a[N * N], c[N * N];
static int owner[N];
int main(void) {
  int i, j, k, last = -1, n = N;
  long total = 0;
  for (i = 0; i < N * N; i++) a[i] = i % 7;
#pragma omp parallel for private(j, k) firstprivate(n) lastprivate(last) num_threads(3)
  for (i = 0; i < n; i++) {
    for (j = 0; j < n; j++) for (k = 0; k < n; k++) c[i * n + j] += a[i * n + k] * a[k * n + j];
    last = i;
  }
#pragma omp parallel for schedule(dynamic, 300) reduction(+ : total) private(i)
  for (j = 0; j < N; j++) for (i = 0; i < N; i++) total += (long)c[i * N + j];
#pragma omp parallel for schedule(static, 1) num_threads(4)
  for (i = 0; i < N; i++) owner[i] = omp_get_thread_num();
  printf("%ld %d %d", total, last, owner[7]);
}
"""


@needs_libomp
def test_a_parallel_for_is_optimised_on_openmps_own_threads(capfd):
    Path("omp.c").write_text(OPENMP)
    assert cc.run(["-O2", "-fopenmp", "-Rpass", "-MD", "-c", "omp.c"]) == 0
    remarks = capfd.readouterr().err
    assert "matrix micro-kernel" in remarks and "run on threads" not in remarks
    assert all(map(os.path.exists, Path("omp.d").read_text().replace("\\\n", "").split()[1:]))
    assert cc.run(["-fopenmp", "omp.o", "-o", "app"]) == 0
    Path("omp.h").write_text("static int omp_get_thread_num(void) { return 7 % 4; }")
    assert printed("./app") == clang_build("-O2", "-I.", "omp.c")


@pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc and its libraries")
def test_without_libomp_the_systems_compiler_does_openmp(monkeypatch, capfd):
    monkeypatch.setattr(openmp, "installation", lambda: None)
    assert cc.run(["-O2", "-fopenmp", "-Rpass-missed", "kernel.c", "main.c", "-o", "app"]) == 0
    assert printed("./app") == "154" and "unless libomp 19 or later is installed" in capfd.readouterr().err


@pytest.mark.parametrize("flags", ["-O1", "-O2 -fno-unroll-loops", "-O2 -fno-vectorize", "-O3 -funroll-loops"])
def test_flags_about_clangs_own_loops(flags):
    assert cc.run([*flags.split(), "kernel.c", "main.c", "-o", "app"]) == 0
    assert printed("./app") == "154" and is_optimised("app")


def test_debug_lines_for_a_name_that_is_not_utf8():
    Path("kernel.c").rename(name := os.fsdecode(b"caf\xe9.c"))
    assert cc.run(["-O2", "-g", "-c", name, "-o", "kernel.o"]) == 0 and is_optimised("kernel.o")


@needs_x86
def test_a_helper_for_another_cpu_is_not_inlined_into_its_dispatcher():
    Path("kernel.c").write_text(f"""{KERNEL}
    #define FMA __attribute__((target("fma")))
    FMA static float error(float a, float b) {{ return __builtin_fmaf(a, b, -(a * b)); }}
    FMA void errors(int n, float *a) {{ for (int i = 0; i < n; i++) a[i] = error(a[i], a[i]); }}
    float one(float a) {{ return __builtin_cpu_supports("fma") ? error(a, a) : 0; }}""")
    assert cc.run(["-O2", "kernel.c", "main.c", "-o", "app"]) == 0  # Inlined there, it would need the math library.
    assert printed("./app") == "154" and is_optimised("app")


@needs_x86
def test_a_function_with_a_nest_is_inlined_where_clang_would_inline_it():
    Path("kernel.c").write_text("""
    static void project(int n, int m, double *y, double *w, double *x) {
      for (int i = 0; i < n; i++) {
        y[i] = 0;
        for (int k = 0; k < m; k++) y[i] += x[k] * w[k * n + i];
      }
      for (int i = 0; i < n; i++)
        for (int k = 0; k < m; k++) w[k * n + i] -= y[i] * x[k];
    }
    void wide(double *y, double *w, double *x) { project(900, 50, y, w, x); }
    void tall(double *y, double *w, double *x) { project(50, 900, y, w, x); }""")
    clang.output(["-O3", "-c", "kernel.c", "-o", "reference.o"])
    assert cc.run(["-O3", "-c", "kernel.c"]) == 0 and is_optimised("kernel.o")
    for name in ("reference.o", "kernel.o"):
        assert "project" not in subprocess.check_output(["nm", name], text=True).split()
