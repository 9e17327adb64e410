"""Races whole models: Lowtide against IREE, PyTorch eager and Inductor, in turns in one process."""

import copy
import gc
import statistics
from pathlib import Path

import click
import torch
from models import CACHE, MODELS
from rich.console import Console
from rich.table import Table
from timing import race
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch_mlir import fx

import lowtide

COLUMNS = ("eager", "Inductor", "IREE", "Lowtide", "from .mlir", "Inductor unfrozen", "Lowtide unfrozen")
PAUSE = 0.02
"""Lets one contender's threads stop spinning before the next one starts."""


def exported(model, module, x, folder):
    """The file that IREE and `lowtide.compile` are both given."""
    path = folder / f"{model.name}-{len(x)}.mlir"
    if not path.exists():
        with sdpa_kernel(SDPBackend.MATH):  # torch-mlir's own expansion of attention breaks a later view in GPT-2.
            program = fx.export_and_import(module, x, output_type="linalg-on-tensors")
        with path.with_suffix(".draft").open("w") as file:
            program.operation.print(file=file)
        path.with_suffix(".draft").replace(path)
    return path


def contenders(module, x, source):
    torch.compiler.reset()
    compilers = {
        "Inductor": {"options": {"freezing": True}},
        "Lowtide": {"backend": "lowtide", "options": {"freezing": True}},
        "Inductor unfrozen": {},
        "Lowtide unfrozen": {"backend": "lowtide"},
    }
    functions = {"eager": module} | ({"from .mlir": lowtide.compile(source).main} if source else {})
    for name, settings in compilers.items():
        with torch._inductor.config.patch(freezing=name == "Inductor"):
            functions[name] = torch.compile(_own_code(module), dynamic=False, **settings)
            functions[name](x)
    return {name: lambda function=function: function(x) for name, function in functions.items()}


def _own_code(module):
    """Dynamo keeps its guards by code object. Shared ones would be tried in turn on every call."""
    return eval("lambda x: module(x)", {"module": module})


def fastest_iree(source, x, is_right):
    """None if it refuses the model, or gets it wrong, at every setting."""
    import iree_peer

    best = None
    for path in iree_peer.build(source).values():
        call, tensor = iree_peer.load(path, x)
        if is_right(lambda like, call=call, tensor=tensor: tensor(call(), like)):
            seconds = race({"IREE": call}, rounds=3)["IREE"]
            best = min(best or (seconds, call), (seconds, call), key=lambda pair: pair[0])
    return best and best[1]


@torch.no_grad()
def measure(model, batch, folder):
    module = model.module()
    x = model.input(module, batch)
    exact = copy.deepcopy(module).double()(x.double() if x.is_floating_point() else x)
    eager = module(x)
    allowed = 4 * (eager - exact).norm() + 1e-6 * exact.norm()
    calls = contenders(module, x, source := folder and exported(model, module, x, folder))
    for name, call in calls.items():
        assert (call() - exact).norm() <= allowed, f"{name} is wrong on {model.name}"
    if iree := source and fastest_iree(source, x, lambda result: (result(eager) - exact).norm() <= 100 * allowed):
        calls["IREE"] = iree
    return race(calls, rounds=7, pause=PAUSE)


@click.command(help=__doc__)
@click.option("--only", default="", help="Comma-separated parts of the names of models.")
@click.option(
    "--folder",
    type=click.Path(path_type=Path),
    default=CACHE,
    help="Keeps the exported models and what IREE makes of them: about 20 GB.",
)
@click.option("--iree/--no-iree", default=True, help="Without IREE, it races only the ways through PyTorch.")
def main(only, folder, iree):
    folder.mkdir(parents=True, exist_ok=True)
    console, ratios = Console(width=180), {}
    table = Table("ms", *COLUMNS, "over IREE", "over PyTorch", "unfrozen", box=None)
    for model in (each for each in MODELS if any(part in each.name for part in only.split(","))):
        for batch in (1, model.batch):
            with console.status(f"{model.name}, batch {batch}", refresh_per_second=0.1):
                seconds = measure(model, batch, folder if iree else None)
            gc.collect()
            row = {
                "over IREE": seconds["IREE"] / seconds["from .mlir"] if "IREE" in seconds else None,
                "over the faster of eager and Inductor": min(seconds["eager"], seconds["Inductor"])
                / seconds["Lowtide"],
                "the same, unfrozen": min(seconds["eager"], seconds["Inductor unfrozen"]) / seconds["Lowtide unfrozen"],
            }
            for name, ratio in row.items():
                ratios.setdefault(name, []).extend([ratio] if ratio else [])
            times = (f"{seconds[name] * 1e3:.3g}" if name in seconds else "refused" * iree for name in COLUMNS)
            table.add_row(f"{model.name} x{batch}", *times, *(f"{each:.2f}x" if each else "" for each in row.values()))
    console.print(table)
    for name, each in ratios.items():
        if each:
            console.print(f"{name}: geomean {statistics.geometric_mean(each):.2f}x, worst {min(each):.2f}x")


if __name__ == "__main__":
    main()
