"""The examples in the docs."""

import re
from pathlib import Path

import pytest
from tools import command

from lowtide.opt.registry import FLAGS

DOCS = Path(__file__).parents[2] / "docs"
PASSES = (DOCS / "passes.md").read_text()
PAIRS = re.findall(r"```mlir\n// lowtide-opt ([^\n]*)\n(.*?)```\s*```mlir\n(.*?)```", PASSES, re.DOTALL)
_CODE = re.findall(r"```python\n(.*?)```", "".join(page.read_text() for page in sorted(DOCS.glob("*.md"))), re.DOTALL)
EXAMPLES = [code for code in _CODE if "print(" in code]


@pytest.mark.parametrize(("flags", "before", "after"), PAIRS, ids=[flags for flags, *_ in PAIRS])
def test_a_pass_prints_what_the_page_shows(flags, before, after):
    assert command(*flags.split(), input=before).stdout.strip() == after.strip()


def test_every_flag_is_on_the_page():
    assert 2 * len(PAIRS) == PASSES.count("```mlir")
    assert [name for name in FLAGS if f"`--{name}`" not in PASSES] == []


@pytest.mark.parametrize(
    "example",
    EXAMPLES,
    ids=len,
)
def test_an_example_prints_what_it_says(example, capsys):
    exec(example, {})
    assert capsys.readouterr().out.strip() == example.rpartition("# ")[2].strip()
