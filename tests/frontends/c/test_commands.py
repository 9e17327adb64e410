"""`lowtide cc`, the affine export, and calls from Python."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from c_tools import LOWTIDE_CC, printed

import lowtide
from lowtide.cli import cc
from lowtide.frontends import c

KERNEL = """\
void gemm(int n, float alpha, const float *a, const float *b, float *c) {
  for (int i = 0; i < n; i++)
    for (int j = 0; j < n; j++)
      for (int k = 0; k < n; k++)
        c[i * n + j] += alpha * a[i * n + k] * b[k * n + j];
}
"""
MAIN = """\
#include <stdio.h>
#include "size.h"
void gemm(int, float, const float *, const float *, float *);
static float a[N * N], c[N * N];
int main(void) {
  for (int j = 0; j < N; j++) for (int i = 0; i < N; i++) a[i * N + j] = VALUE;
  gemm(N, 2, a, a, c);
  for (int i = 0; i < 2; i++) printf("%g ", c[i * (N * N - 1)]);
}
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    (folder := tmp_path / "my código" / "inc").mkdir(parents=True)
    monkeypatch.chdir(folder.parent)
    (folder / "size.h").write_text("#define N 200\n")
    (folder.parent / "main.c").write_text(MAIN)
    (folder.parent / 'ker "nél".c').write_bytes(
        b"\xef\xbb\xbf" + KERNEL.replace("\n", "\r\n").replace("  ", "\t").encode()
    )
    return folder.parent


def test_several_files_in_one_command(project, capfd):
    assert (
        cc.run(["-O2", "-g", "-Iinc", "-D", "VALUE=3", "-Rpass", "-Rpass-missed", "main.c", 'ker "nél".c', "-lm"]) == 0
    )
    assert printed("./a.out") == "3600 3600 "
    remarks = capfd.readouterr().err
    assert 'ker "nél".c:4:4: remark: loop sent to the matrix micro-kernel [-Rpass=lowtide]' in remarks
    assert re.search(r"main.c:8:3: remark: loop left .* `printf.*` at main.c:8 calls printf .-Rpass-missed=", remarks)


def test_make_with_objects_and_a_shared_library(project):
    shutil.copy('ker "nél".c', "kernel.c")
    (project / "flags").write_text("-I inc '-DVALUE=(1 + 1)'\n")
    rules = (
        "app: main.o libk.so\n\t$(CC) main.o -L. -lk -Wl,-rpath,. -o $@\nlibk.so: kernel.o\n\t$(CC) -shared $< -o $@\n"
    )
    (project / "Makefile").write_text("CFLAGS = -O3 -fPIC -MMD -Wall -Werror @flags\n" + rules)
    compiler = f"CC={sys.executable} -c 'from lowtide.cli.main import main; main()' cc"
    assert subprocess.run(["make", "-s", compiler], capture_output=True, check=True).stderr == b""
    assert printed("./app") == "1600 1600 "
    assert (project / "main.d").read_text().split() == ["main.o:", "main.c", "inc/size.h"]
    assert b"lowtide_nest" in (project / "kernel.o").read_bytes()


@pytest.mark.parametrize("options", [["-O2", "-c"], ["-O2"], []])
def test_errors_are_clangs_own(options, project, capfd):
    (project / "bad.c").write_text("int f(void) {\n  return missing;\n}\n")
    assert cc.run([*options, "bad.c"]) == 1
    assert capfd.readouterr().err.count("bad.c:2:10: error: use of undeclared identifier 'missing'") == 1
    assert cc.run([*options, "absent.c"]) == 1
    assert "no such file or directory: 'absent.c'" in capfd.readouterr().err
    for interface in (c.load, c.affine_text):
        with pytest.raises(lowtide.Error, match=r"bad\.c:2:10: error: use of undeclared"):
            interface("bad.c")
        with pytest.raises(lowtide.Error, match=r"absent\.c: there is no such file"):
            interface("absent.c")


