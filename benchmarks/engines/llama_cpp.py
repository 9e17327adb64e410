"""llama.cpp, through its own converter, quantizer and benchmark. Build it with `GGML_NATIVE`, which is its default."""

import json
import shutil
import statistics
import subprocess
import sys
from functools import partial

from engines import cached

SETTINGS = {"flash attention": ["--flash-attn", "on"], "plain": ["--flash-attn", "off"]}


def timers(name, kind, options, prompt=0, depth=0, generated=0):
    """Returns by setting what times a prompt, or generating tokens after `depth` others, in a new process.

    Every matrix of the model is of the one `kind`. Without `--pure`, the tied embedding of Q4_0 would be wider.
    """
    program, folder = partial(_program, options.llama_cpp), options.folder / "gguf" / name
    bench = program("llama-bench")
    wide = cached(folder / "f32.gguf", lambda path: _convert(program("convert_hf_to_gguf.py"), name, path))
    gguf = cached(folder / f"{kind}.gguf", lambda path: _output(program("llama-quantize"), "--pure", wide, path, kind))
    sizes = ["--n-prompt", prompt, "--n-depth", depth, "--n-gen", generated]
    command = [bench, "--model", gguf, "--threads", options.threads, "--repetitions", 3, "--output", "json", *sizes]
    return {setting: partial(_seconds, *command, *flags) for setting, flags in SETTINGS.items()}


def _program(folders, name):
    if path := shutil.which(name, path=folders):
        return path
    raise FileNotFoundError(f"llama.cpp's {name} is not in {folders or 'PATH'}; name its folder with --llama-cpp")


def _convert(converter, name, path):
    from huggingface_hub import snapshot_download

    source = snapshot_download(name, allow_patterns=["*.json", "model.safetensors", "merges.txt"])
    _output(sys.executable, converter, source, "--outtype", "f32", "--outfile", path)


def _output(*command):
    done = subprocess.run([*map(str, command)], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"{command[0]} failed:\n{done.stderr[-2000:]}")
    return done.stdout


def _seconds(*command):
    (test,) = json.loads(_output(*command))
    return statistics.median(test["samples_ns"]) / 1e9
