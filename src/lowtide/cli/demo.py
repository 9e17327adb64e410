"""`lowtide demo`: runs a few kernels, checks them against NumPy, and times both."""

import importlib.util
import os
import platform
import timeit
from collections.abc import Callable

import numpy as np
from rich.console import Console
from rich.table import Table

from lowtide.errors import Error


def run() -> None:
    if importlib.util.find_spec("triton") is None:
        raise Error(
            f"the demo needs Triton, which is not installed. Triton has wheels for Linux on x86-64 and AArch64;"
            f" this is {platform.system()} on {platform.machine()}. On Linux, run: pip install triton"
        )
    os.environ["TRITON_DEFAULT_BACKEND"] = "cpu"  # Even where there is a GPU.
    from lowtide.cli.demo_kernels import examples
    from lowtide.runtime import host, threads

    table = Table(title=f"Triton kernels on {host.target().cpu}, {threads.provider()[0]} threads", box=None)
    for heading in ("kernel", "result", "first call", "Lowtide", "NumPy", "speed-up"):
        table.add_column(heading, justify="left" if heading == "kernel" else "right")
    wrong = []
    for name, kernel, reference in examples():
        first = timeit.timeit(kernel, number=1)
        is_right = np.allclose(kernel(), reference(), rtol=1e-3, atol=1e-4)
        wrong += [] if is_right else [name]
        ours, theirs = _seconds(kernel), _seconds(reference)
        times = (f"{first:.2f} s", f"{ours * 1e3:.2f} ms", f"{theirs * 1e3:.2f} ms", f"{theirs / ours:.1f}x")
        table.add_row(name, "right" if is_right else "WRONG", *times)
    Console().print(table)
    if wrong:
        raise Error(f"these results differ from NumPy's, which is a bug in Lowtide: {', '.join(wrong)}")


def _seconds(call: Callable[[], object]) -> float:
    return min(timeit.repeat(call, number=3, repeat=10)) / 3
