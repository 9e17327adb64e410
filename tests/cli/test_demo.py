import importlib.util
import subprocess
import sys
from pathlib import Path

from click.testing import CliRunner

from lowtide.cli.main import main


def test_demo():
    output = subprocess.run(
        [Path(sys.executable).with_name("lowtide"), "demo"], capture_output=True, text=True, check=True
    )
    assert output.stdout.count(" right ") == 3


def test_demo_says_what_is_missing(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    result = CliRunner().invoke(main, ["demo"])
    assert result.exit_code == 1 and "needs Triton, which is not installed" in result.output
