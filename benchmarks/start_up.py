"""Races MiniLM from the start of a process to its first result, for one sentence, against ONNX Runtime.

    python benchmarks/start_up.py [--runs 15] [--keep FOLDER]

Each contestant is a new process whose files are in the page cache. ONNX Runtime loads the model's published ONNX file
with its default settings. It is called from Python, so its last row leaves out the interpreter and the imports: that is
the one to set against Lowtide from C. This process stays small, since a child's peak memory starts from its parent's.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from array import array
from pathlib import Path

PREPARE = """
import pathlib, shutil, check_exports, from_c, huggingface_hub, numpy as np, torch, transformers
with torch.no_grad():
    assert check_exports.minilm(library := pathlib.Path("model.so").absolute(), None) < check_exports.TOLERANCE
tokens = transformers.AutoTokenizer.from_pretrained(check_exports.MINILM)(check_exports.SENTENCES[:1])
names = check_exports.lowtide.load(library).forward.input_names
from_c.build(library, "forward", [np.array(tokens[name]) for name in names])
pathlib.Path("tokens.txt").write_text(repr(dict(tokens)))
shutil.copyfile(huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), "model.onnx")
"""
IN_PYTHON = """
import sys, time, numpy as np, {module}
inputs = {{name: np.array(ids) for name, ids in {tokens}.items()}}
start = time.perf_counter()
result = {call}[0]
print(time.perf_counter() - start, file=sys.stderr)
sys.stdout.buffer.write(result.tobytes())
"""
CALLS = {
    "lowtide": "lowtide.load('model.so').forward(**inputs)",
    "onnxruntime": "(session := onnxruntime.InferenceSession('model.onnx')).run(None, inputs)",
}


def run(command, folder):
    """Returns the seconds until the result came, the peak memory in MB, the result, and what went to stderr."""
    start = time.perf_counter()
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        first = child.stdout.read(1)
        seconds = time.perf_counter() - start
        result, notes = first + child.stdout.read(), child.stderr.read().decode()
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(notes)
    return seconds, usage.ru_maxrss * 1024 / 1e6, array("f", result), notes


def race(folder, runs):
    if not (folder / "model.onnx").exists():
        path = os.pathsep.join([str(Path(__file__).resolve().parent), *sys.path])
        subprocess.run([sys.executable, "-c", PREPARE], cwd=folder, env=os.environ | {"PYTHONPATH": path}, check=True)
    tokens = (folder / "tokens.txt").read_text()
    python = {x: [sys.executable, "-c", IN_PYTHON.format(module=x, tokens=tokens, call=CALLS[x])] for x in CALLS}
    commands = {
        "Lowtide, from C": [folder / "main"],
        "Lowtide, from Python": python["lowtide"],
        "ONNX Runtime, from Python": python["onnxruntime"],
    }
    rounds = [{name: run(command, folder) for name, command in commands.items()} for _ in range(1 + runs)][1:]
    print(f"{'':34}{'ms':>8}{'peak MB':>9}   (the library has {(folder / 'model.so').stat().st_size / 1e6:.0f} MB)")
    for name in commands:
        seconds, peaks, results, _ = zip(*(each[name] for each in rounds))
        assert max(abs(x - y) for x, y in zip(results[0], rounds[0]["Lowtide, from C"][2], strict=True)) < 1e-3
        print(f"{name:34}{1e3 * statistics.median(seconds):8.1f}{max(peaks):9.0f}")
    inside = statistics.median(float(each["ONNX Runtime, from Python"][3].split()[-1]) for each in rounds)
    print(f"{'ONNX Runtime, loading and running':34}{1e3 * inside:8.1f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=15)
    parser.add_argument("--keep", type=Path, help="a folder in which to keep the files, and to look for them first")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        (place := (options.keep or Path(temporary)).absolute()).mkdir(exist_ok=True)
        race(place, options.runs)
