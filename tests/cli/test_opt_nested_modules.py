"""A pass treats each module of a file as it would treat that module alone."""

import textwrap
from unittest.mock import patch

import pytest
from test_opt_manual import PAIRS
from tools import after, command, mlir_opt, needs_mlir

import lowtide
from lowtide import opt
from lowtide.backend import machine_code

KERNEL = """
tt.func @ids(%x: !tt.ptr<i32>) {
  %id = tt.get_program_id x : i32
  %value = tt.call @helper(%id) : (i32) -> i32
  tt.store %x, %value : !tt.ptr<i32>
  tt.return
}
tt.func private @helper(%n: i32) -> i32 {
  %result = arith.OPERATION %n, %n : i32
  tt.return %result : i32
}
"""
SUM, SQUARE = (KERNEL.replace("OPERATION", name) for name in ("addi", "muli"))
TENSORS = """
func.func @main(%x: tensor<8xf32>) -> tensor<8xf32> {
  %y = arith.addf %x, %x : tensor<8xf32>
  return %y : tensor<8xf32>
}
"""


def printed(passes, source):
    return opt.show(opt.run(opt.parse(source), passes), aliases=False)


def module(*parts):
    return "module {\n" + "".join(textwrap.indent(part.strip(), "  ") + "\n" for part in parts) + "}"


@pytest.mark.parametrize(("flags", "source"), [pair[:2] for pair in PAIRS], ids=[flags for flags, *_ in PAIRS])
def test_every_example_of_the_manual_at_two_depths(flags, source):
    def run(text):
        result = command("--mlir-print-local-scope", *flags.split(), input=text)
        assert result.exit_code == 0, result.stderr
        return result.stdout.strip()

    inner, alone = printed([], source), run(source)
    assert run(f"{inner}\n{module(inner)}") == module(alone, module(alone))


def test_each_module_has_its_own_symbols_and_its_grid_arguments():
    name = "triton-to-linalg-experimental"
    got = printed(name, module(SUM) + module(SQUARE))
    assert got.strip() == module(printed(name, SUM), printed(name, SQUARE))
    assert got.count("%arg6: i32") == 2


def test_functions_inside_an_unknown_op_get_their_grid_arguments():
    kernel = "tt.func @id(%x: !tt.ptr<i32>) { %i = tt.get_program_id x : i32 tt.store %x, %i : !tt.ptr<i32> tt.return }"
    source = f'"my.holder"() ({{ {kernel} "my.end"() : () -> () }}) : () -> ()'
    assert "%arg6: i32" in after("triton-to-linalg-experimental", source)


@pytest.mark.parametrize(
    ("name", "source"),
    [("kernel", SUM), ("tensors", TENSORS), ("functions", TENSORS.replace("tensor<8xf32>", "f32"))],
    ids=["kernel", "tensors", "functions"],
)
def test_the_flags_that_compile_reach_nested_modules(name, source):
    with patch.object(machine_code, "optimise", wraps=machine_code.optimise) as optimise:
        assert command(f"--lowtide-compile-{name}", input=source + module(source)).exit_code == 0
    assert optimise.call_count == 2


@needs_mlir
def test_clean_ups_agree_with_mlir():
    twice = "func.func @f(%x: i32) -> i32 { %a = arith.addi %x, %x : i32 %b = arith.addi %x, %x : i32\n"
    twice += "%c = arith.muli %a, %b : i32 return %c : i32 }"
    source = twice + module(twice, module(twice)) + module()
    assert after("canonicalize,cse", source).strip() == mlir_opt(source, "--canonicalize", "--cse").strip()


def test_a_file_of_several_modules_is_not_one_program():
    with pytest.raises(lowtide.Error, match=r"<text>:1:1: a nested module cannot be run"):
        lowtide.compile(module(TENSORS) + module(TENSORS))
