"""Pointer arithmetic reaches the loop model only as the memref subscripts that the raising passes make of it."""

import numpy as np
import pytest
from c_tools import EXACT, Pair, array

from lowtide.frontends.c import pipeline
from lowtide.frontends.c.emit import gates

N = 24
HEAD = "#define FOR(i, n) for (int i = 0; i < n; i++)\nstruct Row { double *data; };\n"
ROW_SUM = "FOR(i, n) {{ double s = 0; {} a[i] = s; }}"
NESTS = {
    "subscripts": "FOR(j, n) FOR(i, n) a[i * n + j] += b[i * n + j];",
    "walk": "FOR(i, n) FOR(j, n) { double s = 0; FOR(k, n) s += b[k * n + j]; *a++ = s * i; }",
    "column": "FOR(j, n) { double *p = b + j, s = 0; FOR(i, n) { s += *p; p += n; } a[j] = s; }",
    "gaps": ROW_SUM.format("FOR(j, n) { s += *b; b += 2; } b += n / 2; b++;"),
    "until": ROW_SUM.format("for (double *p = b + i * n, *end = p + n; p < end; p++) s += *p;"),
    "backwards": ROW_SUM.format("for (double *p = b + i * n + n; p != b + i * n; p--) s += p[-1];"),
    "field": "static struct Row r; *(double *volatile *)&r.data = b;"
    + ROW_SUM.format("for (double *p = r.data; p < r.data + n; p++) s += *p * i;"),
    "pitch": "long pitch = 8 * n; " + ROW_SUM.format("FOR(j, n) s += ((double *)((char *)b + i * pitch))[j];"),
    "byte_steps": "int pitch = 8 * n; " + ROW_SUM.format("FOR(j, n) s += b[j]; b = (double *)((char *)b + pitch);"),
    "before": "b += 2; FOR(j, n) FOR(i, n) a[i * n + j] = b[-1] * b[i * n + j] + b[-2];",
    "chosen": "FOR(j, n) FOR(i, n) a[i * n + j] = (n & 1 ? b + n : c + 1)[i * n + j];",
    "swapped": "FOR(j, n) FOR(i, n) { double *p = b + i * n, *q = c + i * n + 1;"
    "FOR(k, 3) { a[i * n + j] += p[j]; double *t = p; p = q; q = t + 2; } }",
    "unrelated": "FOR(j, n) FOR(i, n) if (b + i < c) a[i * n + j] = b[i];",
}


@pytest.fixture(autouse=True)
def _any_size(monkeypatch):
    monkeypatch.setattr(gates, "WORTH_RESTRUCTURING", 0)
    monkeypatch.setattr(gates, "WORTH_THREADS", 0)
    monkeypatch.setattr(gates, "SHORTEST_SWEEP", 0)


def build(folder, *names):
    functions = (f"void {name}(int n, double *a, double *b, double *c) {{ {NESTS[name]} }}" for name in names)
    return Pair(folder, HEAD + "\n".join(functions), EXACT)


def fast_runs(pair, name):
    inputs = array(2, 4 * N * N)
    return pair.check(name, N, np.zeros(N * N), inputs[0], inputs[1])


def test_each_form_of_pointer_arithmetic_is_optimised(tmp_path):
    pair = build(tmp_path, *NESTS)
    assert {name: fast_runs(pair, name) for name in NESTS} == dict.fromkeys(NESTS, 1)


@pytest.mark.parametrize(
    ("without", "name"),
    [("fold-pointers", "subscripts"), ("pointers-to-offsets", "walk"), ("view-byte-offsets", "pitch")],
)
def test_a_nest_needs_its_raising_pass_and_is_still_right_without_it(without, name, tmp_path, monkeypatch):
    others = [each for each in pipeline.POINTERS_TO_SUBSCRIPTS if each.name != without]
    monkeypatch.setattr(pipeline, "POINTERS_TO_SUBSCRIPTS", others)
    pair = build(tmp_path, name)
    assert not pair.done and "fixed steps" in pair.missed
    assert fast_runs(pair, name) == 0
