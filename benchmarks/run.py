"""Races Lowtide against PyTorch eager and Inductor, in turns in one process. Results are checked first."""

import os
import statistics
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import click
import libraries
import machine
import torch
from charts import BLUE, ORANGE, draw
from rich.console import Console
from rich.table import Table
from timing import race

from lowtide.runtime import host

TOLERANCE = {torch.float32: 2e-4, torch.bfloat16: 2e-2, torch.float16: 4e-3}
"""The error that is accepted, as a share of an element's size plus the tensor's root mean square."""
CAP = 4
"""A ratio counts as this much at most, since more says only that PyTorch has no fast path."""

# Inductor's cache ignores this setting, and would run code for 16 lanes with vectors of 8.
torch.compiler.config.cache_key_tag = os.environ.get("ATEN_CPU_CAPABILITY", "")


def suites(console):
    found = {name: import_module(f"{name}_kernels").WORKLOADS for name in ("core", "more")}
    found["libraries"], found["held out"] = [], []
    for name in libraries.NAMES:
        try:
            module = import_module(f"libraries.{name}")
        except ModuleNotFoundError as error:
            console.print(f"The kernels of {name} are left out, because {error.name} is not installed.")
            continue
        for suite, listed in (("libraries", module.WORKLOADS), ("held out", module.HELD_OUT)):
            found[suite] += [replace(work, name=f"{name}: {work.name}") for work in listed]
    return found


def _tensors(result):
    return [result] if torch.is_tensor(result) else [*result]


class Arguments:
    """Holds a workload's inputs, and the gradients of its outputs if it has a backward pass."""

    def __init__(self, work, widen=False):
        torch.manual_seed(0)
        self.work, self.inputs, self.gradients = work, work.inputs(), []
        if work.trained:
            outputs = _tensors(work.reference(*self.inputs))
            self.gradients = [torch.randn_like(x) if x.ndim else torch.ones_like(x) for x in outputs]
        if widen:
            self.inputs, self.gradients = (
                [x.double() if x.is_floating_point() else x for x in each] for each in (self.inputs, self.gradients)
            )
        self.originals = [(x.detach(), x.clone()) for x in (*self.inputs, *self.gradients) if work.overwrites]
        for x in self.inputs[: work.trained]:
            x.requires_grad_()

    def reset(self):
        for x, original in self.originals:
            x.copy_(original)

    def call(self, function, keep=_tensors):
        if not self.work.trained:
            return function(*self.inputs)
        outputs = function(*self.inputs)
        return [*keep(outputs), *torch.autograd.grad(outputs, self.inputs[: self.work.trained], self.gradients)]

    def results(self, function):
        """Copies the outputs before the backward pass, which may overwrite them."""
        return _tensors(self.call(function, lambda outputs: [x.detach().clone() for x in _tensors(outputs)]))


def check(work):
    """Compares the kernel with the reference in f64, and returns the bytes of its results."""
    results = Arguments(work).results(work.kernel)
    with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):  # Without VNNI, oneDNN's int8 products saturate.
        wanted = Arguments(work, widen=True).results(work.reference)
    for got, want in zip(results, wanted, strict=True):
        tolerance, want = TOLERANCE.get(got.dtype, 0), want.double()
        scale = want.nan_to_num(posinf=0, neginf=0).square().mean().sqrt().item()
        torch.testing.assert_close(got.double(), want, rtol=tolerance, atol=tolerance * scale)
    return sum(x.nbytes for x in results)


def measure(work):
    torch.compiler.reset()
    arguments = Arguments(work)
    size = check(work) + sum(x.nbytes for x in (*arguments.inputs, *arguments.gradients))
    contenders = {
        "eager": work.reference,
        "inductor": torch.compile(work.reference, dynamic=False),
        "lowtide": work.kernel,
    }
    calls = {name: lambda each=each: arguments.call(each) for name, each in contenders.items()}
    seconds = race(calls, reset=arguments.reset if work.overwrites else None)
    limits = {"memory": size / machine.bandwidth(size)}
    if work.flops:
        limits["FMA"] = work.flops / machine.peak_flops(arguments.inputs[0].dtype)
    return seconds, max(limits.items(), key=lambda item: item[1])


def summary(ratios):
    return f"geomean {statistics.geometric_mean(ratios):.2f}x the faster peer, worst {min(ratios):.2f}x"


@click.command(help=__doc__)
@click.option("--only", default="", help="Comma-separated parts of the names of suites or workloads.")
@click.option("--chart", type=click.Path(dir_okay=False, path_type=Path), help="Draw the results in this image.")
def main(only, chart):
    console, everything, target = Console(width=130), {}, host.target()
    peak, bandwidth = machine.peak_flops(torch.float32), machine.bandwidth(1 << 29)
    console.print(f"{target.cpu}: {peak / 1e9:.0f} f32 GFLOPS, {bandwidth / 1e9:.0f} GB/s")
    for suite, workloads in suites(console).items():
        table = Table(suite, "eager ms", "Inductor ms", "Lowtide ms", "vs faster peer", "share of limit", box=None)
        ratios = {}
        for work in (work for work in workloads if any(part in f"{suite} {work.name}" for part in only.split(","))):
            if work.needs and work.needs not in target.features:
                table.add_row(work.name, f"needs {work.needs}")
                continue
            with console.status(work.name, refresh_per_second=0.1):
                seconds, (bound, least) = measure(work)
            ratio = min(seconds["eager"], seconds["inductor"]) / seconds["lowtide"]
            ratios[work.name] = min(ratio, CAP)
            times = (f"{each * 1e3:.3f}" for each in seconds.values())
            table.add_row(work.name, *times, f"{ratio:.2f}x", f"{least / seconds['lowtide']:.0%} of {bound}")
        if ratios:
            console.print(table, summary(ratios.values()) + "\n")
        everything |= ratios
    if everything:
        console.print(f"All {len(everything)}: {summary(everything.values())}")
    if chart:
        bars = [(name, ratio, ORANGE if ":" in name else BLUE) for name, ratio in everything.items()]
        bars.sort(key=lambda bar: -bar[1])
        draw(bars, f"Speed over the faster of PyTorch eager and Inductor, up to {CAP}x", chart)


if __name__ == "__main__":
    main()
