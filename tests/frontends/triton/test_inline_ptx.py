"""The references here are written from the PTX manual's semantics, on Python's integers and NumPy's floats."""

import math

import ml_dtypes
import numpy as np
import pytest
import triton
import triton.language as tl
from support import assert_same, jit_source, launch, line_of

import lowtide

N = 128
rng = np.random.default_rng(0)
EDGES = [0, 1, 7, 8, 31, 32, 33, 255, 2**31 - 1, 2**31, 2**32 - 1, 16]
WORDS = [np.r_[rng.permutation(EDGES * 4), rng.integers(0, 2**32, N - 48)].astype(np.uint32) for _ in range(3)]
SPECIAL = [0.0, -0.0, math.inf, -math.inf, math.nan, 1e-40, -1e-40, 3e38, 0.25, 0.75, 2.5, -3.5, 5, 448, 464, 7e4]
FLOATS = [
    np.r_[rng.permutation(SPECIAL), rng.standard_normal(N - 16) * 4.0 ** rng.integers(-6, 4, N - 16)].astype(np.float32)
    for _ in range(3)
]
LETTERS = {1: "c", 2: "h", 4: "r", 8: "l"}


def run_all(codes, dtype, *arrays, pack=1, constraints=None):
    """Runs each piece of assembly on the same inputs. `$0` is the result."""
    out = np.zeros((len(codes), len(arrays[0])), dtype)
    constraints = constraints or "=" + ",".join(LETTERS[each.itemsize] for each in (out, *arrays))
    names = [f"x{n}" for n in range(len(arrays))]
    calls = (
        f"tl.store(Out + {n * out.shape[1]} + i, tl.inline_asm_elementwise({'{' + code + ';}'!r}, {constraints!r}, "
        f"[{', '.join(names)}], Out.dtype.element_ty, True, {pack}))"
        for n, code in enumerate(codes)
    )
    kernel = jit_source(f"""
        def kernel(Out, {", ".join(names).upper()}):
            i = tl.arange(0, {out.shape[1]})
            {"; ".join(f"{name} = tl.load({name.upper()} + i)" for name in names)}
            {"; ".join(calls)}
    """)
    launch(kernel, 1, out, *arrays)
    return out


def check(cases, dtype, *arrays, **keywords):
    for (code, want), got in zip(cases.items(), run_all([*cases], dtype, *arrays, **keywords)):
        try:
            assert_same(got, want)
        except AssertionError as error:
            raise AssertionError(code) from error


def signed(x, bits=32):
    return (x + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)


def bit(x, n):
    return x >> n & 1


def field(x, start, length, is_signed):
    start, length = start & 255, length & 255
    sign = bit(x, min(start + length - 1, 31)) if is_signed and length else 0
    return sum((bit(x, start + n) if n < length and start + n < 32 else sign) << n for n in range(32))


def inserted(new, x, start, length):
    return sum((bit(new, n - start) if start <= n < start + length else bit(x, n)) << n for n in range(32))


def permuted(x, y, selector):
    chosen = [(y << 32 | x) >> 8 * (selector >> 4 * n & 7) & 255 for n in range(4)]
    return sum((255 * bit(byte, 7) if bit(selector, 4 * n + 3) else byte) << 8 * n for n, byte in enumerate(chosen))


def by_table(table):
    return lambda x, y, z: sum(bit(table, 4 * bit(x, n) + 2 * bit(y, n) + bit(z, n)) << n for n in range(32))


