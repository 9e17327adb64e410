"""Builds C source twice, with Lowtide and with clang alone, and compares what the two do."""

import ctypes
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
from verified import run_verified

from lowtide import settings
from lowtide.frontends.c import clang, library, nests, translation_unit
from lowtide.frontends.c.emit import gates

LOWTIDE_CC = [sys.executable, "-c", "from lowtide.cli.start import main; main()", "cc"]
EXACT = "-ffp-contract=off"


def counting(text):
    """Adds a count of the calls in which a nest's new code ran, and did not leave the work to the original."""
    count = r"\g<0>\n\1.one = zext i1 \1 to i64\n\1.old = atomicrmw add ptr @fast_runs, i64 \1.one monotonic"
    return re.sub(r"(%\S+\.ran) = icmp .*", count, text) + "\n@fast_runs = global i64 0"


class Pair:
    def __init__(self, folder, source, *options, starting=0, is_verified=True):
        self.path, reference, splice = folder / "kernel.c", folder / "reference.so", translation_unit.splice
        self.path.write_text("#include <math.h>\n#include <stddef.h>\n#include <stdint.h>\n" + source)
        cpu = f"-march={settings.target_cpu() or 'native'}"  # Whether clang fuses a * b + c depends on it.
        clang.output(["-O1", cpu, "-w", *options, "-shared", "-fPIC", self.path, "-lm", "-o", reference])
        self.reference = ctypes.CDLL(str(reference))
        real = translation_unit.translate

        def translate(*arguments):
            self.unit = real(*arguments)
            return self.unit

        counted = lambda *arguments: counting(splice(*arguments))  # noqa: E731
        with (
            patch.multiple(translation_unit, splice=counted, translate=translate),
            patch.object(nests, "run_passes", run_verified if is_verified else nests.run_passes),
            patch.object(gates, "WORTH_STARTING", starting),
        ):
            self.functions = library.load(self.path, options)
        self.runs = ctypes.c_int64.in_dll(next(iter(self.functions.values())).library, "fast_runs")

    @property
    def done(self):
        return "; ".join(each.text for each in self.unit.done)

    @property
    def missed(self):
        return "; ".join(each.text for each in self.unit.missed)

    def check(self, name, *arguments, tolerance=None):
        """Gives how many nests took the fast path. Views of one array overlap for both builds in the same way."""
        function, before = self.functions[name], self.runs.value
        owners = {id(x): x for x in (a if a.base is None else a.base for a in arguments if isinstance(a, np.ndarray))}
        initial = [each.copy() for each in owners.values()]
        wanted = [replace(function, library=self.reference)(*arguments), *(each.copy() for each in owners.values())]
        for owner, content in zip(owners.values(), initial):
            owner[...] = content
        for got, right in zip([function(*arguments), *owners.values()], wanted):
            if tolerance and right is not None:
                np.testing.assert_allclose(got, right, rtol=tolerance, atol=tolerance)
            else:
                np.testing.assert_array_equal(got, right)
                if np.asarray(right).dtype.kind == "f":
                    np.testing.assert_array_equal(*(np.signbit(x) & (x == 0) for x in (got, right)))
        return self.runs.value - before


def printed(program):
    return subprocess.run([program], capture_output=True, text=True, check=True, env={}).stdout


def array(*shape, dtype=np.float64, seed=0):
    random = np.random.default_rng([seed, *shape])
    if np.dtype(dtype).kind == "f":
        return random.uniform(-1, 1, shape).astype(dtype)
    return random.integers(0, 100 if np.dtype(dtype).kind == "i" else np.iinfo(dtype).max, shape).astype(dtype)


def is_optimised(name):
    return b"lowtide_nest" in Path(name).read_bytes()


def clang_build(*arguments):
    """Returns what a program prints when clang alone builds it."""
    clang.output([*arguments, "-o", "reference"])
    return printed("./reference")
