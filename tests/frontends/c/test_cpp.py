"""`lowtide c++` takes loops over the standard containers and over a matrix class."""

import re
import shutil
from pathlib import Path

import pytest
from c_tools import clang_build, counting, is_optimised, printed

from lowtide.cli import cc
from lowtide.frontends.c import translation_unit

pytestmark = [
    pytest.mark.skipif(not shutil.which("g++"), reason="needs the system's C++ library"),
    pytest.mark.usefixtures("in_empty_folder"),
]

KERNELS = """\
#include <algorithm>
#include <array>
#include <cstdio>
#include <dlfcn.h>
#include <numeric>
#include <span>
#include <vector>
using Floats = std::vector<float>;
struct Matrix {
  Floats data; std::size_t rows; int columns;  // The padding at its end makes it a packed struct in LLVM.
  Matrix(std::size_t rows, int columns) : data(rows * columns), rows(rows), columns(columns) {}
  float &operator()(std::size_t i, std::size_t j) { return data[i * columns + j]; }
};
Matrix product(Matrix &a, Matrix &b) {
  Matrix c(a.rows, b.columns);
  for (size_t i = 0; i < a.rows; i++)  // gains
    for (int j = 0; j < b.columns; j++) for (size_t k = 0; k < b.rows; k++) c(i, j) += a(i, k) * b(k, j);
  return c;
}
void dots(const Floats &a, const Floats &x, Floats &y) {
  for (size_t i = 0; i < y.size(); i++)  // gains
    y[i] = std::inner_product(x.begin(), x.end(), a.begin() + i * x.size(), 0.f);
}
void powers(std::span<float> y, std::span<const float> x) {
  for (size_t i = 0; i < y.size(); i++) {  // gains
    float sum = 0;
    for (float each : x) sum = sum / 2 + each * i;
    y[i] = sum;
  }
}
std::array<std::array<float, 300>, 300> grid;
void clamp(const Floats &a) {
  for (size_t j = 0; j < grid.size(); j++)  // gains
    for (size_t i = 0; i < grid.size(); i++) grid[i][j] = std::min(std::max(a[i * 300 + j], 0.f), a[j]);
}
void checked(Floats &a, const std::vector<Floats> &b, size_t n) {
  for (size_t j = 0; j < n; j++)  // gains
    for (size_t i = 0; i < n; i++) a.at(i * n + j) += b.at(0).at(j);
}
void show(std::span<const float> values) {
  unsigned hash = 0;
  for (float each : values) hash = hash * 31 + __builtin_bit_cast(unsigned, each);
  std::printf("%u ", hash);
}
int main() {
  Matrix a(300, 300);
  unsigned state = 1;
  for (float &each : a.data) each = (state = state * 69069 + 1) / 2e9f - 1;
  Floats x(a.data.begin(), a.data.begin() + 300), y(300), none;
  show(product(a, a).data);
  for (const Floats &operand : {x, none}) dots(a.data, operand, y), show(y);
  dots(a.data, y, y), show(y);
  powers(y, x), show(y);
  powers(y, std::span(y).subspan(7, 200)), show(y);
  clamp(a.data);
  for (auto &row : grid) show(row);
  for (size_t size : {9000000, 8999999})
    for (const auto &rows : {std::vector<Floats>(1, Floats(3000, 1)), std::vector<Floats>()}) {
      Floats sums(size);
      try { checked(sums, rows, 3000); } catch (...) { std::puts("caught"); }
      show(sums);
    }
  if (auto runs = (long *)dlsym(RTLD_DEFAULT, "fast_runs")) std::printf("| %ld", *runs);
}
"""


@pytest.mark.parametrize("checks", ["-DNDEBUG", "-D_GLIBCXX_ASSERTIONS"])
def test_containers_and_a_matrix_class(checks, capfd, monkeypatch):
    splice = translation_unit.splice
    monkeypatch.setattr(translation_unit, "splice", lambda *arguments: counting(splice(*arguments)))
    Path("k.cpp").write_text(KERNELS)
    options = ["-std=c++20", "-O2", "-g", "-fPIC", "-ffp-contract=off", checks, "-rdynamic", "k.cpp"]
    assert cc.run([*options, "-Rpass", "-Rpass-missed", "-o", "app"], is_cpp=True) == 0
    remarks = capfd.readouterr().err
    wanted = {str(n) for n, line in enumerate(KERNELS.splitlines(), 1) if line.endswith("// gains")}
    assert wanted <= set(re.findall(r"k.cpp:(\d+):.*-Rpass=", remarks)), remarks
    assert "matrix micro-kernel" in remarks and "calls _Z" not in remarks
    results, runs = printed("./app").split("| ")
    assert results == clang_build("--driver-mode=g++", *options)
    assert int(runs) == len(wanted), "each kernel has one call with enough work, no overlap and no error"


def test_a_template_in_two_files_links_once():
    Path("fill.h").write_text(
        "template <class T> [[gnu::noinline]] void fill(int n, T *a) {"
        "  for (int j = 0; j < n; j++) for (int i = 0; i < n; i++) a[i * n + j] += i; }"
    )
    Path("one.cpp").write_text('#include "fill.h"\nvoid one(int *a) { fill(3000, a); }')
    main = 'void one(int *); int a[9000000]; int main() { one(a); fill(3000, a); __builtin_printf("%d", a[9001]); }'
    Path("two.cpp").write_text('#include "fill.h"\n' + main)
    assert cc.run(["-O2", "one.cpp", "two.cpp", "-o", "app"], is_cpp=True) == 0
    assert printed("./app") == "6"
    assert len(set(re.findall(rb"lowtide_nest\.[0-9a-f]{16}", Path("app").read_bytes()))) == 1


def test_products_of_complex_numbers():
    Path("k.cpp").write_text("""#include <complex>
    const int n = 200; std::complex<double> a[n][n], c[n][n];
    int main() {
      for (int i = 0; i < n * n; i++) a[i / n][i % n] = {i % 7 / 3., i == 777 ? __builtin_inf() : i % 5};
      for (int i = 0; i < n; i++) for (int j = 0; j < n; j++) for (int k = 0; k < n; k++) c[i][j] += a[i][k] * a[k][j];
      for (int i = 0; i < n; i++) __builtin_printf("%a %a ", c[i][i].real() * 2, c[i][177].imag()); }""")
    options = ["-O2", "-ffp-contract=off", "k.cpp"]
    assert cc.run([*options, "-o", "app"], is_cpp=True) == 0 and is_optimised("app")
    assert printed("./app").replace("-nan", "nan") == clang_build("--driver-mode=g++", *options).replace("-nan", "nan")
