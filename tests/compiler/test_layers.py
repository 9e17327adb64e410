"""Which package may import which. docs/architecture.md explains the layers."""

import ast
from pathlib import Path

import pytest

import lowtide

ROOT = Path(lowtide.__file__).parent
EVERYONE = {"errors", "floats", "graphs", "progress", "recording", "reproducers", "settings", "target", "runtime.abi"}
IR = {"dialects", "rewrite"}
MAY_IMPORT = {
    "__init__": {"buffers", "program"},
    "errors": set(),
    "floats": set(),
    "graphs": set(),
    "progress": set(),
    "recording": set(),
    "reproducers": set(),
    "settings": set(),
    "target": set(),
    "buffers": set(),
    "dialects": {"xdsl"},
    "rewrite": {"dialects"},
    "analysis": IR,
    "formulas": IR | {"analysis"},
    "transforms": IR | {"analysis", "formulas"},
    "conversions": IR | {"analysis", "formulas", "transforms"},
    "pipeline": IR | {"transforms", "conversions"},
    "backend": IR | {"llvmlite"},
    "compiler": IR | {"pipeline", "backend"},
    "runtime": {"llvmlite"},
    "driver": {"runtime", "compiler"},
    "frontends.triton": {"buffers", "runtime", "driver", "triton", "torch"},
    "frontends.__init__": set(),
    "frontends.tensor": IR | {"analysis", "backend", "compiler", "conversions", "driver", "opt", "pipeline", "runtime"},
    "frontends.c": IR
    | {"analysis", "backend", "conversions", "driver", "pipeline", "runtime", "transforms", "llvmlite"},
    "frontends.pytorch": {"frontends.tensor", "torch"},
    "testing": {"frontends.triton", "triton", "torch"},
    "explain": IR | {"compiler", "driver", "frontends", "program", "runtime"},
    "opt": IR | {"compiler", "frontends.c", "frontends.tensor", "runtime", "transforms", "conversions", "pipeline"},
    "program": IR | {"buffers", "compiler", "conversions", "driver", "frontends", "opt", "runtime", "triton"},
    "cli": IR | {"buffers", "explain", "frontends", "opt", "program", "runtime", "triton"},
}
GUARDED = {"lowtide", "xdsl", "llvmlite", "triton", "torch"}


def within(name, packages):
    return next((package for package in packages if f"{name}.".startswith(f"{package}.")), None)


def imports(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("file", sorted(ROOT.rglob("*.py")), ids=lambda file: str(file.relative_to(ROOT)))
def test_imports_respect_the_layers(file):
    package = within(".".join(file.relative_to(ROOT).with_suffix("").parts), MAY_IMPORT)
    allowed = MAY_IMPORT[package] | EVERYONE | {package}
    used = [name.removeprefix("lowtide.") for name in imports(file) if within(name, GUARDED)]
    assert [name for name in used if not within(name, allowed)] == []
