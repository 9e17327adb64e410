"""Random nests in the forms that people write give the same bits as clang's build, and fail at the same point.

They have `do` loops, exits on error, tables of rows, index arrays, structs, steps from arguments, complex numbers and
calls through pointers. To save time, a file holds several programs, and only every seventh is verified pass by pass.
"""

import random
import re

import numpy as np
from c_tools import array
from random_c import MARGIN, ROW, Writer, built

PROGRAMS_PER_SEED = 8
PRELUDE = """
#include <setjmp.h>
#include <string.h>
static jmp_buf failure;
__attribute__((noinline)) static _Noreturn void fail(void) { longjmp(failure, 1); }
#define CHECK(x) ((x) ? (void)0 : fail())
"""
PROGRAM = """
#define T {type}
#define record record{name}
#define pair pair{name}
struct pair {{ T x, y; }};
struct record {{ int n, m, step, flag; T *in, *out, (*f)(T, const T *); }};
T kept{name}[ROW] = {{3, 1, 4, 1, 5}};
#define kept kept{name}
static T reads{name}(T x, const T *p) {{ return x * 3 + *p; }}
static T writes{name}(T x, const T *p) {{ return *(T *)p = x + 1; }}
__attribute__((noinline)) int nest{name}(int n, int m, int ld, int step, T *a, T *b, T *c, T *v, T *w, int *at,
    T **A, T **B, struct record *r, struct record *maybe) {{
  T s = 1, t = 2, *p = w; int count = 0; double most = 0.5; unsigned total = 5;
{body}
  v[-1] = {result};
  return 0;
}}
int f{name}(int n, int m, int ld, int step, T *a, T *b, T *c, T *v, T *w, T *d, int *at, int *rows, int mode) {{
  T *A[ROW], *B[ROW];
  for (volatile int i = 0; i < ROW; i++) A[i] = d + rows[i], B[i] = d + rows[ROW + i];
  struct record r = {{n, m, step, mode & 1, b, c, mode & 2 ? writes{name} : reads{name}}};
  if (setjmp(failure)) return 99;
  return nest{name}(n, m, ld, step, a, b, c, v, w, at + MARGIN, A + MARGIN, B + MARGIN, &r, mode & 4 ? &r : 0);
}}
#undef T
#undef record
#undef pair
#undef kept
""".replace("ROW", str(ROW)).replace("MARGIN", str(MARGIN))


