"""A remark quotes the expression that keeps a loop as it is, and gives its line."""

import pytest

from lowtide.errors import Position
from lowtide.frontends.c import clang, translation_unit
from lowtide.frontends.c.importer.prepare import prepare
from lowtide.frontends.c.model.excerpts import quote

REASONS = {
    "a[i] = work(a + i, 2) + 1;": "`work(a + i, 2)` at k.c:5 calls work",
    "if (a[i] == 0) break; a[i] = 1;": "`a[i] == 0` at k.c:5 can end a loop early",
    "a[i] = list->value; list = list->next;": "`list->next` at k.c:5 moves a pointer",
    "double *p = i & 1 ? a : b; p[i] = 0;": "`p[i] = 0` at k.c:5 goes through a pointer that is chosen anew",
    "for (int j = 0; j < at[i]; j++) a[j] += 1;": "the test `j < at[i]` at k.c:5 depends on data",
    "at[i] = i; a[i] = b[at[i / 2]] / 3;": "the subscript in `b[at[i / 2]]` at k.c:5 depends on a value that the nest",
    "a[i + 1] = a[i] / 3;": "its iterations depend on each other through `a[i + 1] = a[i] / 3` at k.c:5",
    "a[i] = *(volatile double *)b;": "`*(volatile double *)b` at k.c:5 is volatile",
    "a[i] = (long double)b[i] / 3;": "at k.c:5 computes with long double",
    "if (b[i] > 0) for (int j = 0; j < n; j++) a[j]++;": "data decides whether `for (int j = 0; j < n; j++)` at k.c:5",
}


def test_reasons(tmp_path):
    for body, reason in REASONS.items():
        (path := tmp_path / "k.c").write_text(f"""struct node {{ double value; struct node *next; }};
        double work(double *, int);
        void f(int n, double *a, double *b, int *at, struct node *list) {{
          for (int i = 0; i < n; i++) {{
            {body} }} }}""")
        unit = translation_unit.translate(path, prepare(clang.bitcode(path, ["-O2"])))
        assert reason in unit.missed[0].text


@pytest.mark.parametrize(
    ("line", "mark", "text"),
    [
        ("sum += w[k]->data[i] * 2;", "data", "`w[k]->data[i]`"),
        ("if (x) sum += f(a, b) * 2; else", "+=", "`sum += f(a, b) * 2`"),
        ('g("é", *p++, 3)', "*", "`*p++`"),
        ("x = f(a[i],", "f", "`f(a[i],`"),
        ("x = " + "y + " * 30, "=", f"`{('x = ' + 'y + ' * 30)[:57]}...`"),
        ('f("\x1b[2J")', "f", "the expression"),
        ("", "", "the expression"),
    ],
)
def test_excerpts(line, mark, text, tmp_path):
    (path := tmp_path / "k.c").write_text(f"\n{line}\n")
    assert quote(Position(str(path), 2, line.encode().index(mark.encode()) + 1)) == f"{text} at k.c:2"
