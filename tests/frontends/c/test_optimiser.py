"""Each kind of nest gets its transformation, takes the fast path, and gives the same bits as clang's build."""

import re
from pathlib import Path

import numpy as np
import pytest
from c_tools import EXACT, Pair, array

from lowtide.frontends.c import optimise

N = 150
HEAD = "void f(int n, double *a, double *b, double *c)"
LOOPS = {name: f"for (int {name} = 0; {name} < n; {name}++)" for name in "ijk"}
NESTS = {
    "product": ("{i} {j} {k} a[i*n+j] += 2 * b[i*n+k] * c[k*n+j];", "micro-kernel"),
    "product in a scalar": (
        "{i} {j} {{ double s = 1; {k} s -= b[k*n+i] * c[j*n+k]; a[j*n+i] = s / 3; }}",
        "micro-kernel",
    ),
    "triangular result": ("{i} for (int j = 0; j <= i; j++) {k} a[i*n+j] += b[i*n+k] * b[j*n+k];", "micro-kernel"),
    "triangular sum": ("{i} {j} for (int k = i + 1; k < n; k++) a[i*n+j] += b[k*n+i] * a[k*n+j];", "micro-kernel"),
    "factorization": (
        "{k} for (int i = k + 1; i < n; i++) {{ a[i*n+k] /= 9 + a[k*n+k];"
        "for (int j = k + 1; j < n; j++) a[i*n+j] -= a[i*n+k] * a[k*n+j]; }}",
        "micro-kernel",
    ),
    "distances": ("{i} {j} {k} a[i*n+j] += fabs(b[i*n+k] - c[j*n+k]);", "tiled for registers"),
    "column sums": ("{j} {{ double s = 0; {i} s += b[i*n+j]; a[j] = s; }}", "interchanged"),
    "row sums": ("{i} {j} a[i] += b[i*n+j] * c[j];", "unrolled and jammed"),
    "both sums": ("{i} {j} {{ a[i] += b[i*n+j]; c[j] += b[i*n+j]; }}", "interchanged|jammed"),
    "substitution": ("{i} {{ for (int j = 0; j < i; j++) a[i] -= b[i*n+j] * a[j]; a[i] /= 20; }}", "jammed"),
    "transpose": ("{i} {j} a[j*n+i] = b[i*n+j];", "tiled"),
    "two crossed reads": ("{i} {j} c[i*n+j] = c[i*n+j] * 2 + a[j*n+i] - b[(n-1-j)*n+i];", "tiled"),
    "mirror": ("{j} {i} a[i*n + n-1-j] += a[i*n + n-1-j] * b[i*n+j];", "interchanged"),
    "sweep in place": (
        "for (int i = 1; i < n - 1; i++) for (int j = 1; j < n - 1; j++)"
        "a[i*n+j] = (a[(i-1)*n+j+1] + a[i*n+j-1] + a[(i+1)*n+j]) / 3;",
        "skewed",
    ),
    "shortest paths": ("{k} {i} {j} a[i*n+j] = fmin(a[i*n+j], a[i*n+k] + a[k*n+j] + 2);", "split"),
    "neighbours": ("{i} {{ {j} a[i*n+j] = sqrt(2 + b[i*n+j]) / 3; {j} c[i*n+j] = a[i*n+j] + 1; }}", "fused"),
    "walking pointers": ("{i} {j} {{ double s = 0; {k} s += b[k*n+j]; *a++ = s * i; }}", "interchanged"),
    "window": (
        "{j} {i} for (int d = -1; d <= 1; d++) if (j + d >= 0 && j + d < n) a[i*n+j] += b[i*n+j+d];",
        "unrolled",
    ),
    "small local array": (
        "{i} {j} {{ double s[3] = {{0}}; {k} for (int d = 0; d < 3; d++) s[d] += b[k*n+j] * c[d] + i;"
        "a[i*n+j] = s[0] - s[1] * s[2]; }}",
        "interchanged",
    ),
    "local array": (
        "{i} {j} {{ double s[16] = {{0}}; for (int k = 1; k < 16; k++) s[k] = s[k - 1] + b[k*n+j] * i;"
        "for (int k = 0; k < 16; k++) a[i*n+j] += s[15 - k] / (k + 1); }}",
        "threads",
    ),
    "local row": ("{i} {{ double s[200]; {j} s[j] = exp(b[i*n+j]); {j} a[i*n+j] = s[n-1-j] / s[0]; }}", "threads"),
    "planes": (
        "int m = n / 2; for (int j = 0; j < m; j++) {i} a[i*m+j] = a[i*m+j + m*n] / (2 + b[j / n]);",
        "interchanged",
    ),
    "calls": ("{i} {j} a[i*n+j] = exp(b[i*n+j]) + pow(2, c[j]);", "threads"),
}


@pytest.mark.parametrize("name", NESTS)
def test_transformation(name, tmp_path):
    nest, wanted = NESTS[name]
    pair = Pair(tmp_path, f"{HEAD} {{ {nest.format(**LOOPS)} }}", EXACT)
    assert re.search(wanted, pair.done)
    assert pair.check("f", N, *(array(N, N, seed=seed) for seed in range(3))) == 1
    assert pair.check("f", 3, *(array(3, 3, seed=seed) for seed in range(3))) == 0


