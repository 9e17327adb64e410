"""A C file that is called from Python: its symbols, the lengths of its arrays, and its place in the cache."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lowtide


def compiled(path, source):
    path.write_text(source)
    return lowtide.compile(path)


def test_a_file_keeps_names_that_the_process_has_too(tmp_path):
    source = """double gamma = 2.5; int step = 3; double time; char *optarg = "x";
        int index(int x) { return x + 1; }
        int (*volatile chosen)(int) = index;
        double f(void) { time += 1; return gamma * step + time + chosen(*optarg); }"""
    assert compiled(tmp_path / "k.c", source).f() == 7.5 + 1 + 121


DECLARATIONS = """
#include <stddef.h>
#define N 5
enum { K = 3 };
typedef float vec3[3];
typedef vec3 frame[4];
struct pair { float x, y; };
int limit = 1000;
void matrix(int n, int m, float a[n][m]) {}
void sums(int in, size_t m, const float a[restrict in + 1][(size_t)K * m >> 1]) {}
void constant(float a[2 * N]) {}
void promised(int n, float a[static n]) {}
void rows(int m, float (*a)[m]) {}
void alias(vec3 a) {}
void aliases(int n, frame a[n]) {}
void structs(int n, struct pair a[n]) {}
void text(int n, char a[n]) {}
void pointers(int n, float *a[n]) {}
__attribute__((noinline, aligned(32))) float *decorated(void (*unused)(int a[9]), float a[2]) { return a; }
void old(n, a) int n; float a[n]; {}
void unknown(int n, float a[n > 0 ? n : limit]) {}
void pointer(vec3 *a) {}
"""
LENGTHS = [
    ("matrix", (3000, 3000), (3000, 3000), (8, 8), r"expected the shape \(3000, 3000\), not \(8, 8\)"),
    ("matrix", (4, 8), (5, 8), (3, 8), r"expected the shape \(4, 8\), not \(3, 8\)"),
    ("matrix", (4, 4), (4, 4), (8, 8), r"expected the shape \(4, 4\), not \(8, 8\)"),
    ("sums", (2, 4), (3, 6), (2, 6), r"expected the shape \(3, 6\)"),
    ("constant", (), (2, 5), (9,), "expected at least 10 elements, not 9"),
    ("promised", (2,), (2,), None, "expected an array, since its length is declared `static`"),
    ("rows", (3,), (0, 3), (1, 2), r"expected the shape \(\?, 3\)"),
    ("alias", (), (3,), (2,), "expected at least 3 elements"),
    ("aliases", (2,), (2, 4, 3), (1, 4, 3), r"expected the shape \(2, 4, 3\)"),
    ("structs", (3,), (6,), (5,), "expected at least 3 elements, not 2"),
    ("text", (9,), (3,), (2,), "expected at least 9 elements, not 8"),
    ("pointers", (2,), (4,), (3,), "expected at least 2 elements, not 1"),
    ("decorated", (None,), (2,), (1,), "expected at least 2 elements"),
    ("old", (3,), (3,), (2,), "expected at least 3 elements"),
    ("pointer", (), (1, 3), (3,), r"expected the shape \(\?, 3\)"),
]


def test_a_call_checks_the_lengths_that_the_types_give(tmp_path):
    program = compiled(tmp_path / "k.c", DECLARATIONS)
    for name, numbers, right, wrong, message in LENGTHS:
        program[name](*numbers, np.zeros(right, np.float32))
        with pytest.raises(lowtide.Error, match=f"{name}: cannot pass argument a: {message}"):
            program[name](*numbers, wrong and np.zeros(wrong, np.float32))
    assert program.matrix(3, 3, None) is None and program.unknown(1, np.zeros(1, np.float32)) is None


def test_the_cache_follows_every_file_that_the_code_comes_from(tmp_path):
    header, data = tmp_path / "k.h", tmp_path / "data"
    plain = '#include "k.h"\nint f(void) { return VALUE; }'
    embedding = (
        f'__asm__(".data; byte: .incbin \\"{data}\\"; .text");\nextern char byte; int f(void) {{ return byte; }}'
    )
    for value in (1, 2):
        header.write_text(f"#define VALUE {value}")
        data.write_bytes(bytes([value]))
        assert compiled(tmp_path / "k.c", plain).f() == compiled(tmp_path / "e.c", embedding).f() == value


def test_threads_compile_at_once(tmp_path):
    def work(number):
        loops = "for (int j = 0; j < n; j++) for (int i = 0; i < n; i++)"
        program = compiled(
            tmp_path / f"{number}.c", f"void f(int n, int a[n][n]) {{ {loops} a[i][j] = i * {number} + j; }}"
        )
        program.f(3000, a := np.zeros((3000, 3000), np.int32))
        return a[2999, 7]

    with ThreadPoolExecutor(4) as pool:
        assert [*pool.map(work, range(1, 5))] == [2999 * number + 7 for number in range(1, 5)]
