"""Passes on MLIR text, from Python. `lowtide-opt` is a thin command line over this; docs/api.md has examples."""

from lowtide.dialects.arith import constant
from lowtide.dialects.core import Operation, Value, producer, walk
from lowtide.dialects.verify.verifier import verify
from lowtide.opt.registry import PASSES, run
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.conversion import Conversion, ConversionTarget, TypeConverter
from lowtide.rewrite.greedy import apply_greedily
from lowtide.rewrite.rules import CHANGED, Declined, Rules
from lowtide.text import show
from lowtide.text.source import parse, read

__all__ = [
    "CHANGED",
    "PASSES",
    "Builder",
    "Conversion",
    "ConversionTarget",
    "Declined",
    "Operation",
    "Rules",
    "TypeConverter",
    "Value",
    "apply_greedily",
    "constant",
    "parse",
    "producer",
    "read",
    "run",
    "show",
    "verify",
    "walk",
]
