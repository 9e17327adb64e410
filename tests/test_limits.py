"""Input past a limit is refused at once, in little memory. A bug in the compiler leaves a reproducer."""

import re
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support import elementwise, run_script
from tools import command

import lowtide
from lowtide.errors import InternalError
from lowtide.frontends.c import pipeline as c_pipeline
from lowtide.frontends.memref import pipeline as memref_pipeline
from lowtide.frontends.tensor import pipeline as tensor_pipeline
from lowtide.frontends.triton import pipeline as triton_pipeline

TYPE = "(tensor<1xf32>) -> tensor<1xf32>"


def calls(depth, times):
    """Each function calls the next so many times."""
    call = "".join(f"%y{n} = func.call @f{{1}}(%x) : {TYPE}\n" for n in range(times))
    head = "func.func private @f{0}(%x: tensor<1xf32>) -> tensor<1xf32> {{\n"
    text = "".join((head + call + "return %y0 : tensor<1xf32> }}\n").format(n, n + 1) for n in range(depth))
    return (text + (head + "return %x : tensor<1xf32> }}").format(depth)).replace("private @f0", "@main")


def test_what_is_too_large_is_refused_under_a_memory_cap(tmp_path):
    huge, deep = "tensor<99999999x99999999xf32>", "tensor<" + "1x" * 99 + "f32>"
    cases = {
        "/dev/zero": "longer than 256 MiB",
        "\n" * 1_000_001: "longer than 1,000,000 lines",
        "module {" * 99 + "}" * 99: "nested more than 64 deep",
        calls(40, 2): "more than 1,000,000 ops",
        calls(99, 1): "nested more than 64 deep",
        f"func.func @main() {{ %c = arith.constant dense<1.0> : {huge} return }}": "more than 2**44 elements",
        f"func.func @main(%x: {deep}) {{ return }}": "more than 16 axes",
        "tt.func @k() { %c = arith.constant dense<1> : tensor<2097152xi32> tt.return }": "a block has more than",
    }
    script = f"""
        import resource, lowtide
        resource.setrlimit(resource.RLIMIT_DATA, (1500 << 20, 1500 << 20))
        for source in {[*cases]!r}:
            try:
                [getattr(each, "loaded", None) for each in lowtide.compile(source).functions.values()]
            except lowtide.Error as error:
                print(error)
    """
    messages = run_script(tmp_path, script, OPENBLAS_NUM_THREADS="1").splitlines()
    assert [
        (wanted in message, bool(re.match(r".*:\d+:\d+: ", message)))
        for message, wanted in zip(messages, cases.values())
    ] == [(True, True)] * len(cases), messages


def compile_tensors():
    lowtide.compile("""func.func @main(%x: tensor<2xi8>) -> tensor<2xi8> {
      %w = arith.constant dense_resource<secret> : tensor<2xi8>
      %y = arith.addi %x, %w : tensor<2xi8>
      return %y : tensor<2xi8> }
    {-# dialect_resources: { builtin: { secret: "0x01000000ABCD" } } #-}""")


def compile_nest():
    source = Path(tempfile.gettempdir(), "columns.c")
    source.write_text(
        "void f(int n, int *a) { for (int j = 0; j < n; j++) for (int i = 0; i < n; i++) a[i * n + j]++; }"
    )
    lowtide.compile(source)


@pytest.mark.parametrize(
    ("pipeline", "table", "compile"),
    [
        (triton_pipeline, "TRITON", lambda: elementwise("x * 31", int, np.arange(2))),
        (tensor_pipeline, "FLOW_TO_LLVM", compile_tensors),
        (c_pipeline, "NESTS_TO_LLVM", compile_nest),
        (memref_pipeline, "PROGRAM", lambda: lowtide.compile("func.func @f() { return }")),
    ],
)
def test_a_bug_leaves_a_reproducer(pipeline, table, compile, monkeypatch, fresh_caches, tmp_path):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with monkeypatch.context() as planted:
        *passes, last = getattr(pipeline, table)
        planted.setattr(pipeline, table, (*passes, replace(last, run=lambda module, context: [][0])))
        with pytest.raises(InternalError, match=f"bug in Lowtide: the pass {last.name} failed .IndexError") as caught:
            compile()
        flag, file = re.search(r"lowtide-opt '(.*)' (.*)$", str(caught.value)).groups()
        assert f"the pass {last.name} failed" in command(flag, file).stderr
    assert command(flag, file).exit_code == 0
    assert "ABCD" not in Path(file).read_text()
