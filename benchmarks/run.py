"""Races Lowtide against PyTorch eager and Inductor, in turns in one process. Results are checked first."""

import statistics
from pathlib import Path

import click
import core_kernels
import machine
import more_kernels
import torch
from rich.console import Console
from rich.table import Table
from timing import race

SUITES = {"core": core_kernels.WORKLOADS, "more": more_kernels.WORKLOADS}
TOLERANCE = {torch.float32: 2e-4, torch.bfloat16: 2e-2, torch.float16: 4e-3}


def check(work, arguments):
    got = work.kernel(*arguments)
    want = work.reference(*(x.double() if x.is_floating_point() else x for x in arguments)).double()
    tolerance = TOLERANCE.get(got.dtype, 0)
    torch.testing.assert_close(got.double(), want, rtol=tolerance, atol=tolerance * want.square().mean().sqrt().item())
    return got


def measure(work):
    torch.manual_seed(0)
    torch.compiler.reset()
    arguments = work.inputs()
    size = check(work, arguments).nbytes + sum(x.nbytes for x in arguments)
    contenders = {
        "eager": work.reference,
        "inductor": torch.compile(work.reference, dynamic=False),
        "lowtide": work.kernel,
    }
    seconds = race({name: lambda call=call: call(*arguments) for name, call in contenders.items()})
    limits = {"memory": size / machine.bandwidth(size)}
    if work.flops:
        limits["FMA"] = work.flops / machine.peak_flops(arguments[0].dtype)
    return seconds, max(limits.items(), key=lambda item: item[1])


def draw(ratios, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7.5, 1 + 0.2 * len(ratios)), layout="constrained")
    axes, names = figure.subplots(), sorted(ratios, key=ratios.get)
    axes.bar_label(axes.barh(names, [ratios[name] for name in names], color="#2a7ab0"), fmt="%.1fx", padding=2, size=8)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xlabel="Lowtide's speed over the faster of PyTorch eager and Inductor", ymargin=0.01)
    axes.tick_params(labelsize=8)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=110)


@click.command(help=__doc__)
@click.option("--only", default="", help="Comma-separated parts of the names of suites or workloads.")
@click.option("--chart", type=click.Path(dir_okay=False, path_type=Path), help="Draw the results in this image.")
def main(only, chart):
    console, everything = Console(width=120), {}
    console.print(
        f"{machine.peak_flops(torch.float32) / 1e9:.0f} f32 GFLOPS, {machine.bandwidth(1 << 29) / 1e9:.0f} GB/s"
    )
    for suite, workloads in SUITES.items():
        table = Table(suite, "eager ms", "Inductor ms", "Lowtide ms", "vs faster peer", "share of limit", box=None)
        over_eager, over_best = [], {}
        for work in (work for work in workloads if any(part in f"{suite} {work.name}" for part in only.split(","))):
            with console.status(work.name, refresh_per_second=0.1):
                seconds, (bound, least) = measure(work)
            ours = seconds["lowtide"]
            over_eager.append(seconds["eager"] / ours)
            over_best[work.name] = min(seconds["eager"], seconds["inductor"]) / ours
            times = (f"{each * 1e3:.3f}" for each in seconds.values())
            table.add_row(work.name, *times, f"{over_best[work.name]:.2f}x", f"{least / ours:.0%} of {bound}")
        if over_best:
            eager, best = map(statistics.geometric_mean, (over_eager, over_best.values()))
            console.print(
                table,
                f"geomean {eager:.2f}x eager, {best:.2f}x the faster peer, worst {min(over_best.values()):.2f}x\n",
            )
        everything |= over_best
    if chart:
        draw(everything, chart)


if __name__ == "__main__":
    main()
