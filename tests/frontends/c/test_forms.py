"""The loops that people write take the fast path, and keep to the original whenever a run-time test fails."""

import signal
import subprocess

import numpy as np
import pytest
from c_tools import EXACT, LOWTIDE_CC, Pair, array

from lowtide.frontends.c.emit import gates, inspectors

N = 40
FAILING = """#include <setjmp.h>
static jmp_buf failure;
__attribute__((noinline)) static _Noreturn void fail(void) { longjmp(failure, 1); }
#define CHECK(x) ((x) ? (void)0 : fail())
#define TRY(call) (setjmp(failure) ? 99 : (call))
"""
APART = "#define APART __attribute__((noinline))\n"


@pytest.fixture(autouse=True)
def _any_size(monkeypatch):
    for name in ("WORTH_RESTRUCTURING", "WORTH_THREADS", "READ_ROW", "WRITTEN_ROW", "SHORTEST_SWEEP"):
        monkeypatch.setattr(gates, name, 0)
    monkeypatch.setattr(inspectors, "SLOWDOWN", 0)


def matrices(count=2, dtype=np.float64):
    return [array(N + 2, N + 2, dtype=dtype, seed=seed) for seed in range(count)]


def test_do_loops_and_the_pointers_that_they_leave(tmp_path):
    source = """
    long down(int n, int m, double *a, double *b) {
      double *p = a, *q = b; int rows = n;
      do { int k = m; double s = 0; do s += *q++; while (--k); *p++ = s; } while (--rows);
      *p = *q;
      return (p - a) * 10000 + (q - b); }
    int once(int n, int m, double *a, double *b) {
      int i = 0;
      do { int j = 0; do a[j * N + i] += b[j * N + i]; while (++j < m); } while (++i < n);
      return i; }
    void until(double *a, double *end, double *b) {
      for (; a != end; a++) { double s = 0; for (int j = 0; j < N; j++) s += *b++; *a = s; } }"""
    pair, (a, b) = Pair(tmp_path, source, EXACT, f"-DN={N}"), matrices()
    assert pair.functions["down"](N, 30, a, b) == N * 10000 + N * 30 and pair.check("down", N, 30, a, b) == 1
    assert [pair.check("once", n, m, a, b) for n, m in ((N, N), (1, 1), (0, N), (N, 0), (-5, -5))] == [1, 1, 0, 0, 0]
    assert pair.functions["once"](0, 0, a, b) == 1
    assert [pair.check("until", a[0], a[0, n:], b) for n in (N, 0)] == [1, 0]


def test_an_error_ends_the_nest_where_it_would_have(tmp_path):
    source = """
    APART int checked(int n, int limit, double *a, double *b) {
      for (int i = 0; i < n; i++) {
        CHECK(b[i] > -2);
        for (int j = 0; j < n; j++) { CHECK(i + j < limit); a[j * n + i] *= b[i]; } }
      return 0; }
    int asserts(int n, int limit, double *a, double *b) { return TRY(checked(n, limit, a, b)); }
    int returns(int n, int limit, double *a, double *b) {
      for (int i = 0; i < n; i++) {
        double scale = b[i];
        if (scale <= -2) return -1;
        for (int j = 0; j < n; j++) { if (i + j >= limit) return -2; a[j * n + i] *= scale; } }
      return 0; }"""
    pair, a, b = Pair(tmp_path, APART + FAILING + source), array(N, N), array(N)
    bad = np.where(np.arange(N) == 17, -3.0, b)
    for name, codes in (("asserts", [0, 99, 99]), ("returns", [0, -2, -1])):
        cases = [(N, 2 * N - 1, a, b), (N, 2 * N - 2, a, b), (N, 2 * N, a, bad)]
        assert [pair.check(name, *each) for each in cases] == [1, 0, 0]
        assert [pair.functions[name](*each) for each in cases] == codes
        assert pair.check(name, N, 2 * N, a, a[1]) == 0


