"""Times attention against eager at the sizes of published models, and measures its memory over a long sequence."""

import ctypes
import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import click
import torch
from timing import race
from torch.nn import functional


@dataclass(frozen=True)
class Case:
    batch: int
    heads: int
    shared: int
    rows: int
    keys: int
    depth: int
    is_causal: bool = False
    filled: int | None = None
    """If this is given, a mask rules out the keys after that many."""

    def call(self, function, dtype, backward):
        """The operands lie token by token, as a projection leaves them."""
        shapes = (self.rows, self.heads), (self.keys, self.shared), (self.keys, self.shared)
        inputs = [torch.randn(self.batch, *shape, self.depth, dtype=dtype).transpose(1, 2) for shape in shapes]
        mask = None if self.filled is None else (torch.arange(self.keys) < self.filled)[None]
        forward = partial(function, *(x.requires_grad_(backward) for x in inputs), mask, self.is_causal)
        slope = torch.randn_like(inputs[0])
        return (lambda: torch.autograd.grad(forward(), inputs, slope)) if backward else forward


CASES = {
    "minilm": Case(8, 12, 12, 128, 128, 32),
    "bert": Case(8, 12, 12, 128, 128, 64),
    "vit": Case(1, 12, 12, 197, 197, 64),
    "dinov2": Case(1, 6, 6, 257, 257, 64),
    "whisper": Case(1, 6, 6, 1500, 1500, 64),
    "prefill": Case(1, 9, 3, 512, 512, 64, is_causal=True),
    "decoding": Case(1, 9, 3, 1, 4096, 64),
    "static-cache": Case(1, 9, 3, 1, 4096, 64, filled=500),
}
LONG = Case(1, 4, 4, 16_384, 16_384, 64, is_causal=True)


def attend(q, k, v, mask, is_causal):
    return functional.scaled_dot_product_attention(q, k, v, mask, is_causal=is_causal, enable_gqa=True)


def contenders():
    torch.compiler.reset()
    ours = torch.compile(attend, backend="lowtide", dynamic=False, options={"strict": True})
    return {"Lowtide": ours, "eager": attend}


def megabytes(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def peak(call):
    """Returns how far the resident memory rises during a first call, which includes compiling it and its results."""
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = megabytes("VmRSS")
    call()
    return megabytes("VmHWM") - before


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice([*CASES, "memory"]))
@click.option("--dtype", default="float32", type=click.Choice(["float32", "bfloat16"]))
def main(names, dtype):
    dtype = getattr(torch, dtype)
    for name in names or [*CASES, "memory"]:
        for backward in (False, True) if name == "memory" or CASES[name].rows > 1 else (False,):
            title = f"{name}, {'both passes' if backward else 'forward'}"
            if name == "memory":
                CASES["minilm"].call(contenders()["Lowtide"], dtype, backward)()  # This pays for the imports.
                peaks = (f"{who} {peak(LONG.call(each, dtype, backward)):.0f} MB" for who, each in contenders().items())
                click.echo(f"{title:26}{LONG.keys} tokens, beyond the arguments: {', '.join(peaks)}")
            else:
                seconds = race({who: CASES[name].call(each, dtype, backward) for who, each in contenders().items()})
                click.echo(
                    f"{title:26}{seconds['Lowtide'] * 1e3:8.3f} ms {seconds['eager'] / seconds['Lowtide']:6.2f}x eager"
                )


if __name__ == "__main__":
    main()
