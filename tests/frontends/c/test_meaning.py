"""C's meaning is kept where the model of a nest would not hold, and the rest of a program is left to clang."""

import errno

import numpy as np
import pytest
from c_tools import EXACT, Pair, array

from lowtide.frontends.c.emit import gates


@pytest.fixture(autouse=True)
def _any_size(monkeypatch):
    monkeypatch.setattr(gates, "WORTH_RESTRUCTURING", 0)
    monkeypatch.setattr(gates, "WORTH_THREADS", 0)
    monkeypatch.setattr(gates, "SHORTEST_SWEEP", 0)


def test_a_sum_of_the_terms_that_exceed_a_limit(tmp_path):
    source = """
    int one(int n, int *a) { int s = 0; for (int i = 0; i < n; i++) if (5 * a[i] > 10) s += 5 * a[i]; return s; }
    void rows(int n, int *a, int *out) {
      for (int r = 0; r < n; r++) {
        int s = 0;
        for (int i = 0; i < n; i++) { int x = 5 * a[r * n + i]; if (x > 10) s += x; }
        out[r] = s; } }"""
    pair, a = Pair(tmp_path, source), array(37, 37, dtype=np.int32) % 7 - 1
    assert pair.functions["one"](6, np.array([1, 2, 3, -4, 0, 7], np.int32)) == 50
    assert pair.check("rows", 37, a, np.zeros(37, np.int32)) == 1
    assert "reduction" in pair.done


def test_a_step_that_is_loaded_from_the_array(tmp_path):
    source = """int f(int n, int *a) {
      int s = 0;
      for (int i = 0; i < n; i++) for (int j = 0; j < n; j += a[i]) { s += a[j]; a[j] += j & 1; }
      return s; }"""
    pair = Pair(tmp_path, source)
    assert pair.functions["f"](3, np.array([1, 2, 3], np.int32)) == 8
    assert pair.check("f", 50, array(50, dtype=np.int32) % 4 + 1) == 0
    assert "depends on data" in pair.missed


def test_int_counters_with_size_t_bounds_take_the_fast_path(tmp_path):
    source = """void f(size_t n, size_t m, size_t l, const float *a, const float *b, float *c) {
      for (int i = 0; i < n; i++) for (int j = 0; j < m; j++) for (int k = 0; k < l; k++)
        c[i * m + j] += a[i * l + k] * b[k * m + j]; }"""
    pair = Pair(tmp_path, source, EXACT)
    assert "micro-kernel" in pair.done
    assert (
        pair.check("f", 33, 70, 45, *(array(*each, dtype=np.float32) for each in ((33, 45), (45, 70), (33, 70)))) == 1
    )


def test_overlapping_arguments_and_rows(tmp_path):
    source = """void f(int n, int row, double *a, double *b) {
      for (int j = 0; j < n; j++) for (int i = 0; i < n; i++) a[i * row + j] = a[i * row + j] * 2 + b[i * row + j]; }"""
    pair, memory = Pair(tmp_path, source, EXACT), array(2000)
    fast = {
        shift: pair.check("f", 20, 20, memory[500:], memory[500 + shift :]) for shift in (-400, -399, -1, 0, 399, 400)
    }
    assert fast == {-400: 1, -399: 0, -1: 0, 0: 0, 399: 0, 400: 1}
    fast = {row: pair.check("f", 20, row, memory[500:], array(2000)[500:]) for row in (-20, -19, 0, 1, 19, 21)}
    assert fast == {-20: 1, -19: 0, 0: 0, 1: 0, 19: 0, 21: 1}


def test_unsigned_arithmetic_that_wraps(tmp_path):
    source = """
    void shifted(unsigned n, unsigned shift, double *a, double *b) {
      for (unsigned j = 0; j < n; j++) for (unsigned i = 1; i < n; i++) a[i * n + j] = b[i * n + j + shift]; }
    void narrow(int first, int last, double *a, double *b) {
      for (int j = 0; j < 16; j++) for (uint8_t i = first; i != (uint8_t)last; i++) a[i * 16 + j] += b[j]; }"""
    pair = Pair(tmp_path, source)
    assert pair.check("shifted", 30, 2, array(1000), array(1001)) == 1
    pair.check("shifted", 30, 2**32 - 2, array(1000), array(1001))
    for first, last in ((3, 100), (100, 200), (250, 5), (120, 3)):
        pair.check("narrow", first, last, array(256, 16), array(16))


