"""Ctrl-C stops a launch. None of these kernels would end by itself in the time that a test has."""

import numpy as np
import pytest
import triton
import triton.language as tl
from support import launch, run_script, stages

from lowtide.runtime import kernel as runtime

SCRIPT = """
    import os, signal, threading, numpy as np, triton, triton.language as tl, lowtide
    IMPORTS

    @triton.jit
    def kernel(X, n, KIND: tl.constexpr):
        if tl.program_id(0) + tl.program_id(1) == 0:
            tl.atomic_xchg(X + 1, 1)
        if KIND == "waits":
            while tl.load(X, volatile=True) == 0:
                n = n * 3 % 1000003
        elif KIND == "while":
            while n > 0:
                n = n * 3 % 1000003
        elif KIND == "for":
            for i in range(n.to(tl.int64) << 50):
                n = n * 3 % 1000003
        elif KIND == "nest":
            for i in range(n * 6000):
                for j in range(30_000):
                    for k in range(30_000):
                        n = n * 3 % 1000003
        elif KIND == "dots":
            block = tl.full([64, 64], 1.0, tl.float32)
            for i in range(n.to(tl.int64) << 50):
                block = tl.dot(block, block) / 64
            n += tl.sum(block).to(tl.int32) - 4096
        tl.store(X + 2 + tl.program_id(0) % 2 * 30, n)

    def press():
        while not x[1]:
            pass
        os.kill(os.getpid(), signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    for kind, grid in [*((each, (n,)) for each in KINDS for n in (1, 8)), ("grid", (2**31 - 1, 2**30))]:
        x = np.zeros(40, np.int32)
        threading.Thread(target=press).start()
        try:
            kernel[grid](lowtide.buffer(x), 5, kind)
        except KeyboardInterrupt:
            x[0] = 1
            kernel[(8,)](lowtide.buffer(x), -5, kind)
            print(x[2])
    try:
        signal.raise_signal(signal.SIGINT)
    except KeyboardInterrupt:
        print("handler restored")
"""


@pytest.mark.parametrize(
    ("imports", "threads", "kinds"),
    [("", "2", ["waits", "while", "for", "nest", "dots"]), ("", "1", []), ("import torch", "2", ["for"])],
)
def test_ctrl_c_stops_any_launch(imports, threads, kinds, tmp_path):
    script = SCRIPT.replace("IMPORTS", imports).replace("KINDS", repr(kinds))
    assert (
        run_script(tmp_path, script, LOWTIDE_NUM_THREADS=threads)
        == "-5\n" * (2 * len(kinds) + 1) + "handler restored\n"
    )


def test_short_launches_and_inner_loops_pay_nothing(monkeypatch):
    @triton.jit
    def kernel(X, n, IS_STATIC: tl.constexpr):
        total = 0
        for i in range(8 if IS_STATIC else n):
            total += tl.load(X + i)
        tl.store(X, total)

    asked, x = [], np.ones(8, np.int32)
    monkeypatch.setattr(runtime, "wants_interrupts", lambda: asked.append(1) or False)
    short = stages(launch(kernel, 4, x, 8, True))[0]["insert-polls"]
    assert not asked and short.count("monotonic") == 1
    lines = stages(launch(kernel, 1, x, 8, False))[0]["insert-polls"].splitlines()
    start = max(n for n, line in enumerate(lines) if "scf.for" in line)
    end = next(n for n in range(start, len(lines)) if "scf.yield" in lines[n])
    assert asked and "monotonic" not in "".join(lines[start:end]) and "monotonic" in "".join(lines[end:])
