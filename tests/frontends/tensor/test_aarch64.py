"""Libraries for AArch64, under emulation."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
from linalg_text import NAMES, Program, listed, small
from random_linalg import RandomProgram, parts

from lowtide.frontends.tensor.library import write_library
from lowtide.runtime import host


def literal(array):
    content = str(array.item()).lower() if array.dtype == bool else f'"0x{array.tobytes().hex()}"'
    return f"dense<{content}> : {Program().type(array.shape, NAMES[array.dtype])}"


def self_checking(name, program, results):
    """A function without arguments that runs the program, and checks its results."""
    text, sizes = program.text(*results).replace("@main", f"private @{name}_body"), program.sizes
    lines = [f"{x.name} = flow.tensor.dynamic_constant {literal(x.array)} -> {x.type}" for x in program.arguments]
    lines += [f"%n{n} = util.unfoldable_constant {n} : index" for n in sizes]
    given = [(x.name, x.type) for x in program.arguments] + [(f"%n{n}", "index") for n in sizes]
    names, types, outputs = (", ".join(each) for each in (*([*zip(*given)] or [(), ()]), (x.type for x in results)))
    lines += [f"%r:{len(results)} = func.call @{name}_body({names}) : ({types}) -> ({outputs})"]
    for n, x in enumerate(results):
        lines += [
            f"check.expect_{'eq' if x.element[0] == 'i' else 'almost_eq'}_const(%r#{n}, {literal(x.array)}) : {x.type}"
        ]
    return "\n".join([text, f"func.func @{name}() {{", *lines, "return }\n"])


def attention(element):
    """Large enough for threads."""
    p, random = Program(), np.random.default_rng(0)
    x, w = p.argument(small(random, (200, 90), element)), p.constant(small(random, (90, 70), element))
    scores = p.named(x.array.astype(float) @ w.array.astype(float), "matmul", [x, w], p.fill(0, (200, 70), "f32"))
    powers = np.exp(scores.array - scores.array.max(1, keepdims=True))
    text = f"linalg.softmax dimension(1) {listed('ins', scores)} {listed('outs', scores)} -> {{}}"
    return p, [p.op(powers / powers.sum(1, keepdims=True), text)]


def bytes_product(rows):
    p, random = Program(), np.random.default_rng(0)
    x, w = (random.integers(-128, 128, shape, np.int8) for shape in ((rows, 96), (96, 70)))
    inputs = [p.argument(x), p.constant(w)]
    return p, [p.named(x.astype(int) @ w.astype(int), "matmul", inputs, p.fill(0, (rows, 70), "i32"))]


@pytest.mark.skipif(not shutil.which("qemu-aarch64"), reason="qemu-user is not installed")
def test_programs_give_the_same_results(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    programs = [attention(element) for element in ("f32", "bf16", "f16")]
    programs += [bytes_product(rows) for rows in (1, 20)]
    programs += [(each := RandomProgram(seed, parts(seed)), each.results) for seed in range(6)]
    wrong, results = attention("f32")
    results[0].array[-1, -1] += 0.01
    cases = [self_checking(f"case{n}", *case) for n, case in enumerate([*programs, (wrong, results)])]
    (source := tmp_path / "cases.mlir").write_text("".join(cases))
    write_library(source, tmp_path / "arm.o", [host.named("neoverse-n1"), host.named("aarch64")])
    calls = "".join(f'printf("%d", !!arm_case{n}());' for n in range(len(cases)))
    (tmp_path / "main.c").write_text(f'#include <stdio.h>\n#include "arm.h"\nint main(void) {{ {calls} }}')
    # Zig builds the C library first, and this build is quickest.
    options = ["-target", "aarch64-linux-musl", "-Os", "-s"]
    subprocess.run([sys.executable, "-m", "ziglang", "cc", *options, "main.c", "arm.o", "-o", "main"], check=True)
    for cpu in ("cortex-a53", "neoverse-n1"):
        output = subprocess.check_output(["qemu-aarch64", "-cpu", cpu, "main"], text=True, timeout=120)
        assert output == "0" * len(programs) + "1"
