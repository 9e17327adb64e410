"""The time and peak memory of a model's first call, each in a new process, beside that of tracing alone."""

import os
import resource
import tempfile
from functools import partial

import click
import torch
from check_models import in_new_processes
from models import MODELS, TOKENS, Model, Text
from overheads import first_call

PUBLISHED = {each.name: each for each in MODELS[:4]}
PUBLISHED["e5-small"] = Model("e5-small", partial(Text, "intfloat/e5-small-v2"), (TOKENS,), 1)


@torch.no_grad()
def measure(name, **settings):
    module = (model := PUBLISHED[name]).module()
    x = model.input(module, 1)
    seconds = first_call(lambda: torch.compile(module, **settings)(x))
    return f"{seconds:.2f} s ({resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9:.2f} GB)"


@click.command(help=__doc__)
@click.argument("names", nargs=-1, type=click.Choice(PUBLISHED))
def main(names):
    plain, frozen = ({"backend": "lowtide", "options": {"strict": True, "freezing": each}} for each in (False, True))
    runs = {"aot_eager": {"backend": "aot_eager"}, "cold": plain, "warm cache": plain, "frozen": frozen}
    for name in names or PUBLISHED:
        with tempfile.TemporaryDirectory() as cache:
            os.environ["LOWTIDE_CACHE_DIR"] = cache
            found = (f"{run} {in_new_processes([partial(measure, name, **each)])[0]}" for run, each in runs.items())
            click.echo(f"{name}: {', '.join(found)}")


if __name__ == "__main__":
    main()
