"""Helpers that many tests share."""

import ctypes
import inspect
import linecache
import mmap
import os
import subprocess
import sys
import textwrap
from itertools import count

import numpy as np
import triton
import triton.language as tl
from triton.language.extra import libdevice

import lowtide
from lowtide import text
from lowtide.frontends.triton import pipeline
from lowtide.rewrite.passes import Context, run_passes
from lowtide.runtime import host
from lowtide.runtime.abi import ASSUMPTIONS

_files = count()


def launch(kernel, grid, *arguments, **keywords):
    """Launch with NumPy arrays for pointers."""
    wrapped = [lowtide.buffer(each) if isinstance(each, np.ndarray) else each for each in arguments]
    return kernel[grid if isinstance(grid, tuple) else (grid,)](*wrapped, **keywords)


def jit_source(source, **names):
    """A kernel from the text of a function called `kernel`."""
    source, file = textwrap.dedent(source), f"<kernel {next(_files)}>"
    linecache.cache[file] = (len(source), None, source.splitlines(True), file)
    scope = {"tl": tl, "libdevice": libdevice, "__name__": "generated", **names}
    exec(compile(source, file, "exec"), scope)
    return triton.jit(scope["kernel"])


def elementwise(expression, out_dtype, *arrays, **options):
    """Evaluate a Triton expression in x, y and z over arrays of one length."""
    names = "xyz"[: len(arrays)]
    kernel = jit_source(f"""
        def kernel(Out, n, {", ".join(names.upper())}):
            i = tl.program_id(0) * 256 + tl.arange(0, 256)
            {"; ".join(f"{name} = tl.load({name.upper()} + i, mask=i < n)" for name in names)}
            tl.store(Out + i, {expression}, mask=i < n)
    """)
    out = np.zeros(len(arrays[0]), out_dtype)
    launch(kernel, triton.cdiv(len(out), 256), out, len(out), *arrays, **options)
    return out


def randn(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def integers(low, high, *shape, dtype=np.int32, seed=0):
    return np.random.default_rng([seed, *shape]).integers(low, high, shape).astype(dtype)


def assert_same(got, want):
    """Equal element by element, with NaN equal to NaN and zeros told apart by sign."""
    want = np.asarray(want).astype(got.dtype)
    if got.dtype.kind not in "biu":
        got, want = got.astype(np.float64), want.astype(np.float64)
        np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))
    np.testing.assert_array_equal(got, want)


def before_unmapped_page(n, dtype):
    """An array whose last byte is followed by a page that faults."""
    size = n * np.dtype(dtype).itemsize
    usable = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    pages = mmap.mmap(-1, usable + mmap.PAGESIZE)
    guard = ctypes.addressof(ctypes.c_char.from_buffer(pages)) + usable
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(guard), mmap.PAGESIZE, 0) == 0
    return np.frombuffer(pages, dtype, n, usable - size)


def line_of(kernel, fragment):
    """`file:line:` of the kernel's one line that contains the fragment."""
    lines, first = inspect.getsourcelines(kernel.fn)
    (number,) = (first + n for n, line in enumerate(lines) if fragment in line)
    return f"{inspect.getsourcefile(kernel.fn)}:{number}:"


def stages(compiled):
    """The IR text after each pass for a kernel that was launched, and the context that the passes filled in."""
    context, found = Context(host.target(), assumptions=ASSUMPTIONS), {}

    def record(finished, module):
        found[finished.name] = text.show(module)

    run_passes(pipeline.TRITON, text.parse(compiled.asm["ttir"]), context, record)
    return found, context


def run_script(folder, source, **environment):
    """Run Python in a process of its own, and give what it printed."""
    (script := folder / "my scrïpt.py").write_text(textwrap.dedent(source))
    done = subprocess.run(
        [sys.executable, script], env=os.environ | environment, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def block(expression, want, *arrays, dtype=None, **names):
    """Evaluate an expression in the whole arrays x, y and z, to a result of the shape of `want`."""

    letters = "xyz"[: len(arrays)]
    kernel = jit_source(
        f"""
        def kernel(Out, {", ".join(letters.upper())}):
            {"; ".join(f"{n} = tl.load({_pointers(n.upper(), a.shape)})" for n, a in zip(letters, arrays))}
            tl.store({_pointers("Out", np.shape(want))}, {expression})
        """,
        **names,
    )
    out = np.zeros(np.shape(want), dtype or arrays[0].dtype)
    launch(kernel, 1, out, *arrays)
    return out


def _pointers(name, shape):
    axes = [", ".join(":" if k == axis else "None" for k in range(len(shape))) for axis in range(len(shape))]
    strides = [int(np.prod(shape[axis + 1 :])) for axis in range(len(shape))]
    return " + ".join([name, *(f"tl.arange(0, {n})[{a}] * {s}" for n, a, s in zip(shape, axes, strides))])


def check(expression, want, *arrays, **keywords):
    assert_same(block(expression, want, *arrays, **keywords), want)
