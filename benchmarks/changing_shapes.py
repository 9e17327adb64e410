"""Races work whose shapes keep changing: Lowtide against eager and Inductor, both compiled with `dynamic=True`."""

import inspect
import os
import tempfile
import time
from functools import partial

import click
import torch
import transformers
from check_models import PROMPT, in_new_processes
from models import sentences
from timing import race

MINILM, TOKENS, BATCHES = "sentence-transformers/all-MiniLM-L6-v2", 40, 30
COMPILERS = {
    "eager": None,
    "Inductor": {},
    "Lowtide": {"backend": "lowtide", "options": {"strict": True}},
    "Inductor frozen": {"options": {"freezing": True}},
    "Lowtide frozen": {"backend": "lowtide", "options": {"strict": True, "freezing": True}},
}


def compiled(function, name, dynamic=True):
    """Dynamo keeps its guards by code object, so each contender gets a function of its own."""
    own = eval("lambda *given, **named: function(*given, **named)", {"function": function})
    own.__signature__ = inspect.signature(function)
    return function if COMPILERS[name] is None else torch.compile(own, dynamic=dynamic, **COMPILERS[name])


def generation(model_name):
    """Gives what makes a contender's call: greedy decoding with the default cache."""
    model = transformers.AutoModelForCausalLM.from_pretrained(model_name, dtype=torch.float32)
    inputs, forward = transformers.AutoTokenizer.from_pretrained(model_name)(PROMPT, return_tensors="pt"), model.forward

    def generate(own):
        model.forward = own
        return model.generate(**inputs, min_new_tokens=TOKENS, max_new_tokens=TOKENS, do_sample=False)

    return lambda name: partial(generate, compiled(forward, name))


def sentence_stream():
    model, batches = transformers.AutoModel.from_pretrained(MINILM), sentences(MINILM, BATCHES)
    return lambda name: partial(
        lambda own: torch.cat([own(**each)[1] for each in batches]), compiled(model.forward, name)
    )


WORK = {
    "distilgpt2": partial(generation, "distilbert/distilgpt2"),
    "smollm2": partial(generation, "HuggingFaceTB/SmolLM2-135M-Instruct"),
    "sentences": sentence_stream,
}


def first_run(call, name):
    start = time.perf_counter()
    with torch._inductor.config.patch(freezing=name == "Inductor frozen"):
        return call(), time.perf_counter() - start


@torch.no_grad()
def time_to_warm(work, name):
    return first_run(WORK[work]()(name), name)[1]


@torch.no_grad()
def steady(work, names):
    contender = WORK[work]()
    calls = {name: contender(name) for name in names}
    for name, call in calls.items():
        torch.testing.assert_close(first_run(call, name)[0], calls["eager"](), rtol=1e-4, atol=1e-4)
    return race(calls, rounds=5)


@torch.no_grad()
def against_static():
    """Gives, for some shapes, how much longer the dynamic code takes than code that was compiled for that shape."""
    model, ratios = transformers.AutoModel.from_pretrained(MINILM), {}
    dynamic = compiled(model.forward, "Lowtide frozen")
    for shape in [(3, 21), (2, 64), (8, 50), (4, 200)]:
        x, static = torch.randint(1000, 30_000, shape), compiled(model.forward, "Lowtide frozen", dynamic=False)
        seconds = race({"dynamic": partial(dynamic, x), "static": partial(static, x)}, rounds=15)
        ratios[shape] = round(seconds["dynamic"] / seconds["static"], 2)
    return ratios


@click.command(help=__doc__)
@click.argument("works", nargs=-1, type=click.Choice([*WORK, "static"]))
def main(works):
    for work in [each for each in works or WORK if each in WORK]:
        with tempfile.TemporaryDirectory() as caches:
            os.environ.update(LOWTIDE_CACHE_DIR=f"{caches}/lowtide", TORCHINDUCTOR_CACHE_DIR=f"{caches}/inductor")
            warm = {name: in_new_processes([partial(time_to_warm, work, name)])[0] for name in ("Inductor", "Lowtide")}
            (seconds,) = in_new_processes([partial(steady, work, [*COMPILERS])])
        click.echo(f"{work}: " + ", ".join(f"{name} {each * 1e3:.0f} ms" for name, each in seconds.items()))
        for kind in ("", " frozen"):
            ratio = min(seconds["eager"], seconds[f"Inductor{kind}"]) / seconds[f"Lowtide{kind}"]
            click.echo(f"  Lowtide{kind} is {ratio:.2f}x the faster of eager and Inductor{kind}")
        click.echo(f"  the first run takes {warm['Lowtide']:.1f} s, and Inductor's {warm['Inductor']:.1f} s")
    if not works or "static" in works:
        click.echo(f"MiniLM, dynamic over static time: {in_new_processes([against_static])[0]}")


if __name__ == "__main__":
    main()
