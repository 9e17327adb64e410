"""Exports published models unedited, calls each library from C, and compares its results with eager's.

python benchmarks/check_exports.py [minilm resnet vit whisper smollm large] [--target CPU,CPU] [--keep FOLDER]
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import from_c
import numpy as np
import torch
import transformers
from torch.export import Dim

import lowtide

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"
MINILM, SMOLLM = "sentence-transformers/all-MiniLM-L6-v2", "HuggingFaceTB/SmolLM2-135M"
SENTENCES = ["The tide goes out twice a day.", "Compilers translate programs, and most of them do it in stages.", "Hi"]
TOLERANCE = 1e-4
"""The most that an element may be off, as a share of the result's largest."""


def error_of(found, expected):
    expected = expected.numpy().ravel()
    return np.abs(found - expected).max() / np.abs(expected).max() if found.shape == expected.shape else np.inf


def first(results):
    return results if isinstance(results, torch.Tensor) else results[0]


def compare(model, cases, library, target, dynamic_shapes=None):
    """Exports the model on the first of the cases, and returns the worst error over all of them."""
    lowtide.export(model, cases[0], library, dynamic_shapes=dynamic_shapes, target=target)
    names = lowtide.load(library).forward.input_names
    results = (from_c.call(library, "forward", [case[name].numpy() for name in names]) for case in cases)
    return max(error_of(found, first(model(**case))) for found, case in zip(results, cases))


def minilm(library, target):
    tokenizer = transformers.AutoTokenizer.from_pretrained(MINILM)
    batches = [SENTENCES, SENTENCES[:1], [" ".join(SENTENCES * 12), *SENTENCES * 2]]
    cases = [dict(tokenizer(batch, padding=True, return_tensors="pt")) for batch in batches]
    axes = dict.fromkeys(cases[0], {0: Dim("batch"), 1: Dim("length", max=512)})  # noqa: RUF024
    return compare(transformers.AutoModel.from_pretrained(MINILM), cases, library, target, axes)


def classifier(name, library, target):
    model = transformers.AutoModelForImageClassification.from_pretrained(name)
    return compare(model, [{"pixel_values": torch.randn(1, 3, 224, 224)} for _ in range(2)], library, target)


def resnet(library, target):
    return classifier("microsoft/resnet-50", library, target)


def vit(library, target):
    return classifier("google/vit-base-patch16-224", library, target)


def whisper(library, target):
    model = transformers.WhisperForConditionalGeneration.from_pretrained("openai/whisper-tiny")
    sound = np.sin(np.arange(80_000) ** 1.3 / 200).astype(np.float32)
    features = transformers.WhisperFeatureExtractor()(sound, sampling_rate=16_000, return_tensors="pt").input_features
    tokens = torch.tensor([[50258, 50259, 50359, 50363, 440, 24662, 1709]])
    cases = [{"input_features": features, "decoder_input_ids": tokens[:, :n], "use_cache": False} for n in (4, 1, 7)]
    axes = {"input_features": None, "decoder_input_ids": {1: Dim("tokens", max=448)}, "use_cache": None}
    return compare(model, cases, library, target, axes)


def smollm(library, target):
    """Builds the example that generates text, which must give eager's 40 greedy tokens."""
    folder, options = library.parent, [f"--target={target}"] if target else []
    subprocess.run([sys.executable, EXAMPLES / "generate/export.py", SMOLLM, *options], cwd=folder, check=True)
    subprocess.run(["cc", "-I.", EXAMPLES / "generate/generate.c", library, "-o", "generate"], cwd=folder, check=True)
    model = transformers.AutoModelForCausalLM.from_pretrained(SMOLLM, dtype=torch.float32)
    prompt = transformers.AutoTokenizer.from_pretrained(SMOLLM)("The tide goes out because", return_tensors="pt")
    ids = prompt.input_ids[0]
    expected = model.generate(**prompt, max_new_tokens=40, do_sample=False, eos_token_id=None)[0, len(ids) :].tolist()
    found = [*map(int, subprocess.check_output([folder / "generate", "40", *map(str, ids.tolist())]).split())]
    if found != expected:
        print(f"The tokens are {found}, but eager's are {expected}")
        return np.inf
    logits = from_c.call(library, "prefill", [ids.numpy(), np.array(0)], has_context=True)
    return error_of(logits, model(**prompt).logits[0, -1])


def large(library, target):
    """This one has random weights: 2.5 GB in one tensor, and a layer that lies beyond it."""
    model = torch.nn.Sequential(torch.nn.Embedding(600_000, 1024), torch.nn.Linear(1024, 1024))
    return compare(model, [{"input": torch.tensor([0, 300_000, 599_999])}], library, target)


MODELS = {each.__name__: each for each in (minilm, resnet, vit, whisper, smollm, large)}


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=[*MODELS])
    parser.add_argument("--target")
    parser.add_argument("--keep", type=Path, help="a folder in which to leave the libraries")
    options, errors = parser.parse_args(), []
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as temporary:
        for name in options.models:
            (folder := (options.keep or Path(temporary)).absolute() / name).mkdir(parents=True, exist_ok=True)
            start = time.perf_counter()
            errors.append(error := MODELS[name](library := folder / "model.so", options.target))
            size, seconds = library.stat().st_size / 1e6, time.perf_counter() - start
            print(
                f"{name:8} error {error:.1e}  library {size:5.0f} MB  exported and checked in {seconds:.0f} s",
                flush=True,
            )
    return 0 if all(error <= TOLERANCE for error in errors) else 1


if __name__ == "__main__":
    sys.exit(main())