class FormWriter(Writer):
    def __init__(self, seed):
        super().__init__(seed)
        self.wildness = self.pick([0.0, 0.0, 0.15])
        self.row = self.pick([self.row, self.row, "(m + 3)", "(ld - step)"])
        self.forms = self.random.sample(["rows", "index", "struct", "fields", "exit", "sum", "call", "head"], 2)

    def uses(self, form, chance):
        return form in self.forms and self.chance(chance)

    def element(self, loops, arrays="abcvw"):
        x, y = (self.subscript(each, loops) for each in sorted((self.random.sample(loops, min(2, len(loops))) * 2)[:2]))
        is_read = "w" in arrays
        if self.uses("rows", 0.6):
            return f"{self.pick('ABB' if is_read else 'AAAB')}[{x}][{y}]"
        if self.uses("index", 0.5 if is_read else 0.1):
            forms = [
                f"w[at[{y}]]",
                f"c[at[{x}] * {self.row} + {y}]",
                f"w[at[at[{x}]] + 1]",
                f"w[(int)({x}) / step / step]",
            ]
            return self.pick(
                [
                    *forms,
                    f"w[(({y}) > 0) + ((int)({x}) * step + {loops[0]} * m + 99) / step]",
                    f"w[(unsigned)at[{x}] + 3u]",
                ]
            )
        if is_read and self.uses("index", 0.4):
            return f"b[({x}) * {self.row} + ({self.element(loops, 'cv')} > 0 ? {y} - 1 : {y})]"
        if self.uses("struct", 0.5):
            return f"r->{'in' if is_read else 'out'}[({x}) * {self.row} + {y}]"
        return super().element(loops, arrays)

    def statement(self, loops):
        x, y, value = self.pick(loops), loops[-1], self.value(loops, 1)
        here = f"{loops[-2]} * {ROW}" if len(loops) > 1 else "0"
        if self.uses("exit", 0.5):
            test = self.pick([f"{x} < 38", f"{x} + {y} != 75", f"at[{x}] < 50", f"at[{y}] < 50 && n > 1", "ld > 20"])
            test = self.pick([test] * 3 + ["maybe && maybe->n == n", f"{x} < 5 || at[{x}] < 50", f"a[{x}] != 7"])
            return self.pick([f"CHECK({test});", f"if (!({test})) return -1;"]) + "\n" + super().statement(loops)
        if self.uses("struct", 0.4):
            guard = self.pick([f"at[{x}] > 20", "r->flag", f"at[{x}] >= 50 && step == 3", "maybe"])
            value += " + maybe->in[maybe->m]" * (guard[-1] in "3e")
            return f"if ({guard}) {self.element(loops, 'av')} = {value};" + self.pick(
                ["", f" else a[{here} + {y}] = 1;"]
            )
        if self.uses("sum", 0.7):
            term = self.pick([f"at[{x}] * at[{y}]", f"({value} > 0)", f"at[{y}] + {x}"])
            forms = [f"total {self.pick('++^|*')}= {term};", f"if (at[{x}] > 9) total += {term};"]
            return self.pick(
                [
                    *forms,
                    f"total = total > ({term}) ? total : ({term});",
                    f"s += {value};",
                    f"v[3] += {value};",
                    f"most = fmax(most, {value});",
                ]
            )
        if self.uses("fields", 0.7):
            count = self.pick([2, 2, 3, 4] if len(loops) == 1 else [2])
            fields = [f"a[{here} + {count} * {y} + {n}]" for n in self.random.sample(range(count), count)]
            stores = " ".join(f"{each} = {self.pick(fields)} - {self.value(loops, 1)};" for each in fields)
            numbers = [f"((_Complex T *){name})[{here} / 2 + {y}]" for name in "abc"]
            product = f"{numbers[0]} {self.pick(['=', '+='])} {numbers[1]} * {self.pick(numbers)};"
            copy = f"((struct pair *)c)[{here} / 2 + {y}] = ((struct pair *)b)[{y} * {ROW // 2} + {x}];"
            row = self.pick([f"memset(a + {x} * {self.row}, 0, ", f"memcpy(a + {x} * ld, kept, "]) + "m * sizeof(T));"
            return self.pick([stores, stores, row, f"if (r->flag) {{ {stores} }} else {fields[0]} = 2;", product, copy])
        return super().statement(loops)

    def loop(self, loops, depth):
        text = super().loop(loops, depth)
        match = re.fullmatch(r"for \(int (\w) = ([^;]*); \w < ([^;]*); \w\+\+\) (\{.*\})", text, re.DOTALL)
        if not match or not self.chance(0.8 if "head" in self.forms else 0.15):
            return text
        i, first, last, body = match.groups()
        last = self.pick([last, last, re.sub(r"\b[nm]\b", r"r->\g<0>", last), f"(r->flag ? {last} : r->m)"])
        hidden = 'T *end = c + m; __asm__("" : "+r"(end));'
        start, walk = f"int {i} = {first}", f"{{ int {i} = at{i} - c; {body} }}"
        forms = [
            f"{start}; do {body} while (++{i} < {last});",
            f"{start}; if ({i} < {last}) do {body} while ({i}++ < {last} - 1); count += {i};",
            f"{start}, left = {last} - {i}; if (left > 0) do {body} while ({i}++, --left);",
            f"int {i} = {last}; while ({i}-- > {first}) {body}",
            f"for ({start}; {i} < {last}; {i} += {self.pick(['step', 'r->step'])}) {body}",
            f"for (int {i} = {last}; {i} >= {first}; {i} -= step) {body}",
            f"for ({start}; {i} != 12 * (n > 9) + {first}; {i} += step) {body}",
            f"for ({start}; {i} < {last} && {i} < r->m; {i}++) {body}",
            f"for ({start}; {i} < {last}; {i}++) {body}",
            f"{hidden} for (T *at{i} = c; at{i} {self.pick(['<', '!='])} end; at{i}++) {walk}",
        ]
        return f"{{ {self.pick(forms[:-1] if loops else forms)} }}"

    def tiled(self):
        """Returns a nest that is tiled by hand, or nearly so."""
        names, tiles, points = self.pick(["ij", "ij", "ijk"]), [], []
        for i in names:
            kind, first, last = self.pick(["int", "int", "size_t"]), self.pick("001"), self.pick("nm")
            end = f"{i}{i} + {self.pick(['step'] * 9 + ['2'])}"
            test = self.pick([f"{i} < ({end} < {last} ? {end} : {last})", f"{i} < {end} && {i} < {last}"])
            is_tiled = self.chance(0.8)
            tiles += [f"for ({kind} {i}{i} = {first}; {i}{i} < {last}; {i}{i} += step)"] * is_tiled
            start, test = (i + i, test) if is_tiled else (first, f"{i} < {last}")
            points.append(f"for ({kind} {i} = {start}; {test}; {i}++)")
        self.random.shuffle(tiles)
        self.wildness = 0.15
        return "\n".join([*tiles, *points, "{", self.statement(list(names)), "}"])

    def layer(self):
        term = self.pick(["*p++", self.element(["i", "j"])])
        call = f"r->f(sum, {self.pick(['w + 5', 'v + i - 1', 'v + 9', 'b'])})"
        return (
            f"for (int i = 0; i < n; i++) {{ T sum = {self.value(['i'], 1)};\n"
            f"for (int j = 0; j < r->m; j++) sum += {term} * c[j];\n"
            + self.pick(
                [
                    f"v[i] = {call};",
                    f"if (at[i] > 9) v[i] = {call} + sum;",
                    f"v[9] += {call};",
                    f"v[i] = sum; s += {call};",
                ]
            )
            + "}"
        )

    def program(self, name):
        body = self.layer() if self.uses("call", 0.5) else self.loop([], self.pick([1, 2, 2, 2, 3]))
        body = self.tiled() if self.chance(0.08) else body
        result = self.pick(["0", "s + t", "count + (p - w)"]) + " + total % 1000" * ("total" in body)
        result += " + (most > 0.9)" * ("most" in body)
        return PROGRAM.format(type=self.type, name=name, body=body, result=result)


