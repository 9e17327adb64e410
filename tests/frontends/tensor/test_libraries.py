"""What every library does, whatever it was compiled from: linking, choosing a CPU, loading, and failing safely."""

import errno
import json
import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import run_script

import lowtide
from lowtide.frontends.tensor.library import targets_named, write_library
from lowtide.runtime.manifest import Manifest

pytestmark = pytest.mark.usefixtures("in_empty_folder")
FORMAT_1 = Path(__file__).with_name("format_1.c")
WEIGHTS = (np.arange(128 * 256, dtype="f").reshape(128, 256) % 7 - 3) / 64
X = np.ones((300, 128), "f")
EXPECTED = np.tan(X @ WEIGHTS)
MODEL = """
func.func @main(%x: tensor<300x128xf32>) -> tensor<300x256xf32> {
  %w = arith.constant dense_resource<w> : tensor<128x256xf32>
  %zero = arith.constant dense<0.0> : tensor<300x256xf32>
  %y = linalg.matmul ins(%x, %w : tensor<300x128xf32>, tensor<128x256xf32>) outs(%zero : tensor<300x256xf32>)
    -> tensor<300x256xf32>
  %z = math.tan %y : tensor<300x256xf32>
  return %z : tensor<300x256xf32>
}
{-# dialect_resources: { builtin: { w: "0x04000000WEIGHTS" } } #-}
"""
MAIN = r"""
#include <stdio.h>
#include "model.h"
int main(void) {
  static float x[300 * 128], y[model_main_result0_count];
  for (int n = 0; n < 300 * 128; n++) x[n] = 1;
  int status = model_main(x, y);
  return status ? fputs(model_error(status), stdout) < 0 : !fwrite(y, sizeof y, 1, stdout);
}
"""


def write(output="model.so", targets=None, weights=WEIGHTS):
    Path("model.mlir").write_text(MODEL.replace("WEIGHTS", weights.tobytes().hex()))
    write_library(Path("model.mlir"), Path(output), targets_named(targets))


def build(library="./model.so"):
    Path("main.c").write_text(MAIN)
    subprocess.run(["cc", "main.c", library, "-lm", "-o", "main"], check=True)


def output_of(*emulator):
    return subprocess.check_output([*emulator, "./main"], timeout=120, env=os.environ | {"LOWTIDE_NUM_THREADS": "2"})


def is_right(output):
    return len(output) == EXPECTED.nbytes and np.allclose(np.frombuffer(output, "f"), EXPECTED.ravel(), atol=1e-5)


