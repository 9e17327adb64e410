"""Exports a causal language model with a static KV cache, as `model.so` and `model.h` in the current folder.

python export.py HuggingFaceTB/SmolLM2-135M
"""

import argparse

import torch
from transformers import AutoModelForCausalLM, TorchExportableModuleWithStaticCache

import lowtide


class Generator(torch.nn.Module):
    def __init__(self, model, length):
        super().__init__()
        model.generation_config.update(use_cache=True, cache_implementation="static")
        self.cached = TorchExportableModuleWithStaticCache(model, batch_size=1, max_cache_len=length)

    def forward(self, tokens, start):
        """Adds tokens to the cache from the position `start` on, and scores the token that follows them."""
        logits = self.cached(input_ids=tokens[None], cache_position=start + torch.arange(tokens.shape[0]))
        return {"logits": logits[0, -1].float()}


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model", help="a name on the Hugging Face Hub, or a folder")
parser.add_argument("--length", type=int, default=256, help="the most tokens that the cache holds")
parser.add_argument("--dtype", default="float32")
parser.add_argument("--target", help="such as x86-64-v3,x86-64-v4")
options = parser.parse_args()

generator = Generator(AutoModelForCausalLM.from_pretrained(options.model, dtype=options.dtype), options.length)
tokens, start = torch.zeros(4, dtype=torch.int64), torch.tensor(0)
lowtide.export(
    {"prefill": generator, "decode": generator},
    {"prefill": (tokens, start), "decode": (tokens[:1], start)},
    "model.so",
    dynamic_shapes={"prefill": ({0: torch.export.Dim("tokens", max=options.length)}, None)},
    target=options.target,
)
