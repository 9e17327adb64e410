"""Damaged input for the parsers that Lowtide has of its own. The only right failure is a `lowtide.Error`."""

import random
import re
from contextlib import suppress
from pathlib import Path

import random_linalg

import lowtide
from lowtide import opt
from lowtide.cli import values
from lowtide.opt.registry import parse_pipeline

MANUAL = re.findall(r"```mlir\n(.*?)```", (Path(__file__).parents[2] / "docs/passes.md").read_text(), re.DOTALL)
OTHERS = [
    "2x3xbf16=[1 2 3][4,5,6]",
    "zeros:4x8:int8",
    "[[1, 2], [3, 4]]",
    "builtin.module(cse, triton-to-structured{assume-in-range=0})",
]
ODD = [
    "0",
    "-1",
    "99999999999999999999",
    "?",
    "i0",
    "i1",
    "index",
    "f64",
    "[]",
    "()",
    "{}",
    '"',
    "%0",
    "@f",
    "é",
    "\0",
    "*",
    "<",
    "1e999",
]
_TOKEN = re.compile(r"[%@#!^]?[A-Za-z_][\w.]*|%?\d+|\s+|.", re.DOTALL)


def parts(seed):
    """Changes to make."""
    return list(range(1 + seed % 3))


def show(seed, changes):
    pick = random.Random(seed).choice
    text = pick([lambda: pick(MANUAL), lambda: pick(OTHERS), *[lambda: random_linalg.show(seed, [1, 2])] * 3])()
    tokens = _TOKEN.findall(re.sub(r'dense<"0x\w+">', "dense<1>", text))
    for change in changes:
        pick = random.Random(f"{seed} {change}").choice
        at = pick([n for n, token in enumerate(tokens) if token.strip()] or [0])
        kin = [
            token for token in tokens if token[:1] == tokens[at][:1] or token.isdigit() == tokens[at].isdigit() is True
        ]
        tokens[at] = pick(["", pick(ODD), pick(tokens), pick(kin), pick(kin), pick(kin), tokens[at] * 2])
    return "".join(tokens)


def check(seed, changes):
    text = show(seed, changes)
    if "\n" not in text:
        for parse in (parse_pipeline, lambda each: values.parse(each, "float32")):
            with suppress(lowtide.Error):
                parse(text)
        return
    try:
        module = opt.parse(text)
    except lowtide.Error as error:
        assert re.match(r".*:\d+:\d+: ", str(error)), f"this names no line: {error}"
        return
    assert opt.show(opt.parse(printed := opt.show(module))) == printed
    with suppress(lowtide.Error):
        opt.run(module, "lowtide-compile-tensors" if "tt.func" not in text else "lowtide-compile-kernel")


FAST_PATHS = {"the compiler": ("builtin.module",)}