@pytest.mark.skipif(platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"), reason="it needs qemu on x86")
@pytest.mark.parametrize("output", ["model.so", "model.o"])
def test_each_x86_cpu_gets_code_that_it_can_run_or_a_status(output):
    write(output, "x86-64-v3,x86-64-v4")
    build(library=f"./{output}")
    assert is_right(output_of()) and is_right(output_of("qemu-x86_64", "-cpu", "Haswell"))
    for cpu in ("qemu64", "Nehalem", "SandyBridge", "Haswell,-fma", "Haswell,-xsave"):
        assert output_of("qemu-x86_64", "-cpu", cpu).endswith(b"it was compiled for x86-64-v4 or x86-64-v3")


@pytest.mark.skipif(not Path("/usr/aarch64-linux-gnu").exists(), reason="libc6-arm64-cross is not installed")
@pytest.mark.skipif(not shutil.which("qemu-aarch64"), reason="qemu-user is not installed")
def test_neoverse_servers():
    def on(cpu):
        return output_of("qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "-cpu", cpu)

    write(targets="neoverse-n1,neoverse-v2")
    # With start-up code of its own, the program spares Zig a minute of building the C library's.
    Path("main.c").write_text(f"#include <stdlib.h>\n{MAIN}\nvoid _start(void) {{ exit(main()); }}")
    zig, libc = [sys.executable, "-m", "ziglang"], "/usr/aarch64-linux-gnu/lib/libc.so.6"
    subprocess.run([*zig, "cc", "-target", "aarch64-linux-gnu", "-O1", "-c", "main.c", "-o", "main.o"], check=True)
    loader = "--dynamic-linker=/lib/ld-linux-aarch64.so.1"
    subprocess.run([*zig, "ld.lld", loader, "main.o", "./model.so", libc, "-o", "main"], check=True)
    assert is_right(on("neoverse-n1")) and is_right(on("max,sve128=on"))
    assert on("cortex-a72").startswith(b"this CPU lacks instructions")
    write(targets="neoverse-v1")
    assert is_right(on("max,sve256=on")) and on("neoverse-n1").endswith(b"it was compiled for neoverse-v1")
    with pytest.raises(lowtide.Error, match="may be for another architecture"):
        lowtide.load("model.so")


def test_one_library_is_for_one_architecture():
    with pytest.raises(lowtide.Error, match="both x86-64 and AArch64"):
        targets_named(["x86-64-v3", "neoverse-n1"])


def test_loading_maps_the_weights_and_imports_no_compiler(tmp_path):
    write()
    script = """
        import sys, lowtide, numpy
        print(lowtide.load("model.so").main(numpy.ones((300, 128), "f"))[0, 0])
        print({"llvmlite", "ml_dtypes", "torch", "triton", "xdsl"} & {*sys.modules})
        print([line.split()[1] for line in open("/proc/self/maps") if "model.so" in line][-1])
    """
    first, imported, maps = run_script(tmp_path, script).splitlines()
    assert float(first) == pytest.approx(EXPECTED[0, 0]) and imported == "set()"
    assert maps == "r--p"


def test_a_library_that_is_written_again_is_loaded_again():
    write()
    old = lowtide.load("model.so")
    write(weights=-WEIGHTS)
    np.testing.assert_allclose([old.main(X), -lowtide.load("model.so").main(X)], [EXPECTED] * 2, atol=1e-5)


def test_a_truncated_library():
    write()
    build()
    whole = Path("model.so").read_bytes()
    for size in (len(whole) - 1, len(whole) - WEIGHTS.nbytes // 2, 5000, 100, 10):
        Path("model.so").write_bytes(whole[:size])
        with pytest.raises(lowtide.Error, match=f"model.so is truncated: it has {size:,} bytes"):
            lowtide.load("model.so")
        if size > len(whole) - WEIGHTS.nbytes:
            assert output_of() == b"the library's file is truncated"


def test_other_files_are_not_loaded():
    Path("text.so").write_text("hello")
    subprocess.run(["cc", "-shared", "-xc", "/dev/null", "-o", "other.so"], check=True)
    for name, message in ("text.so", "not a shared library"), ("other.so", "no manifest"), ("no.so", "No such file"):
        with pytest.raises(lowtide.Error, match=message):
            lowtide.load(name)


def test_a_full_disk_leaves_the_old_files(tmp_path):
    """A limit on the size of files stands in for the disk."""
    write()
    before = {each: each.read_bytes() for each in Path().iterdir()}
    script = """
        import resource, sys
        from lowtide.cli.main import main
        resource.setrlimit(resource.RLIMIT_FSIZE, (150_000, 150_000))
        sys.stderr = sys.stdout
        try:
            main(["compile", "model.mlir", "-o", "model.so"])
        except SystemExit as end:
            print(end.code)
    """
    assert run_script(tmp_path, script) == f"Error: cannot write model.so: {os.strerror(errno.EFBIG)}\n1\n"
    assert {each: each.read_bytes() for each in Path().iterdir()} == before


def test_format_1_still_loads():
    subprocess.run(["cc", "-shared", "-fPIC", FORMAT_1, "-o", "old.so"], check=True)
    library, x = lowtide.load("old.so"), np.arange(6, dtype="f").reshape(3, 2)
    for context, calls in (library, 1), (library, 2), (library.context(), 1):
        np.testing.assert_equal(context.step(x, scale=0.5), (x / 2, [calls]))
    with pytest.raises(lowtide.Error, match="too many rows"):
        library.step(np.ones((4, 2), "f"), 1)


def test_a_change_to_the_manifest_needs_a_new_format():
    text = "".join(re.findall(r'^    "(.*)";?$', FORMAT_1.read_text(), re.MULTILINE)).replace("\\", "")
    written = json.loads(Manifest.parse(text.encode(), "old.so").text())
    assert written == json.loads(text) or written["format"] > 1
    with pytest.raises(lowtide.Error, match=r"new\.so is a library of format 99"):
        Manifest.parse(b'{"format": 99}', "new.so")


def test_a_profiler_finds_the_names_of_the_dispatches():
    write()
    assert re.search(r"^[0-9a-f]+ t \S*dispatch", subprocess.check_output(["nm", "model.so"], text=True), re.MULTILINE)
