"""Runs `lowtide-opt` in this process, and the outside tools that check what it prints."""

import gc
import shutil
import subprocess
from pathlib import Path

import pytest
import triton
from click.testing import CliRunner

from lowtide import opt
from lowtide.cli.opt import main

needs_mlir = pytest.mark.skipif(not shutil.which("mlir-opt-22"), reason="mlir-opt-22 is not installed")


def command(*arguments, input=None):
    thresholds = gc.get_threshold()
    try:
        return CliRunner().invoke(main, [*map(str, arguments)], input=input, catch_exceptions=False)
    finally:
        gc.set_threshold(*thresholds)


def after(passes, source):
    return opt.show(opt.run(opt.parse(source, unregistered=True), passes))


def mlir_opt(source, *flags):
    done = subprocess.run(["mlir-opt-22", *flags], input=source, capture_output=True, text=True, timeout=30)
    assert done.returncode == 0, done.stderr
    return done.stdout


def file_check(folder, checks, output):
    (path := folder / "checks").write_text(checks)
    tool = shutil.which("FileCheck-22") or Path(triton.__file__).with_name("FileCheck")
    done = subprocess.run([tool, path], input=output, capture_output=True, text=True, timeout=30)
    assert done.returncode == 0, done.stderr