INTEGER_CASES = {
    "add.u32 $0, $1, -3": lambda x, y, z: x - 3,
    "sub.sat.s32 $0, $1, $2": lambda x, y, z: min(max(signed(x) - signed(y), -(2**31)), 2**31 - 1),
    "add.s16x2 $0, $1, $2": lambda x, y, z: (x + y) % 65536 + ((x >> 16) + (y >> 16) << 16),
    "mad.lo.s32 $0, $1, $2, $3": lambda x, y, z: x * y + z,
    "mul.hi.s32 $0, $1, $2": lambda x, y, z: signed(x) * signed(y) >> 32,
    ".reg .b64 w; mul.wide.u32 w, $1, $2; mov.b64 {_, $0}, w": lambda x, y, z: x * y >> 32,
    "div.u32 $0, $1, 010; rem.s32 $0, $0, 0b101": lambda x, y, z: x // 8 % 5,
    "min.s32 $0, $1, $2; max.u32 $0, $0, $3": lambda x, y, z: max(min(x, y, key=signed), z),
    "abs.s32 $0, $1; neg.s32 $0, $0; not.b32 $0, $0": lambda x, y, z: ~-abs(signed(x)),
    "and.b32 $0, $1, 0xF0F0F0F0U; or.b32 $0, $0, $2; xor.b32 $0, $0, $3": lambda x, y, z: (x & 0xF0F0F0F0 | y) ^ z,
    "cnot.b32 $0, $1": lambda x, y, z: x == 0,
    "shl.b32 $0, $1, $2": lambda x, y, z: x << min(y, 32),
    "shr.b32 $0, $1, $2": lambda x, y, z: x >> y,
    "shr.s32 $0, $1, $2": lambda x, y, z: signed(x) >> y,
    "shf.l.wrap.b32 $0, $1, $2, $3": lambda x, y, z: (y << 32 | x) << z % 32 >> 32,
    "shf.r.clamp.b32 $0, $1, $2, $3": lambda x, y, z: (y << 32 | x) >> min(z, 32),
    "bfe.u32 $0, $1, $2, $3": lambda x, y, z: field(x, y, z, False),
    "bfe.s32 $0, $1, $2, $3": lambda x, y, z: field(x, y, z, True),
    "bfi.b32 $0, $1, $2, $3, 9": lambda x, y, z: inserted(x, y, z & 255, 9),
    **{f"lop3.b32 $0, $1, $2, $3, {table}": by_table(table) for table in (0xEA, 0xE4, 0x17, 0x01)},
    "prmt.b32 $0, $1, $2, $3": permuted,
    "prmt.b32 $0, $1, 0, 0xD9C0": lambda x, y, z: permuted(x, 0, 0xD9C0),
    "dp4a.s32.u32 $0, $1, $2, $3": lambda x, y, z: z + sum(signed(x >> n, 8) * (y >> n & 255) for n in (0, 8, 16, 24)),
    "popc.b32 $0, $1": lambda x, y, z: x.bit_count(),
    "clz.b32 $0, $1": lambda x, y, z: 32 - x.bit_length(),
    "brev.b32 $0, $1": lambda x, y, z: int(f"{x:032b}"[::-1], 2),
    "cvt.s32.s8 $0, $1": lambda x, y, z: signed(x, 8),
    "cvt.sat.s8.s32 $0, $1": lambda x, y, z: min(max(signed(x), -128), 127),
    "cvt.sat.s16.u32 $0, $1": lambda x, y, z: min(x, 32767),
    ".reg .b8 b<4>; mov.b32 {b0, b1, b2, b3}, $1; mov.b32 $0, {b3, b3, b0, b1}": lambda x, y, z: permuted(x, 0, 0x1033),
    ".reg .pred p; setp.lt.s32 p, $1, $2; selp.b32 $0, $3, 7, p": lambda x, y, z: z if signed(x) < signed(y) else 7,
    """.reg .pred %p, %q;  // Two; not three.
       setp.hs.u32 %p, $1, $2; setp.ne.and.b32 %p|%q, $3, 0, !%p; mov.b32 $0, 1;
       @%p mov.b32 $0, 2; @%q mov.b32 $0, 3""": lambda x, y, z: 1 if x >= y else 2 if z else 3,
    ".reg .b32 t; mov.b32 t, $1; { .reg .b32 t; mov.b32 t, 0; } mov.b32 $0, t": lambda x, y, z: x,
}


def test_integers():
    rows = [[*map(int, row)] for row in zip(*WORDS)]
    cases = {code: np.array([int(f(*row)) % 2**32 for row in rows]) for code, f in INTEGER_CASES.items()}
    check(cases, np.uint32, *WORDS)


def flush(x):
    return np.where(abs(x) < 2.0**-126, np.copysign(0, x), x).astype(np.float32)


def toward(exact, direction):
    nearest = exact.astype(np.float32)
    is_wrong = nearest < exact if direction > 0 else nearest > exact
    return np.where(is_wrong, np.nextafter(nearest, np.float32(direction * math.inf)), nearest)