def test_calls_check_their_arguments(tmp_path):
    more = (
        "typedef unsigned char byte; struct pair { int x, y; };\nlong row(byte n, double a[][3]) { return a[n][2]; }\n"
    )
    (path := tmp_path / "k.c").write_text(KERNEL + more + "int by_value(struct pair p) { return p.x; }")
    functions, a, out = lowtide.compile(path), np.ones((60, 60), np.float32), np.zeros((60, 60), np.float32)
    a.flags.writeable = False
    functions["gemm"](60, 0.5, a, a, out)
    assert (out == 30).all() and functions["row"](1, np.arange(6.0).reshape(2, 3)) == 5
    for name, arguments, message in [
        ("gemm", (60, 1, a, a), r"gemm\(n, alpha, a, b, c\) takes 5 arguments, not 4"),
        ("gemm", (60, 1, a, a.astype(float), out), "argument b: expected elements of float32, not float64"),
        ("gemm", (60, 1, a, a, out.T), "argument c: expected an aligned array that is contiguous"),
        ("gemm", (60, 1, a, a, a), "argument c: it is a read-only array"),
        ("gemm", (60, 1, a, a, [0.0]), "argument c: expected an array, not list"),
        ("gemm", (6.5, 1, a, a, out), "argument n: 'float'"),
        ("row", (256, np.zeros((2, 3))), "argument n: 256 does not fit in uint8"),
        ("row", (1, np.zeros((3, 2))), r"argument a: expected the shape \(\?, 3\), not \(3, 2\)"),
        ("by_value", (1,), "only numbers and pointers"),
    ]:
        with pytest.raises(lowtide.Error, match=message):
            functions[name](*arguments)


EXPORTED = """\
#include <stdio.h>
float lower(int n, float a[][8], const float *x, float *y) {
  float total = 0, copy[8];
  for (int i = 0; i < 8; i++) copy[i] = x[7 - i];
  for (int i = n - 1; i >= 0; i--)
    for (int j = 0; j <= i; j += 2)
      if (j != 2) { total += a[i][j] * copy[j]; y[i * n + j] = total > 3 ? total : a[i][i]; }
  return total;
}
void noisy(int n, int *a) {
  puts("start");
  for (int i = 0; i < n; i++) a[i] = i;
}
"""


def test_the_export_is_affine_and_means_the_same(tmp_path):
    (path := tmp_path / "k.c").write_text(EXPORTED)
    text = c.affine_text(path)
    assert '// noisy is left out because `puts("start")` at k.c:11 calls puts' in text and "@noisy.line12(" in text
    assert "memref<?x8xf32>" in text and "memref<?x?xf32, strided<[?, 1]>>" in text and "scf.for" not in text
    a, x, ys = (
        np.arange(64, dtype=np.float32).reshape(8, 8) % 5,
        np.arange(8, dtype=np.float32),
        np.zeros((2, 49), np.float32),
    )
    assert lowtide.compile(text).lower(7, a, x, ys[0]) == c.load(path)["lower"](7, a, x, ys[1]) != 0
    np.testing.assert_array_equal(*ys)


@pytest.mark.skipif(not shutil.which("mlir-opt-22"), reason="needs mlir-opt-22")
@pytest.mark.parametrize(
    ("source", "flag", "wanted"),
    [(KERNEL, "--affine-loop-tile=tile-size=32", "step 32"), (EXPORTED, "--lower-affine", "scf.for")],
    ids=["gemm", "irregular"],
)
def test_mlir_opt_takes_the_export(source, flag, wanted, tmp_path):
    (path := tmp_path / "k.c").write_text(source)
    done = subprocess.run(["mlir-opt-22", flag], input=c.affine_text(path), capture_output=True, text=True, timeout=30)
    assert done.returncode == 0, done.stderr
    assert wanted in done.stdout


def test_streams_and_escapes_go_as_with_clang(project):
    (project / "flags").write_text("-Iinc -DVALUE='\\'a\\'-96'")
    command = [*LOWTIDE_CC, "-O2", "@flags"]
    subprocess.run([*command, 'ker "nél".c', "-x", "c", "-"], input=MAIN.encode(), check=True)
    assert printed("./a.out") == "400 400 "
    assert subprocess.check_output([*command, "-c", 'ker "nél".c', "-o", "-"]).startswith(b"\x7fELF")
    assert not (project / "-").exists()


def test_the_manual_shows_what_happens(project, capfd):
    page = (Path(__file__).parents[3] / "docs" / "c.md").read_text()
    (project / "kernel.c").write_text(re.search(r"```c\n(.*?)```", page, re.DOTALL)[1])
    command, remarks = re.search(r"\$ lowtide cc (.*?)\n(.*?)```", page, re.DOTALL).groups()
    assert cc.run(command.split()) == 0
    assert capfd.readouterr().err == remarks
    exec("\n".join(re.findall(r">>> (.*)", page)), names := {"np": np, "lowtide": lowtide})
    assert (names["c"] == 501).all()
