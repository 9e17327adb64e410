"""Races a language model's exported library against llama.cpp, in prefill and in decoding, with narrow weights.

The errors are of the logits, against eager's in f32. llama-bench gives no results, so it is not checked.
"""

import copy
import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import machine
import torch
from engines import exported, llama_cpp
from models import pretrained
from timing import in_turns
from workers import Workers, elements

import lowtide
from races import QUANTIZED_MARGIN, Row, distance

MODEL = "HuggingFaceTB/SmolLM2-135M"
PROMPT, GENERATED = 128, 128
TEXT = Path(__file__).resolve().parents[2] / "LICENSE"
LEAST_AGREEMENT = 0.8
"""The share of steps at which the library must pick the token that eager picks with the same quantized model."""


@dataclass(frozen=True)
class Format:
    bits: int
    gguf: str
    linear: object
    """torchao's config for every linear layer, also the one that gives the logits."""
    embedding: object


def formats():
    from torchao import quantization as ao

    groups = ao.PerGroup(32)
    return [
        Format(
            8,
            "Q8_0",
            ao.Int8DynamicActivationInt8WeightConfig(set_inductor_config=False),
            ao.IntxWeightOnlyConfig(torch.int8),
        ),
        Format(
            4,
            "Q4_0",
            ao.Int8DynamicActivationIntxWeightConfig(torch.int4, groups),
            ao.IntxWeightOnlyConfig(torch.int4, groups),
        ),
    ]


class Generator(torch.nn.Module):
    """Adds tokens to a static cache from the position `start` on, and scores only the token that follows the last."""

    def __init__(self, model):
        from transformers import TorchExportableModuleWithStaticCache

        super().__init__()
        model.lm_head.register_forward_pre_hook(lambda _, inputs: inputs[0][:, -1:])
        model.generation_config.update(use_cache=True, cache_implementation="static")
        self.cached = TorchExportableModuleWithStaticCache(model, batch_size=1, max_cache_len=PROMPT + GENERATED)

    def forward(self, tokens, start):
        return self.cached(input_ids=tokens[None], cache_position=start[None])[0, 0]


def _quantized(model, weights):
    from torchao.quantization import quantize_

    model = copy.deepcopy(model)
    quantize_(model, weights.linear)
    quantize_(model, weights.embedding, lambda module, _: isinstance(module, torch.nn.Embedding))
    return model


def _bytes_per_token(model, bits):
    """Returns the bytes that a step must read of the linear layers: their packed weights, and torchao's scales."""
    weights = [each.weight for each in model.modules() if isinstance(each, torch.nn.Linear)]
    return sum(each.numel() * bits // 8 + each.scale.nbytes for each in weights)


def _export(model, tokens, path):
    generator, start = Generator(model), torch.tensor(0)
    lowtide.export(
        {"prefill": generator, "decode": generator},
        {"prefill": (tokens[:PROMPT].clone(), start), "decode": (tokens[:1].clone(), start)},
        path,
        dynamic_shapes={"prefill": ({0: torch.export.Dim("tokens", max=PROMPT + GENERATED)}, None)},
    )
    return {"": path}


def _logits(model, tokens):
    """Returns eager's logits from the prompt's last token on."""
    with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):  # Without VNNI, oneDNN's products saturate.
        return model(tokens[None], use_cache=False, logits_to_keep=GENERATED + 1).logits[0]


def _tokens():
    from transformers import AutoTokenizer

    return torch.tensor(AutoTokenizer.from_pretrained(MODEL).encode(TEXT.read_text() * 2)[: PROMPT + GENERATED])


def _checked(row, model, tokens, exact, workers, path):
    """Exports the model, and returns whether its logits after the prompt and after each step are as good as eager's."""
    eager = _logits(model, tokens)
    row.errors["eager"] = distance(elements(eager), exact)
    if not row.enter("Lowtide", partial(_export, model, tokens, path)):
        return False
    contender = partial(exported.all_logits, path, tokens.numpy(), PROMPT)
    right = row.check(workers, {"Lowtide": contender}, exact, lambda _: QUANTIZED_MARGIN * row.errors["eager"])
    if not right:
        return False
    agreement = float((right["Lowtide"].reshape(eager.shape).argmax(1) == eager.numpy().argmax(1)).mean())
    if agreement < LEAST_AGREEMENT:
        row.failures["Lowtide"] = f"picks only {agreement:.0%} of eager's tokens"
        return False
    row.figures["error over eager's"] = row.errors["Lowtide"] / row.errors["eager"]
    row.figures["share of eager's top tokens"] = agreement
    return True


def _race(weights, original, tokens, exact, options, workers, path):
    """Yields the rows of one format. The one check of the library is recorded in the first."""
    model, name = _quantized(original, weights), _name(weights)
    size = _bytes_per_token(model, weights.bits)
    prefill, decoding = (
        Row("generation", f"{name} prefill", tokens=PROMPT),
        Row("generation", f"{name} decoding", tokens=GENERATED),
    )
    has_library = "Lowtide" in options.engines and _checked(prefill, model, tokens, exact, workers, path)
    for row, contender, sizes in [
        (prefill, exported.prefill, {"prompt": PROMPT}),
        (decoding, exported.decode, {"depth": PROMPT, "generated": GENERATED}),
    ]:
        timers = {}
        if has_library and workers.prepare({"Lowtide": partial(contender, path, tokens.numpy(), PROMPT)}):
            timers["Lowtide"] = workers["Lowtide"].turn
        elif "Lowtide" in options.engines:
            row.failures.setdefault("Lowtide", "failed")
        if "llama.cpp" in options.engines:
            timers |= row.enter("llama.cpp", partial(llama_cpp.timers, MODEL, weights.gguf, options, **sizes))
        if row is decoding:
            timers["memory limit"] = lambda: GENERATED * size / machine.bandwidth(size)
        row.seconds = in_turns(timers, options.rounds)
        if {"Lowtide", "memory limit"} <= timers.keys():
            row.figures["share of the memory limit"] = row.seconds["memory limit"] / row.seconds["Lowtide"]
        yield row


def _name(weights):
    return f"smollm2 {weights.bits}-bit"


def generation(options):
    picked = [each for each in formats() if options.picks(_name(each))]
    if not picked or not {"Lowtide", "llama.cpp"} & {*options.engines}:
        return
    model, tokens = pretrained(MODEL, "AutoModelForCausalLM").requires_grad_(False), _tokens()
    exact = elements(_logits(model, tokens))
    for weights in picked:
        with Workers() as workers, tempfile.TemporaryDirectory() as folder:
            yield from _race(weights, model, tokens, exact, options, workers, Path(folder, "model.so"))
