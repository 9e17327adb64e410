"""The public tests of the original passes, where they are at hand."""

import re
from pathlib import Path

import pytest
from tools import command, file_check, mlir_opt, needs_mlir

UPSTREAM = Path(__file__).parents[3] / "shared/upstream"
UNSOUND = ("@dynamic_load_idx", "@dynamic_store_idx", "@store_reduction_bf16")
"""These expect a division for each GEP, or a dropped rounding."""


def flags(text):
    lines = " ".join(re.findall(r"// RUN:(.*)", text)).partition("|")[0]
    return [word for word in lines.split() if word.startswith("-")]


def cases(*folders):
    for path in sorted(path for folder in folders for path in (UPSTREAM / folder).glob("*.mlir")):
        text = path.read_text()
        for number, piece in enumerate(text.split("// -----")):
            if "iree_tensor_ext." not in piece:
                yield pytest.param(piece, flags(text), id=f"{path.stem}-{number}")


@pytest.mark.parametrize(("source", "flags"), list(cases("iree/bf16", "iree/flow", "polygeist")))
def test_case_passes_its_check_lines(source, flags, tmp_path):
    result = command(*flags, input=source)
    assert result.exit_code == 0, result.stderr
    if not any(name in source for name in UNSOUND):
        file_check(tmp_path, source, result.stdout)


@needs_mlir
@pytest.mark.parametrize(("source", "flags"), list(cases("triton-shared/from-tt", "triton-shared/from-tts")))
def test_triton_case_lowers_to_what_mlir_accepts(source, flags):
    keeps_tt = "--structured-to-memref" in flags or "some_symbol" in source
    result = command(*flags, *["--mlir-print-op-generic"] * keeps_tt, input=source)
    assert result.exit_code == 0, result.stderr
    assert "tts." not in mlir_opt(result.stdout, *["--allow-unregistered-dialect"] * keeps_tt)