@np.errstate(all="ignore")
def test_floats():
    (x, y, z), wide = FLOATS, [each.astype(np.float64) for each in FLOATS]
    cases = {
        "add.f32 $0, $1, 0f3F800000; sub.rn.f32 $0, $0, $2": x + 1 - y,
        "mul.ftz.f32 $0, $1, 0.5": flush(flush(x) / 2),
        "mul.rp.f32 $0, $1, $2": toward(wide[0] * wide[1], 1),
        "fma.rn.sat.f32 $0, $1, $2, $3": np.nan_to_num(wide[0] * wide[1] + wide[2]).clip(0, 1) + 0.0,
        "div.full.f32 $0, $1, $2": x / y,
        "sqrt.rn.f32 $0, $1; rcp.rn.f32 $0, $0": 1 / np.sqrt(x),
        "max.f32 $0, $1, 1.5; neg.f32 $0, $0": -np.fmax(x, 1.5),
        "min.NaN.xorsign.abs.f32 $0, $1, $2": np.minimum(abs(x), abs(y)) * np.copysign(1, x) * np.copysign(1, y),
        "abs.f32 $0, $1; copysign.f32 $0, $2, $0": np.copysign(x, y),
        ".reg .pred p; setp.gtu.f32 p, $1, $2; selp.f32 $0, $1, $3, p": np.where(x <= y, z, x),
        ".reg .pred p; testp.finite.f32 p, $1; selp.f32 $0, 1.0, 2.0, p": np.where(np.isfinite(x), 1, 2),
        ".reg .b64 a; mov.b64 a, {$1, $2}; mul.f32x2 a, a, a; mov.b64 {_, $0}, a": y * y,
        "cvt.rmi.f32.f32 $0, $1": np.floor(x),
        "cvt.rni.s32.f32 $0, $1; cvt.rn.f32.s32 $0, $0": np.nan_to_num(np.rint(x)).clip(-(2**31), 2**31) + 0.0,
        "cvt.rzi.u8.f32 $0, $1; cvt.rz.f32.u32 $0, $0": np.nan_to_num(np.trunc(x)).clip(0, 255) + 0.0,
        "cvt.rna.tf32.f32 $0, $1": ((x.view(np.uint32) + 0x1000) & 0xFFFFE000).view(np.float32),
        ".reg .f64 d; cvt.f64.f32 d, $1; div.rn.f64 d, d, 3.0; cvt.rm.f32.f64 $0, d": toward(wide[0] / 3, -1),
    }
    check(cases, np.float32, x, y, z)


