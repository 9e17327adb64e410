"""The flags of `lowtide-opt`, and what it does with bad input."""

import subprocess
import sys

import pytest
from tools import command

GOOD = """// Café
func.func @f(%x: i32) -> i32 {
\t%a = arith.addi %x, %x : i32
  %b = arith.addi %x, %x : i32
  %c = arith.subi %a, %b : i32
  return %c : i32
}
"""
BAD = GOOD.replace("%a, %b", "%a %b")


def output(*flags, input=GOOD):
    result = command(*flags, input=input)
    assert result.exit_code == 0, result.stderr
    return result.stdout


def test_passes_run_in_the_order_given_with_one_dash_or_two():
    assert "arith.subi" in output("--canonicalize", "-cse")
    assert "arith.subi" not in output("-cse", "--canonicalize", "-")
    assert output("-pass-pipeline=builtin.module(func.func(cse), canonicalize)") == output("-cse", "-canonicalize")
    assert output("--pass-pipeline", "builtin.module(cse)") == output("-cse")


def test_printing_flags():
    assert '%0 = "arith.addi"(%arg0, %arg0)' in output("--mlir-print-op-generic")
    assert 'loc("<stdin>":3:7)' in output("-mlir-print-debuginfo")
    result = command("--cse", "--mlir-print-ir-after-all", "--mlir-timing", input=GOOD)
    assert "IR Dump After cse" in result.stderr and "Total Execution Time" in result.stderr
    assert result.stdout == output("--cse")


def test_an_error_shows_its_line_and_leaves_the_output_file(tmp_path):
    (source := tmp_path / "my fïle.mlir").write_text(BAD)
    (target := tmp_path / "out.mlir").write_text("precious")
    result = command(source, "-o", target)
    assert (result.exit_code, target.read_text()) == (1, "precious")
    assert result.stderr == f"{source}:5:22: error: ',' expected\n  %c = arith.subi %a %b : i32\n{' ' * 21}^\n"
    source.write_text(GOOD)
    assert (command(source, "-o", target).exit_code, target.read_text()) == (0, output())


def test_split_pieces_fail_alone_and_keep_their_line_numbers():
    result = command("--split-input-file", input=f"{GOOD}// -----\n{BAD}// -----\n{GOOD}")
    assert (result.exit_code, result.stdout.count("func.func")) == (1, 2)
    assert result.stderr.startswith("<stdin>:13:22: error:")


def test_expected_errors():
    marked = BAD.replace("  %c =", "  // expected-error @+1 {{',' expected}}\n  %c =")
    assert command("--verify-diagnostics", input=marked).exit_code == 0
    assert command("--verify-diagnostics", input=marked.replace("@+1", "@below")).exit_code == 0
    assert "was not produced" in command("--verify-diagnostics", input=marked.replace("%a %b", "%a, %b")).stderr
    assert "unexpected error" in command("--verify-diagnostics", input=BAD).stderr


def test_unknown_ops_need_their_flag():
    source = '%0 = "my.op"() {a = #my.attr<1>} : () -> !my.type<x>'
    assert "--allow-unregistered-dialect" in command(input=source).stderr
    assert source in output("--allow-unregistered-dialect", "--canonicalize", "--cse", input=source)


@pytest.mark.parametrize(
    ("flags", "input", "message"),
    [
        ([], b"ML\xefR\x0d", "convert it to text with `mlir-opt <stdin> -o out.mlir`"),
        ([], GOOD.encode("utf-16"), "not UTF-8"),
        ([], "`", "<stdin>:1:1: error:"),
        (["missing.mlir"], "", "cannot read missing.mlir"),
        (["-o", "missing/out.mlir"], GOOD, "cannot write missing/out.mlir"),
        (["--canonicalise"], GOOD, "did you mean 'canonicalize'?"),
        (["--cse=fast=true"], GOOD, "cse has no option 'fast'"),
        (["--triton-to-structured=assume-in-range=maybe"], GOOD, "must be true or false"),
        (["--pass-pipeline=builtin.module(cse"], GOOD, "unbalanced"),
    ],
)
def test_bad_input(flags, input, message):
    result = command(*flags, input=input)
    assert result.exit_code == 1 and message in result.stderr


def test_files_as_people_save_them():
    assert output(input=GOOD.replace("\n", "\r\n").encode("utf-8-sig")) == output()
    assert output(input="// Nothing yet.\n") == "module {\n}\n\n"


def test_starting_loads_no_heavy_library():
    script = "import sys; from lowtide.cli.opt import main; main(['--canonicalize', '--cse'], standalone_mode=False)"
    script += "; print(sorted({'numpy', 'ml_dtypes', 'llvmlite', 'triton'} & set(sys.modules)))"
    done = subprocess.run([sys.executable, "-c", script], input=GOOD, capture_output=True, text=True, check=True)
    assert done.stdout.endswith("[]\n")