def test_a_failed_assert_aborts_with_its_message(tmp_path):
    (tmp_path / "main.c").write_text("""#include <assert.h>
    #include <stdlib.h>
    __attribute__((noinline)) void f(int n, float *a, int *scales) {
      for (int j = 0; j < n; j++) { assert(scales[j] == 0); for (int i = 0; i < n; i++) a[i * n + j] += scales[j]; } }
    int main(int count, char **words) {
      int n = 2000, *scales = calloc(n, 4); scales[n - 1] = count - 1; f(n, calloc(n * n, 4), scales); }""")
    built = subprocess.run([*LOWTIDE_CC, "-O2", "-Rpass", "main.c"], cwd=tmp_path, capture_output=True, check=True)
    assert b"interchanged" in built.stderr
    good, bad = (subprocess.run([tmp_path / "a.out", *x], capture_output=True, check=False) for x in ([], ["x"]))
    assert (good.returncode, bad.returncode) == (0, -signal.SIGABRT) and b"scales[j] == 0" in bad.stderr


def test_a_size_is_not_loaded_ahead_of_the_test_for_null(tmp_path):
    source = """int f(int n, int *size, double *a, double *b) {
      for (int i = 0; i < n; i++) {
        if (!size) return -1;
        double s = 0;
        for (int j = 0; j < *size; j++) s += *b++;
        a[i] = s; }
      return 0; }"""
    pair = Pair(tmp_path, source)
    assert [pair.check("f", N, size, *matrices()) for size in (np.array([N], np.int32), None)] == [1, 0]


def test_tiles_of_a_size_from_an_argument(tmp_path):
    source = """#define TILES(t) for (int t = 1; t < n; t += size)
    #define POINTS(i, t) for (int i = t; i < (t + size < n ? t + size : n); i++)
    void product(int n, int size, double *a, double *b) {
      TILES(x) TILES(z) TILES(y) POINTS(i, x) POINTS(j, y) POINTS(k, z) a[i * n + j] += b[i * n + k] * b[k * n + j]; }
    void skewed(int n, int size, double *a, double *b) {
      TILES(x) TILES(y) POINTS(i, x) POINTS(j, y) a[i * (n + 1) + j] += a[(i - 1) * (n + 1) + j + 1]; }"""
    pair = Pair(tmp_path, source, EXACT)
    assert "micro-kernel" in pair.done and "depends on the size of the tiles" in pair.missed
    for size in (1, 7, 99):
        assert pair.check("product", N, size, *matrices()) == 1
        pair.check("skewed", N, size, *matrices())


def test_rows_that_are_cleared_and_subscripts_that_data_picks(tmp_path):
    source = """#include <string.h>
    double f(int n, double *a, double *b) {
      double most = -1;
      for (int i = 0; i < n; i++) {
        memset(a + i * n, 0, n * sizeof *a);
        for (int j = 1; j < n; j++) {
          a[i * n + j] += b[i * n + (b[j] > 0 ? j - 1 : j)];
          most = fmax(most, a[i * n + j]); } }
      return most; }"""
    pair, (a, b) = Pair(tmp_path, source), matrices()
    b[3] = np.nan
    assert "partial sums" in pair.done and pair.check("f", N, a, b) == 1


def test_rows_of_pointers(tmp_path):
    source = """
    APART static void product(int n, double **c, double **a, double **b) {
      for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) for (int k = 0; k < n; k++)
        c[i][j] += a[i][k] * b[k][j]; }
    APART static void sums(int n, double *y, double **a) {
      for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) y[i] += a[i][j]; }
    void f(int n, double *memory, int *starts, int y) {
      double *rows[3 * n];
      for (volatile int i = 0; i < 3 * n; i++) rows[i] = memory + starts[i];
      if (y < 0) product(n, rows, rows + n, rows + 2 * n); else sums(n, memory + y, rows); }"""
    pair, memory = Pair(tmp_path, APART + source, EXACT), array(4 * N * N)
    starts = np.random.default_rng(0).permutation(3 * N).astype(np.int32) * N
    assert "micro-kernel" in pair.done and "jammed" in pair.done

    def runs(row=0, start=None, y=-1):
        moved = starts.copy()
        moved[row] = moved[row] if start is None else start
        return pair.check("f", N, memory, moved, y)

    assert runs() == runs(N, starts[2 * N]) == 1  # Rows that are only read may be shared.
    assert runs(5, starts[9]) == runs(N + 3, starts[7]) == runs(3 * N - 1, starts[N - 1] + N - 1) == 0
    assert (runs(y=3 * N * N), runs(y=int(starts[N - 1]) + N - 1)) == (1, 0)