def parts(seed):
    return [FormWriter(seed * PROGRAMS_PER_SEED + n).program(n) for n in range(PROGRAMS_PER_SEED)]


def show(seed, programs):
    return PRELUDE + "".join(programs)


def tables(kind, pick):
    """Returns the offsets of the rows of both tables: in order, shuffled, or with two that overlap."""
    rows = list(range(0, 2 * ROW * ROW, ROW))
    if kind:
        pick.shuffle(rows)
    if kind == 2:
        rows[MARGIN + pick.randrange(20)] = rows[pick.choice([0, ROW]) + MARGIN + pick.randrange(20)] + pick.choice(
            [0, 3]
        )
    return np.array(rows, np.int32)


def check(seed, programs):
    """Gives a mark for each program whose new loops ran."""
    pick, marks = random.Random(seed), []
    pair = built(show(seed, programs), pick.choice, "-fno-strict-aliasing", is_verified=seed % 7 == 0)
    for program in programs:
        name, type = re.search(r"int (f\d+)", program)[1], re.search(r"define T (\w+)", program)[1]
        dtype, fast = {"unsigned": np.uint32, "double": np.float64, "float": np.float32}[type], 0
        for n, m, row, step, trouble in [
            (37, 36, ROW, 1, None),
            (40, 19, ROW, 2, None),
            (22, 40, ROW, 4, None),
            (1, 2, ROW, 1, None),
            (0, 9, ROW, 2, None),
            (33, 21, 17, 1, None),
            (30, 30, ROW, 2, "arrays"),
            (30, 30, ROW, 1, "rows"),
            (30, 30, ROW, 3, "index"),
        ]:
            arrays = [array(3 * ROW * ROW, dtype=dtype, seed=each)[MARGIN * ROW + MARGIN :] for each in range(6)]
            at, mode = array(ROW, dtype=np.int32, seed=step) % 41, pick.choice([0, 1, 4, 5, 5, 6])
            if trouble == "arrays":
                source, target = pick.sample(range(6), 2)
                arrays[target] = arrays[source][pick.choice([0, 2, 10]) :]
            if trouble == "index":
                at[MARGIN + pick.randrange(30)], mode = 60, mode | 4
            rows = tables(2 if trouble == "rows" else pick.randrange(2), pick)
            fast += pair.check(name, n, m, row, step, *arrays, at, rows, mode)
        marks += ["the new loops"] * bool(fast)
    return marks


FAST_PATHS = {"the new loops": ()}