def test_approximate_functions():
    x = np.linspace(0.1, 6, N, dtype=np.float32)
    functions = {"sin": np.sin, "cos": np.cos, "tanh": np.tanh, "ex2": np.exp2, "lg2": np.log2, "sqrt": np.sqrt}
    functions |= {"rcp": np.reciprocal, "rsqrt": lambda x: x**-0.5}
    got = run_all([f"{name}.approx.f32 $0, $1" for name in functions], np.float32, x, constraints="=f,f")
    np.testing.assert_allclose(got, [function(x) for function in functions.values()], rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize(("name", "dtype"), [("f16", np.float16), ("bf16", ml_dtypes.bfloat16)])
@np.errstate(all="ignore")
def test_pairs_of_narrow_floats(name, dtype):
    narrow = [each.astype(dtype) for each in FLOATS]
    x, y, z = (each.astype(np.float64) for each in narrow)
    cases = {
        f"sub.{name}x2 $0, $1, $2": x - y,
        f"fma.rn.relu.{name}x2 $0, $1, $2, $3": np.maximum(x * y + z, 0) + 0.0,
        "prmt.b32 $0, $1, 0, 0x1032": x.reshape(-1, 2)[:, ::-1].ravel(),
    }
    check(cases, dtype, *narrow, pack=2, constraints="=r,r,r,r")


@pytest.mark.parametrize("name", ["e4m3", "e5m2", "e2m3", "e3m2", "e2m1"])
def test_small_floats_round_and_saturate(name):
    width = 1 + int(name[1]) + int(name[3])
    dtype = getattr(ml_dtypes, f"float{width}_{name}{'' if name == 'e5m2' else 'fn'}")
    x, largest = FLOATS[0], float(ml_dtypes.finfo(dtype).max)
    want = np.where(np.isnan(x) & (width < 8), largest, x).clip(-largest, largest).astype(dtype)
    there = f".reg .b{8 if width == 4 else 16} t; cvt.rn.satfinite.{name}x2.f32 t, $2, $1; "
    check({f"{there}cvt.rn.f16x2.{name}x2 $0, t": want.astype(np.float16)}, np.float16, x, pack=2, constraints="=r,f,f")
    numbers = ~np.isnan(x)
    (codes,) = run_all([f"{there}cvt.u32.u8 $0, t"], np.uint32, x, np.zeros_like(x))
    np.testing.assert_array_equal(codes[numbers], want.view(np.uint8)[numbers])


@np.errstate(all="ignore")
def test_directed_and_stochastic_rounding():
    x, random = FLOATS[0], WORDS[0]
    bits, halves = x.view(np.uint32), random[::2].copy().view(np.uint16)
    cases = {
        "cvt.rz.bf16x2.f32 $0, $2, $1": (bits >> 16).astype(np.uint16).view(ml_dtypes.bfloat16),
        "cvt.rs.bf16x2.f32 $0, $2, $1, $3": (bits + halves >> 16).astype(np.uint16).view(ml_dtypes.bfloat16),
        "cvt.rn.relu.satfinite.bf16x2.f32 $0, $2, $1": (x.clip(0, 3.38953139e38) + 0.0).astype(ml_dtypes.bfloat16),
    }
    check(cases, ml_dtypes.bfloat16, x, random, pack=2, constraints="=r,r,r,r,r")
    up = np.where(np.isnan(x), 255, (np.ceil(np.log2(abs(x.astype(np.float64)))) + 127).clip(0, 254))
    check({"cvt.rp.satfinite.ue8m0x2.f32 $0, 0.0, $1": up}, np.uint16, x)


@pytest.mark.parametrize("shape", [(4, 8), (2, 2)])
def test_packed_bytes_and_several_results(shape):
    @triton.jit
    def kernel(X, Wide, Same, M: tl.constexpr, N: tl.constexpr):
        i = tl.arange(0, M)[:, None] * N + tl.arange(0, N)[None, :]
        code: tl.constexpr = "prmt.b32 $0, $3, 0, 0x9180; prmt.b32 $1, $3, 0, 0xB3A2;"
        wide, same = tl.inline_asm_elementwise(code, "=r,=r,=r,2", [tl.load(X + i)], (tl.int16, tl.int8), True, 4)
        tl.store(Wide + i, wide)
        tl.store(Same + i, same)

    x = WORDS[0][-8:].view(np.int8)[: math.prod(shape)]
    launch(kernel, 1, x, wide := np.zeros(len(x), np.int16), same := np.zeros_like(x), *shape)
    assert_same(wide, x)
    assert_same(same, x)


def test_scalars_hints_and_traps():
    @triton.jit
    def kernel(Out, n):
        tl.inline_asm_elementwise("griddepcontrol.wait; // $0", "=r", [], tl.int32, False, 1)
        code: tl.constexpr = "{.reg .pred p; setp.eq.s32 p, $1, 3; @p trap; prefetch.global.L2 [$2]; mov.b32 $0, $1;}"
        tl.store(Out, tl.inline_asm_elementwise(code, "=r,r,l,~{memory}", [n, Out], tl.int32, False, 1))

    launch(kernel, 1, out := np.zeros(1, np.int32), 5)
    assert out == 5
    with pytest.raises(lowtide.Error, match="trap"):
        launch(kernel, 1, out, 3)


@pytest.mark.parametrize(
    ("code", "constraints", "message"),
    [
        ("shfl.sync.bfly.b32 $0, $1, 1, 31, -1;", "=r,r", "the instruction shfl.sync.bfly.b32 is not supported"),
        ("ld.global.L1::no_allocate.b32 $0, [$1];", "=r,r", "the instruction ld.global.L1::no_allocate.b32"),
        ("mov.u32 $0, %smid;", "=r,r", "'%smid' is not an operand"),
        ("add.cc.u32 $0, $1, 1;", "=r,r", "the modifier .cc of add.cc.u32"),
        ("add.u32 $0, $1;", "=r,r", "takes 3 operands"),
        ("again: bra again;", "=r,r", "'again: bra again' is not"),
        ("mov.b32 $0, $1; }", "=r,r", "closes nothing"),
        ("mov.b32 $0, $1;", "=r", "1 constraints for 1 outputs and 1 inputs"),
        ("v_exp_f32 $0, $1", "=v,v", "the constraint 'v'"),
    ],
)
def test_anything_else_is_an_error_at_its_line(code, constraints, message):
    kernel = jit_source(f"""
        def kernel(X):
            tl.store(X, tl.inline_asm_elementwise({code!r}, {constraints!r}, [tl.load(X)], tl.int32, True, 1))
    """)
    with pytest.raises(lowtide.Error, match=message) as error:
        launch(kernel, 1, np.zeros(1, np.int32))
    assert line_of(kernel, "inline_asm") in str(error.value)