def test_an_index_array(tmp_path):
    source = """
    void gather(int n, int *at, double *x, double *w, double *y) {
      for (int i = 0; i < n; i++) for (int k = 0; k < n; k++) y[i] += w[i * n + k] * x[at[i * n + k]]; }
    void guarded(int n, int *at, double *x, double *w, double *y) {
      for (int j = 0; j < n; j++) for (int i = 0; i < n; i++) if (at[i] < n) y[i * n + j] = x[at[i] * n + j]; }
    void scatter(int n, int *at, double *x, double *w, double *y) {
      for (int j = 0; j < n; j++) for (int i = 0; i < n; i++) y[at[i] * n + j] += w[i * n + j]; }"""
    pair, at, w, memory = Pair(tmp_path, source, EXACT), array(N * N, dtype=np.int32) % N, array(N, N), array(3 * N * N)
    x, y = memory[N * N :], memory[2 * N * N :]
    assert [pair.check(name, N, at, x, w, y) for name in pair.functions] == [1, 1, 1]
    at[-1] = N * N + 3
    assert pair.check("gather", N, at, x, w, y) == 0
    at[-1] = -N * N
    assert pair.check("gather", N, at, x, w, y) == 1
    at[3] = 2**31 - 1
    assert pair.check("guarded", N, at, x, w, y) == 1


def test_loads_through_a_struct_that_only_some_data_reaches(tmp_path):
    source = """#include <sys/mman.h>
    struct image { int n; double *out; };
    APART static void some(struct image *p, double *a) {
      for (int j = 0; j < p->n; j++) for (int i = 0; i < p->n; i++) if (a[i * p->n + j] > 0) p->out[i * p->n + j] = 1; }
    void absent(int n, struct image *p, double *a) {
      for (int j = 0; j < n; j++) for (int i = 0; i < n; i++) if (a[i * n + j] > 0) p->out[i * n + j] = 1; }
    APART static void sized(struct image *p, double *a) {
      int n = p->n;
      for (int j = 0; j < n; j++) for (int i = 0; i < n; i++) if (a[i * n + j] < 0) p->out[i * n + j] = 2; }
    void whole(int n, double *a, double *b) { _Alignas(16) struct image p = {n, b}; some(&p, a); sized(&p, a); }
    void cut_short(int n, double *a) {
      char *pages = mmap(0, 1 << 17, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), *end = pages + 65536;
      mprotect(end, 65536, PROT_NONE);
      ((struct image *)(end - 8))->n = n;
      some((struct image *)(end - 8), a);
      munmap(pages, 1 << 17); }"""
    pair, (a, b) = Pair(tmp_path, APART + source), matrices()
    assert pair.check("whole", N, a, b) == 2
    assert pair.check("cut_short", N, -abs(a)) == pair.check("absent", N, None, -abs(a)) == 0
    assert "`p->out[i * n + j]` at kernel.c:10 is read only for some data" in pair.missed


def test_steps_and_row_lengths_from_arguments(tmp_path):
    source = """
    void groups(int n, int size, double *a, double *b) {
      for (int i = 0; i < n; i++) for (int j = 0; j <= n - size; j += size) {
        double s = 0;
        for (int k = 0; k < size; k++) s += b[i * n + j + k];
        a[i] += s * b[(i * n + j) / size]; } }
    void padded(int n, int pad, double *a, double *b) {
      for (int j = 0; j < n + pad; j++) for (int i = 0; i < n; i++) a[i * (n + pad) + j] += b[i * (n + 1) + j]; }
    void down(int n, int step, double *a, double *b) {
      for (int j = n - 1; j >= 0; j -= step) for (int i = 0; i < n; i++) a[j * n + i] += b[i]; }"""
    pair, (a, b) = Pair(tmp_path, source, EXACT), matrices()
    assert [pair.check("groups", N, size, a, b) for size in (1, 7, N, N + 1)] == [1, 1, 1, 0]
    assert [pair.check("padded", N, pad, a, b) for pad in (0, 2, -3)] == [1, 1, 1]
    assert [pair.check("down", n, step, a, b) for n, step in ((N, 1), (N, 3), (0, 0))] == [1, 1, 0]


