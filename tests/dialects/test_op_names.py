"""A misspelt op name is an error, and not a test that never matches."""

import ast
import re
from pathlib import Path

import pytest

import lowtide
from lowtide import opt
from lowtide.dialects.properties import ATTRIBUTES
from lowtide.dialects.spec import SPECS
from lowtide.rewrite.passes import Pass

DIALECTS = {name.partition(".")[0] for name in SPECS}
KNOWN = {*SPECS, *(attribute.name for attribute in ATTRIBUTES)}
NOT_OPS = re.compile(
    r"llvm\.(x86|aarch64|experimental|prefetch)\..*|llvm\.assume"  # LLVM's intrinsics
    r"|llvm\.(noalias|loop|loop_licm|loop_annotation)|simd\.rows"  # keys of attributes and of metadata
    r"|tt\.(divisibility|contiguity|constancy)|ttg\.(shared|\w+_memory_size)"  # keys of Triton's attributes
)


def strings(nodes):
    return {node for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)}


def misspelt(source):
    """The strings that look like op names, or are compared with a `.name`, but name no op, type or attribute."""
    nodes, prefixes, compared = list(ast.walk(ast.parse(source))), set(), set()
    for node in nodes:
        if isinstance(node, ast.JoinedStr | ast.BinOp):
            prefixes |= strings(ast.iter_child_nodes(node))
        elif isinstance(node, ast.Call) and getattr(node.func, "attr", "") in ("startswith", "removeprefix", "replace"):
            prefixes |= strings(ast.walk(node))
        elif isinstance(node, ast.Compare) and getattr(node.left, "attr", "") == "name":
            compared |= strings(ast.walk(node))
    for node in strings(nodes):
        name = node.value
        if not re.fullmatch(r"\w+(\.\w+)+", name) or name in KNOWN or NOT_OPS.fullmatch(name):
            continue
        is_prefix = node in prefixes and any(each.startswith(name) for each in KNOWN)
        if not is_prefix and (node in compared or name.partition(".")[0] in DIALECTS):
            yield name


def test_the_source_names_only_ops_that_exist():
    files = Path(lowtide.__file__).parent.rglob("*.py")
    assert [f"{file}: {name}" for file in files for name in misspelt(file.read_text())] == []


@pytest.mark.parametrize(
    "line", ['op.name == "arith.adi"', 'op.name in ("aritth.addi",)', 'X = {"arith.add": 1}', 'f"arith.mix{sign}"']
)
def test_a_misspelling_in_the_source_is_found(line):
    assert list(misspelt(line))


@pytest.mark.parametrize(
    "use",
    [
        lambda module, name: opt.Rules().on(name),
        lambda module, name: opt.walk(module, name),
        lambda module, name: opt.producer(opt.walk(module)[0].results[0], name),
        lambda module, name: opt.ConversionTarget(illegal={"math", name}),
        lambda module, name: Pass("example", print, removes=("math", name)),
    ],
)
def test_a_misspelt_name_is_refused(use):
    module = opt.parse("%x = arith.constant 1 : i32")
    use(module, "arith.addi")
    with pytest.raises(ValueError, match=r"'arith\.adddi' is not an op; did you mean 'arith\.addi'"):
        use(module, "arith.adddi")


def test_an_unregistered_op_can_be_found_by_name():
    assert opt.walk(opt.parse('"other.op"() : () -> ()', unregistered=True), "other.op")
