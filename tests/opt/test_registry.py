"""Every pass of every pipeline can be run by name."""

import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest
from tools import command

import lowtide
from lowtide import opt
from lowtide.rewrite.passes import Pass

SOURCE = Path(lowtide.__file__).parent
TABLES = sorted(SOURCE.rglob("pipeline.py"))


def unwrapped(row):
    return getattr(row.run, "func", row.run)


@pytest.mark.parametrize("table", TABLES, ids=lambda path: path.parent.name)
def test_no_row_is_missing(table):
    module = import_module(".".join(table.relative_to(SOURCE.parent).with_suffix("").parts))
    values = [value if isinstance(value, tuple | list) else [value] for value in vars(module).values()]
    rows = [each for value in values for each in value if isinstance(each, Pass)]
    listed = [entry.function for entry in opt.PASSES.values() if isinstance(entry.function, Pass)]
    assert rows
    for row in rows:
        assert row.name in opt.PASSES
        assert unwrapped(opt.PASSES[f"{table.parent.name}.{row.name}"].function) is unwrapped(row)
        assert (row.name, unwrapped(row)) in [(each.name, unwrapped(each)) for each in listed]


def test_the_help_lists_every_name():
    words = command("--help").stdout.replace("[", " ").split()
    assert [name for name in opt.PASSES if f"--{name}" not in words] == []


@pytest.mark.parametrize("name", ["cse", "inline"])
def test_a_pass_loads_no_table_that_it_does_not_need(name):
    code = f"import sys; from lowtide.opt.registry import make_pass; make_pass('{name}'); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert [each for each in loaded if each.startswith(("lowtide.frontends.", "lowtide.codegen.pipeline"))] == []


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--vectorise", "did you mean 'vectorize'?"),
        ("--tensor.bufferize", "'tensor.bufferize' is not a pass"),
        ("--inline=deep=true", "inline has no option 'deep'"),
        ("--hoist-constants", "it expects the IR that the passes before it leave"),
    ],
)
def test_a_wrong_use_is_an_error(flag, message):
    result = command(flag, input="module {}")
    assert result.exit_code == 1 and message in result.stderr
