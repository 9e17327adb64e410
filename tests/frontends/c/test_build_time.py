"""A build does no more work than it must: most files never load the optimiser, and no nest is compiled twice."""

import re
import subprocess
from pathlib import Path

import pytest
from c_tools import LOWTIDE_CC, is_optimised

from lowtide.cli import cc
from lowtide.frontends.c import clang, translation_unit

pytestmark = pytest.mark.usefixtures("in_empty_folder", "fresh_caches")

NOTHING_TO_GAIN = """
#include <stdio.h>
struct node { struct node *next; int key; };
struct node *find(struct node *p, int key) { while (p && p->key != key) p = p->next; return p; }
unsigned hash(const char *s, int n) { unsigned h = 0; while (n--) h = h * 31 + (*s++ ^ h >> 7); return h; }
void count(const unsigned char *s, int n, int *seen) { for (int i = 0; i < n; i++) seen[s[i] / 3]++; }
void show(const float *a, int n) { for (int i = 0; i < n * n; i++) printf("%g", a[i] / 3); }
void copy(float *a, const float *b, int n) { for (int i = 0; i < n; i++) a[i] = b[i]; }
void small(float a[9][9]) { for (int j = 0; j < 9; j++) for (int i = 0; i < 9; i++) a[i][j] *= 2; }
int odd(const char *a, int n) { int k = 0; for (int i = 0; i < n; i++) if (a[i] & 15) k++; return k; }
int search(const int *a, int low, int high, int key) {
  while (low < high) { int middle = (low + high) / 2; if (a[middle] < key) low = middle + 1; else high = middle; }
  return low;
}
"""
NEST = "void {}(int n, int *a) {{ for (int j = 0; j < n; j++) for (int i = 0; i < n; i++) a[i * n + j] = {}; }}\n"


def imported(*arguments):
    command = [LOWTIDE_CC[0], "-X", "importtime", *LOWTIDE_CC[1:], "-O2", "-c", *arguments]
    return set(re.findall(r"\| +(\w+)\n", subprocess.run(command, capture_output=True, text=True, check=True).stderr))


def test_a_file_with_nothing_to_gain_loads_nothing_and_is_clangs_own():
    Path("k.c").write_text(NOTHING_TO_GAIN)
    assert imported("k.c").isdisjoint(
        {"click", "llvmlite", "xdsl", "islpy", "numpy", "dataclasses", "pathlib", "subprocess", "tempfile"}
    )
    assert Path("k.o").read_bytes() == clang.output(["-O2", "-c", "k.c", "-o", "-"])


def test_an_unchanged_file_comes_from_the_cache_without_the_optimiser():
    Path("k.c").write_text(NEST.format("fill", 1))
    assert imported("k.c") & {"xdsl", "numpy"} == {"xdsl"}
    assert "xdsl" not in imported("k.c", "-o", "again.o")
    assert is_optimised("k.o") and Path("k.o").read_bytes() == Path("again.o").read_bytes()


def test_only_the_nests_that_changed_are_compiled_again(monkeypatch):
    compiled, real = [], translation_unit.OptimisedNest
    monkeypatch.setattr(translation_unit, "OptimisedNest", lambda *all: compiled.append(all[0]) or real(*all))

    def built(source, *options):
        compiled.clear()
        Path("k.c").write_text(source)
        assert cc.run(["-O2", *options, "-c", "k.c"]) == 0
        return sorted(each.partition(".")[0] for each in compiled)

    assert built(NEST.format("first", 1) + NEST.format("second", 2)) == ["first", "second"]
    assert built("\n\n" + NEST.format("second", 3) + NEST.format("first", 1)) == ["second"]
    assert built(NEST.format("first", 1), "-fno-omit-frame-pointer") == ["first"]
    assert built(NEST.format("first", 1), "-g") == built("\n" + NEST.format("first", 1), "-g") == ["first"]


def test_remarks_do_not_change_the_code():
    Path("k.c").write_text(NOTHING_TO_GAIN + NEST.format("fill", 1))
    assert cc.run(["-O2", "-c", "k.c"]) == cc.run(["-O2", "-Rpass-missed", "-c", "k.c", "-o", "explained.o"]) == 0
    assert Path("k.o").read_bytes() == Path("explained.o").read_bytes()