def test_sizes_and_pointers_in_a_struct(tmp_path):
    source = """struct image { int width, height; float *data; };
    static void scale(struct image *p, int n, int *out) {
      for (int k = 0; k < n; k++) for (int x = 0; x < p->width; x++) for (int y = 0; y < p->height; y++)
        out[(k * p->height + y) * p->width + x] = p->data[y * p->width + x] * 9; }
    void apart(int n, float *data, int *out) { struct image p = {9, 11, data}; scale(n ? &p : NULL, n, out); }
    void over_itself(float *data, struct image *p) { *p = (struct image){3, 2, data};
      scale(p, 1, (int *)p); p->data = 0; }"""
    pair, data = Pair(tmp_path, source, "-fno-strict-aliasing"), array(99, dtype=np.float32)
    assert pair.check("apart", 2, data, np.zeros(198, np.int32)) == 1
    assert pair.check("apart", 0, data, np.zeros(1, np.int32)) == 0
    assert pair.check("over_itself", data * 0, np.zeros(16, np.int32)) == 0


def test_values_that_outlive_a_nest(tmp_path):
    source = """double f(int n, double *a, double *b) {
      int i, j; double last = 7;
      for (j = 0; j < n; j++) for (i = 0; i < n; i++) { last = a[i * n + j]; a[i * n + j] = last + 1; }
      for (int k = 0; k < j; k++) for (i = 0; i < j; i++) b[i * n + k] *= last;
      return last + j; }"""
    pair = Pair(tmp_path, source)
    assert pair.check("f", 21, array(21, 21), array(21, 21, seed=1)) >= 1
    assert pair.check("f", 0, array(1), array(1)) == 0


def test_switches_and_rounding(tmp_path):
    source = """void f(int n, const float *in, int *out) {
      for (int x = 0; x < n; x++) for (int y = 0; y < n; y++) {
        int v = lrintf(in[y * n + x] * 4);
        switch (v) { case -1: v = 9; break; case 2: v += x; case 3: v *= y; break; case 0: continue; default: v--; }
        out[y * n + x] = v + lroundf(in[y * n + x] * 4); } }"""
    values = np.round(array(37, 37, dtype=np.float32) * 8) / 8
    assert Pair(tmp_path, source).check("f", 37, values, array(37, 37, dtype=np.int32)) == 1


def test_tables_and_absent_arrays(tmp_path):
    source = """void f(int n, const uint8_t *in, const float *table, const float *bias, float *out) {
      for (int x = 0; x < n; x++) for (int y = 0; y < n; y++)
        out[y * n + x] = table[in[y * n + x]] + (bias ? bias[x] : 0); }"""
    pair, pixels, memory = Pair(tmp_path, source), array(30, 30, dtype=np.uint8), array(1200, dtype=np.float32)
    for bias in (None, array(30, dtype=np.float32)):
        assert pair.check("f", 30, pixels, memory, bias, memory[256:]) == 1
    assert pair.check("f", 30, pixels, memory, None, memory[200:]) == 0


@pytest.mark.parametrize(("call", "bad", "code"), [("sqrt", -1, errno.EDOM), ("exp", 1e9, errno.ERANGE)])
def test_errno(call, bad, code, tmp_path):
    source = f"""#include <errno.h>
    int f(int n, double *a) {{
      errno = 5;
      for (int i = 0; i < n; i++) for (int j = 0; j < n; j++)
        if (a[i * n + j] != -2) a[i * n + j] = {call}(a[i * n + j]);
      return errno; }}"""
    pair, a = Pair(tmp_path, source), np.ones((601, 601))
    a[7] = -2
    assert pair.functions["f"](601, a.copy()) == 5
    a[-1, -1] = bad
    assert pair.check("f", 601, a.copy()) == 1 and pair.functions["f"](601, a) == code


def test_what_does_not_raise_is_left_to_clang(tmp_path):
    source = """#include <string.h>
    struct __attribute__((packed)) odd { char tag; int value; };
    int f(int n, int *a) {
      int s = 0, i = 0; long double wide = 0; volatile int seen = 0; struct odd *p = (struct odd *)a;
      if (n & 1) goto middle;
      while (i < n) { s += a[i]; middle: i++; }
      for (i = 0; i < n; i++) { if (a[i] == 13) break; s ^= a[i]; }
      for (i = 0; i < n; i++) switch (a[i] & 7) { case 0: s++; break; case 3: s *= 3; case 5: goto out; }
      out:
      for (i = 0; i < n; i++) wide += a[i];
      for (i = 0; i < n; i++) seen += a[i];
      for (i = 0; i < n / 2; i++) s ^= p[i].value;
      for (i = 1; i < n; i++) memmove(a, a + 1, i);
      do s += a[--i]; while (i);
      for (i = 0; i < n; i++) { __asm__ volatile("" : "+r"(s)); a[a[i] & 15]++; }
      return s ^ (int)wide ^ seen; }"""
    pair = Pair(tmp_path, source, "-fwrapv")
    for n in (40, 41):
        assert pair.check("f", n, array(41, dtype=np.int32)) == 0
    for reason in ("can end a loop early", "volatile", "memmove"):
        assert reason in pair.missed