@pytest.mark.parametrize(("type", "dtype"), [("float", np.float32), ("double", np.float64)])
def test_complex_products_with_infinities(type, dtype, tmp_path):
    source = f"""void f(int n, {type} *x, {type} *y, {type} *z) {{
      _Complex {type} *a = (void *)x, *b = (void *)y, *c = (void *)z;
      for (int i = 0; i < n; i++) c[i] = a[i] * b[i]; }}"""
    special = np.array([0, -0.0, 1.5, -2, np.inf, -np.inf, np.nan, np.finfo(dtype).max], dtype)
    parts = np.stack(np.meshgrid(*[special] * 4), -1).reshape(-1, 2, 2)
    pair, (a, b) = Pair(tmp_path, source, EXACT), (parts[:, n].copy() for n in (0, 1))
    assert "vectorized" in pair.done
    assert pair.check("f", len(a) - 1, a, b, np.zeros_like(a)) == 1


def test_fields_of_records_are_stored_together(tmp_path):
    source = """struct point { float x, y, z; };
    void turn(int n, int *is_back, float *memory) {
      struct point *p = (void *)memory, *q = p + n;
      do {
        struct point t = {q->x, q->y, q->z};
        q->z = p->x - t.y; q->x = p->y * t.z; q->y = q->x + q->z;
        if (*is_back) p->x += t.x, p->y -= 1, p->z *= 2; else p->z = t.x, p->x = 3, p->y = p->z;
        p++, q++;
      } while (--n); }"""
    pair = Pair(tmp_path, source, EXACT)
    assert "vectorized" in pair.done
    for n, flag in ((101, 0), (64, 1), (3, 1)):
        assert pair.check("turn", n, np.array([flag], np.int32), array(7 * n, dtype=np.float32)) == 1


def test_sums_are_shared_among_threads_only_if_their_order_is_free(tmp_path):
    source = """
    long dot(int n, int *a, int *b) { long s = 7; for (int i = 0; i < n; i++) s += (long)a[i] * b[i]; return s; }
    int most(int n, int *a, int *b) {
      int m = -5;
      for (int i = 0; i < n / 50; i++) for (int j = 0; j < 50; j++)
        m = a[i * 50 + j] - b[j] > m ? a[i * 50 + j] - b[j] : m;
      return m; }
    double norm(int n, int *a, int *b) {
      double s = 1; for (int i = 0; i < n; i++) s += 0.1 * a[i] * b[i]; return s; }"""
    (tmp_path / "fast").mkdir()
    exact, fast = Pair(tmp_path, source), Pair(tmp_path / "fast", source, "-ffast-math")
    assert (exact.done.count("partial sums"), fast.done.count("partial sums")) == (2, 3)
    for n in (50, 100_003):
        a, b = (array(n, dtype=np.int32, seed=seed) for seed in range(2))
        assert [exact.check(name, n, a, b) for name in ("dot", "most", "norm")] == [1, 1, 0]
        assert fast.check("norm", n, a, b, tolerance=1e-10) == 1
        assert len({fast.functions["norm"](n, a, b) for _ in range(5)}) == 1


def test_sums_run_ahead_of_a_call_only_if_it_changes_no_memory(tmp_path):
    source = """typedef double activation(double, double *);
    static double reads(double x, double *p) { return x > 0 ? x + *p : exp(x); }
    static double writes(double x, double *p) { return p[N + 1] = x; }
    APART static void layer(int n, double *w, double *x, double *y, activation *f) {
      for (int i = 1; i < n; i++) {
        double s = 0;
        for (int j = 0; j < n; j++) s += *w++ * x[j];
        y[i] = f(s, y + i - 1); } }
    void f(int n, double *w, double *y, int which) { layer(n, w, y + N, y, which ? writes : reads); }"""
    pair = Pair(tmp_path, APART + source, EXACT, f"-DN={N}")
    assert "jammed" in pair.done, pair.missed
    assert [pair.check("f", N, *matrices(), which) for which in (0, 1)] == [1, 0]


