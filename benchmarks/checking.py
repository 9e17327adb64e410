"""Measures what the checks that are compiled into a kernel cost: time over an unchecked launch, and shadow memory."""

import statistics
from unittest.mock import patch

import click
import core_kernels
import more_kernels
from rich.console import Console
from rich.table import Table
from run import Arguments
from timing import race

from lowtide.gpu_model import GpuModel, standing_in_for
from lowtide.runtime.checked import launch
from lowtide.runtime.checked.layout import COMPILED_IN
from lowtide.runtime.checked.shadows import written_regions

MODEL = GpuModel(checks=COMPILED_IN)
MAX_SLOWDOWN, MAX_SHADOW = 10, 8


def shadow_ratio(call):
    """Returns the most shadow memory that a launch reserves, over the bytes of the storages that it writes."""
    ratios = [0]

    def measured(*arguments):
        if regions := written_regions(*arguments):
            ratios.append(
                sum(2 * each.shadow_size for each in regions) / sum(each.end - each.start for each in regions)
            )
        return regions

    with patch.object(launch, "written_regions", measured):
        call()
    return max(ratios)


def measure(work, rounds):
    arguments = Arguments(work)

    def unchecked():
        arguments.call(work.kernel)

    def checked():
        with standing_in_for(MODEL):
            unchecked()

    reset = arguments.reset if work.overwrites else None
    return race({"unchecked": unchecked, "checked": checked}, rounds, reset=reset), shadow_ratio(checked)


@click.command(help=__doc__)
@click.option("--only", default="", help="Comma-separated parts of the names of workloads.")
@click.option("--rounds", default=9, help="How many turns each launch gets.")
def main(only, rounds):
    console, slowdowns, shadows = Console(width=120), [], []
    table = Table("kernel", "unchecked ms", "checked ms", "slowdown", "shadow", box=None)
    for work in (*core_kernels.WORKLOADS, *more_kernels.WORKLOADS):
        if any(part in work.name for part in only.split(",")):
            with console.status(work.name, refresh_per_second=0.1):
                seconds, shadow = measure(work, rounds)
            slowdowns.append(seconds["checked"] / seconds["unchecked"])
            shadows.append(shadow)
            times = (f"{each * 1e3:.3f}" for each in seconds.values())
            table.add_row(work.name, *times, f"{slowdowns[-1]:.1f}x", f"{shadow:.0f}x")
    if not slowdowns:
        raise click.UsageError(f"no workload has '{only}' in its name")
    mean = statistics.geometric_mean(slowdowns)
    console.print(table, f"geomean {mean:.1f}x, worst {max(slowdowns):.1f}x; shadow at most {max(shadows):.0f}x")
    if mean > MAX_SLOWDOWN or max(shadows) > MAX_SHADOW:
        raise click.ClickException(f"the limits are {MAX_SLOWDOWN}x in time and {MAX_SHADOW}x in shadow memory")


if __name__ == "__main__":
    main()
