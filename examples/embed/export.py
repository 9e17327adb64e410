"""Exports a sentence encoder and its tokenizer, as `encoder.so` and `tokenizer.json` in the current folder.

python export.py sentence-transformers/all-MiniLM-L6-v2
"""

import argparse

import torch
from transformers import AutoModel, AutoTokenizer

import lowtide


class Encoder(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, input_ids, attention_mask):
        """Gives the mean over each sentence's own tokens, scaled to a length of 1."""
        states = self.model(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state
        return {"embeddings": torch.nn.functional.normalize((states * attention_mask[..., None]).sum(1))}


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model", help="a name on the Hugging Face Hub, or a folder")
parser.add_argument("--length", type=int, default=256, help="the most tokens in a sentence; the rest are dropped")
parser.add_argument("--target", help="such as x86-64-v3,x86-64-v4")
options = parser.parse_args()

tokenizer = AutoTokenizer.from_pretrained(options.model)
tokenizer.backend_tokenizer.enable_truncation(options.length)
tokenizer.backend_tokenizer.enable_padding(pad_id=tokenizer.pad_token_id, pad_token=tokenizer.pad_token)
tokenizer.backend_tokenizer.save("tokenizer.json")

example = torch.ones(2, 8, dtype=torch.int64)
axes = {0: torch.export.Dim("batch"), 1: torch.export.Dim("length", max=options.length)}
encoder = Encoder(AutoModel.from_pretrained(options.model))
lowtide.export(encoder, (example, example), "encoder.so", dynamic_shapes=(axes, axes), target=options.target)