def test_a_sum_that_only_one_iteration_adds_to(tmp_path):
    source = """double f(int n, int m, double *a) {
      double s = 1;
      for (int i = 0; i < n; i++) for (int j = m - 1; j < m - i; j++) for (int k = 0; k < n; k++) s += a[j * n + k];
      return s; }
    double g(int n, double *a) {
      double s = 1;
      for (int i = 0; i < n; i++) {
        for (int k = 0; k < n; k++) a[i * n + k] *= 3;
        for (int k = 0; k < n - i * 1000000; k++) s += a[k];
      }
      return s; }"""
    pair = Pair(tmp_path, source)
    pair.check("f", 30, 5, array(30, 30))
    assert pair.check("g", 30, array(30, 30)) == 1


def test_a_call_is_made_no_more_often_than_in_the_source(tmp_path):
    source = """static long calls;
    __attribute__((visibility("hidden"))) double __wrap_exp(double x) { __sync_fetch_and_add(&calls, 1); return x + 2; }
    long f(int n, double *a, double *b) {
      calls = 0;
      for (int i = 0; i < n; i++) {
        double scale = exp(b[i]), sum = 0;
        for (int j = 0; j < n; j++) { double e = exp(a[i * n + j]); a[i * n + j] = e * scale; sum += e; }
        b[i] = sum;
      }
      return __sync_fetch_and_add(&calls, 0); }"""
    pair = Pair(tmp_path, source, "-Wl,--wrap=exp")
    assert pair.functions["f"](20, array(20, 20), array(20)) == 420 and pair.runs.value == 1


def test_a_size_is_not_loaded_before_what_guards_it_is_tested(tmp_path):
    source = """struct layer { size_t n; float *w; };
    struct model { struct { struct layer *w, *bias; } *l; };
    static void wrapped(int m, unsigned k, unsigned count, struct layer **l, float *a) {
      for (int j = 0; j < m; j++) {
        a[j] = 0;
        if (k < count) for (int i = 0; i < (int)l[k]->n; i++) a[j] += l[k]->w[i * m + j];
      } }
    static void chained(struct model *md, int m, int n, int k, float *out) {
      for (int j = 0; j < m; j++) {
        out[j] = 0;
        for (int i = 0; i < n; i++) out[j] += md->l->bias->w[i * m + j];
        if (j >= k) for (size_t i = 0; i < md->l->w->n; i++) out[j] += md->l->w->w[i * m + j];
      } }
    void f(int m, int n, unsigned k, float *w, float *a, float *b) {
      struct layer layer = {m, w}, *layers[] = {0, &layer};
      struct model model = {(void *)(struct layer *[]){&layer, n ? &layer : 0}};
      wrapped(m, k, 1, layers + 1, a);
      chained(&model, m, n, k + 1, b); }"""
    pair = Pair(tmp_path, source.replace("static void", "__attribute__((noinline)) void"), "-fno-strict-aliasing")
    w, a, b = (array(200 * 200, dtype=np.float32, seed=seed) for seed in range(3))
    assert pair.check("f", 200, 0, 2**32 - 1, w, a, b) == 0
    assert pair.check("f", 200, 200, 0, w, a, b) == 2


@pytest.mark.parametrize("call", ["log", "sqrt"])
def test_a_call_whose_result_is_not_always_used_still_sets_errno(call, tmp_path):
    source = """#include <errno.h>
    int f(int n, double *a, double *b) {
      errno = 7;
      for (int j = 0; j < n; j++)
        for (int i = 0; i < n; i++) { double t = CALL(b[i * n + j]); if (b[i * n + j] > 0) a[i * n + j] = t; }
      return errno; }"""
    pair = Pair(tmp_path, source.replace("CALL", call))
    assert [pair.check("f", 200, array(200, 200), x) for x in (array(200, 200), array(200, 200) + 2)] == [1, 1]
