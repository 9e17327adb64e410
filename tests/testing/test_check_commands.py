"""`pytest --cuda-on-cpu` and `lowtide check`, as users run them."""

import subprocess
import sys

import pytest
from click.testing import CliRunner

from lowtide.cli.main import main

KERNEL = """
import sys, pytest, torch, triton, triton.language as tl

@triton.jit
def mark(X):
    tl.store(X, 1)
"""

SUITE = """
def test_sound(request):
    assert torch.cuda.get_device_capability() == (9, 0) and request.config.getoption("--gpu") == "its own"
    mark[(1, 70_000)](torch.zeros(1, device="cuda"))

def test_host():
    mark[(1,)](torch.zeros(1))

@pytest.mark.lowtide_unchecked("devices")
def test_marked():
    mark[(1,)](torch.zeros(1))

@pytest.mark.lowtide_unchecked("typo")
def test_misspelt():
    pass

@pytest.mark.parametrize("_", [
    pytest.param(0, marks=mark)
    for mark in (pytest.mark.lowtide_unchecked, pytest.mark.lowtide_unchecked(["races"]))
])
def test_malformed(_):
    pass

def test_idle():
    pass
"""


def test_the_options_the_marker_and_the_summary(tmp_path):
    (tmp_path / "test_gpu.py").write_text(KERNEL + SUITE)
    (tmp_path / "conftest.py").write_text("def pytest_addoption(parser): parser.addoption('--gpu', default='its own')")
    command = [sys.executable, "-m", "pytest", "-v", "--cuda-on-cpu", "--gpu", "sm_90", "--unchecked=grid,hints"]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout
    assert "1 failed, 3 passed" in output and "test_host FAILED" in output, output
    assert "there is no check named 'typo'" in output
    assert "3 errors" in output and "give each check as a string" in output and "TypeError" not in output
    assert "Lowtide stood in for sm_90: 1 kernel, 2 launches; unchecked: grid, hints" in output
    assert "1 passing test launched no kernel:\n  test_gpu.py::test_idle" in output


@pytest.mark.parametrize(
    ("options", "device", "status", "expected"),
    [
        ([], "cuda", 0, ["sm_80: 1 kernel, 1 launch"]),
        ([], "cpu", 1, ["Error: mark: 'X' cannot be accessed", "script.py:7"]),
        (["--unchecked", "devices"], "cpu", 0, ["unchecked: devices"]),
        (["--gpu", "sm_1"], "cuda", 1, ["no GPU named 'sm_1'"]),
    ],
)
def test_check_runs_a_script(tmp_path, monkeypatch, options, device, status, expected):
    monkeypatch.setattr(sys, "argv", [*sys.argv])
    monkeypatch.setattr(sys, "path", [*sys.path])
    (script := tmp_path / "script.py").write_text(KERNEL + "mark[(1,)](torch.zeros(1, device=sys.argv[2]))")
    result = CliRunner().invoke(main, ["check", *options, str(script), "--device", device])
    assert result.exit_code == status and all(text in result.output for text in expected), result.output


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("assert 1 == 2", ["AssertionError", "line 7"]),
        ("def (", ["SyntaxError"]),
        (
            "import os; os.chdir('..')\n@triton.jit\ndef own(X, B: tl.constexpr): tl.store(X, tl.program_id(0))\n"
            "configs = [triton.Config({'B': b}) for b in (1, 2)]\n"
            "triton.autotune(configs, [])(own)[(2,)](torch.zeros(1, device='cuda'))",
            ["data race", "The config was B: 1", "script.py:11", "1 kernel, 1 launch"],
        ),
    ],
)
def test_check_reports_a_failure_in_the_users_terms(tmp_path, monkeypatch, code, expected):
    monkeypatch.setattr(sys, "argv", [*sys.argv])
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.chdir(tmp_path)
    (tmp_path / "script.py").write_text(KERNEL + code)
    result = CliRunner().invoke(main, ["check", "--every-config", "script.py"])
    assert result.exit_code == 1 and all(text in result.output for text in expected), result.output
    assert "runpy" not in result.output