def test_threads_share_the_next_loop_of_a_short_batch(tmp_path):
    source = """void f(int batch, int c, int n, double *a, double *b) {
      for (int s = 0; s < batch; s++) for (int k = 0; k < c; k++) for (int i = 0; i < n; i++)
        a[(s * c + k) * n + i] /= b[k]; }"""
    pair = Pair(tmp_path, source)
    assert pair.done.count("run on threads") == 2
    for sizes in ((1, 200, 50), (3, 7, 50), (70, 2, 9)):
        assert pair.check("f", *sizes, array(*sizes), array(200)) == 1


@pytest.mark.parametrize(
    ("pragma", "statement", "reason"),
    [
        ("omp simd", "a[j] += b[i * n + j]", ""),
        ("clang loop vectorize(assume_safety) vectorize_width(4)", "a[j] += b[i * n + j]", ""),
        ("clang loop vectorize(enable)", "a[i] += b[j * n + i]", "reorder its sum"),
        ("omp simd reduction(+ : s)", "s += b[j * n + i]", "reorder its sum"),
        ("clang loop vectorize(disable)", "a[i] += b[j * n + i]", "does more than ask"),
        ("unroll 2", "a[i] += b[j * n + i]", "does more than ask"),
    ],
)
def test_a_pragma_that_only_asks_for_vectors_does_not_stop_a_nest(tmp_path, pragma, statement, reason):
    source = f"""
    void f(int n, double *restrict a, double *b, double *c) {{
      for (int i = 0; i < n; i++) {{
        double s = 0;
        #pragma {pragma}
        for (int j = 0; j < n; j++) {statement};
        c[i] = s; }} }}"""
    pair = Pair(tmp_path, source, EXACT, "-fopenmp-simd")
    assert reason in pair.missed and bool(pair.done) != bool(reason)
    assert reason or pair.check("f", N, *matrices(3)) == 1


@pytest.mark.parametrize(
    "body",
    [
        "for (int j = 0; j < i; j++) a[j * n + i] += m->data[j]; if (i >= rows) return -1;",
        "if (i > 0) for (int j = 0; j < n; j++) a[j * n + i] += m->data[j]; if (a[n * n + i] > rows - 2) return -1;",
        "if (i == n - 1) for (int j = 0; j < m->size; j++) a[j * n + i] = j; if (i >= rows) return -1;",
    ],
)
def test_what_a_later_iteration_loads_is_not_loaded_ahead_of_an_earlier_error(tmp_path, body):
    source = f"""struct m {{ int size; double *data; }};
    int f(int n, int rows, struct m *m, double *a, double *b) {{
      for (int i = 0; i < n; i++) {{ for (int j = 0; j < n; j++) b[j * n + i] *= 2; {body} }}
      return 0; }}"""
    assert Pair(tmp_path, source).functions["f"](N, 0, None, *matrices()) == -1


def test_classes_of_floats(tmp_path):
    source = """void f(int n, double *a, double *b) {
      for (int j = 0; j < n; j++) for (int i = 0; i < n; i++) {
        double x = a[i * n + j];
        b[i * n + j] = !!isnan(x) + 2 * !!isinf(x) + 4 * !!isfinite(x) + 8 * __builtin_isinf(x); } }"""
    a = np.resize([np.nan, np.inf, -np.inf, 0.0, -1e308, 5e-324, -np.nan], (N, N))
    assert Pair(tmp_path, source).check("f", N, a, array(N, N)) == 1


def test_a_local_array_whose_address_llvm_moves_out_of_a_do_loop(tmp_path):
    source = """void f(int n, double *a, double *b) {
      int j = 0;
      do {
        double u[4] = {0};
        u[j & 3] = b[j];
        for (int k = 0; k < n; k++) u[1] += b[j * n + k];
        a[j] += u[1] - u[0];
      } while (j++ < n - 1); }"""
    pair = Pair(tmp_path, source + "void g(int n, double *a) { for (int i = 0; i < n; i++) a[i] = exp(a[i]); }")
    pair.check("f", N, *matrices())
    assert "is computed before it" in pair.missed
