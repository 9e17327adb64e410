"""Makes every .mlir file under this folder a test. `lit` runs this file with `config` defined."""

import os
import platform
import sys
from pathlib import Path

import lit.formats

config = globals()["config"]
here = Path(__file__).parent

config.name = "lowtide"
config.suffixes = [".mlir"]
config.test_format = lit.formats.ShTest()
config.test_source_root = str(here)
config.test_exec_root = str(here.parents[1] / "build" / "lit")

# `lowtide-opt` and `filecheck` come from the environment that `lit` is installed in.
config.environment["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
config.environment["PYTHONPATH"] = str(here.parents[1] / "src")
# Both of these have vectors of 128 bits, so that a check holds on every machine.
config.environment["LOWTIDE_TARGET"] = "x86-64-v2" if platform.machine() == "x86_64" else "generic"