def test_a_product_on_threads_with_many_blocks(tmp_path):
    source = """void f(int n, int m, int l, float c[n][m], float a[n][l], float b[l][m]) {
      for (int i = 0; i < n; i++) for (int k = 0; k < l; k++) for (int j = 0; j < m; j++)
        c[i][j] += a[i][k] * b[k][j]; }"""
    pair, (n, m, k) = Pair(tmp_path, source), (401, 397, 263)
    assert "micro-kernel" in pair.done
    assert pair.check("f", n, m, k, *(array(*shape, dtype=np.float32) for shape in ((n, m), (n, k), (k, m)))) == 1


def test_stencils_are_tiled_in_time(tmp_path):
    source = """
    #define INSIDE(i) for (int i = 1; i < n - 1; i++)
    void plane(int steps, int n, double a[n][n], double b[n][n]) {
      for (int t = 0; t < steps; t++) {
        INSIDE(j) a[n - 1][j] = t;
        INSIDE(i) INSIDE(j) b[i][j] = (a[i - 1][j] + a[i + 1][j] + a[i][j - 1] + a[i][j + 1]) / 4;
        INSIDE(i) INSIDE(j) a[i][j] = (b[i - 1][j + 1] + b[i + 1][j - 1]) / 2;
      } }
    void cube(int steps, int n, float a[n][n][n], float b[n][n][n]) {
      for (int t = 0; t < steps; t++) {
        INSIDE(i) INSIDE(j) INSIDE(k) b[i][j][k] = (a[i - 1][j + 1][k] + a[i + 1][j - 1][k + 1]) / 2;
        INSIDE(i) INSIDE(j) INSIDE(k) a[i][j][k] = (b[i + 1][j + 1][k - 1] + b[i - 1][j - 1][k]) / 2;
      } }"""
    pair = Pair(tmp_path, source, EXACT)
    assert pair.done.count("tiled in time, run on threads") == 2
    for steps in (1, 150):
        assert pair.check("plane", steps, 200, array(200, 200), array(200, 200, seed=1)) == 1
        assert pair.check("cube", steps, 45, *(array(45, 45, 45, dtype=np.float32, seed=n) for n in range(2))) == 1


def test_sums_are_reordered_only_under_fast_math(tmp_path):
    source = "void f(int n, float *a, float *b) {{ {i} {j} a[i] += b[i*n+j]; }}".format(**LOOPS)
    arguments = 500, array(500, dtype=np.float32), array(500, 500, dtype=np.float32)
    (tmp_path / "fast").mkdir()
    exact, fast = Pair(tmp_path, source), Pair(tmp_path / "fast", source, "-ffast-math")
    assert "reduction" not in exact.done and exact.check("f", *arguments) == 1
    assert "reduction" in fast.done and fast.check("f", *arguments, tolerance=1e-4) == 1


def test_a_maximum_is_a_reduction_only_without_nans(tmp_path):
    source = f"{HEAD} {{ {LOOPS['i']} {LOOPS['j']} a[i] = b[i*n+j] > a[i] ? b[i*n+j] : a[i]; }}"
    (tmp_path / "fast").mkdir()
    exact, fast, a = Pair(tmp_path, source), Pair(tmp_path / "fast", source, "-ffast-math"), array(400)
    assert "reduction" in fast.done and fast.check("f", 400, a, array(400, 400), None) == 1
    a[::3] = np.nan
    assert "reduction" not in exact.done and exact.check("f", 400, a, array(400, 400), None) == 1


def test_steps_that_are_known_only_at_run_time(tmp_path):
    source = """void f(int n, int from, int to, double *x, double *y) {
      for (int i = 0; i < n; i++) y[i * to] = x[i * from] / (2 + y[i * to]); }"""
    pair, n = Pair(tmp_path, source), 50_001
    assert "vectorized" in pair.done
    for steps in ((1, 1), (3, -2), (0, 1)):
        assert pair.check("f", n, *steps, array(3 * n), array(4 * n)[2 * n :]) == 1
    assert pair.check("f", n, 1, 0, array(n), array(1)) == 0


def test_short_rows_keep_the_original_loops(tmp_path):
    source = """void f(int n, int m, double *a, double *b) {
      for (int i = 0; i < n; i++) for (int j = 0; j < m; j++) a[i * m + j] += b[j]; }"""
    pair = Pair(tmp_path, source)
    assert [pair.check("f", 300_000 // m, m, array(300_000), array(m)) for m in (2, 100)] == [0, 1]


def test_a_program_starts_threads_only_once_it_has_done_enough_work(tmp_path):
    pair = Pair(tmp_path, f"{HEAD} {{ {NESTS['product'][0].format(**LOOPS)} }}", starting=600_000)
    assert [pair.check("f", 40, *(array(40, 40, seed=n) for n in range(3))) for _ in range(3)] == [0, 1, 1]


def test_the_cap_on_effort_leaves_the_original(tmp_path, monkeypatch):
    monkeypatch.setattr(optimise, "MAX_EFFORT", 200)
    pair = Pair(tmp_path, f"{HEAD} {{ {NESTS['factorization'][0].format(**LOOPS)} }}", EXACT)
    assert "takes too long" in pair.missed
    assert pair.check("f", 40, *(array(40, 40, seed=seed) for seed in range(3))) == 0


def test_the_benchmark_kernels(tmp_path, monkeypatch):
    folder = Path(__file__).parents[3] / "benchmarks"
    monkeypatch.syspath_prepend(folder)
    from c_kernels import workloads

    pair = Pair(tmp_path, (folder / "c" / "kernels.c").read_text(), EXACT)
    assert {name: pair.check(name, *arguments) for name, arguments in workloads(4).items()} == dict.fromkeys(
        pair.functions, 1
    )
