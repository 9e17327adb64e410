"""Races `lowtide cc` against gcc and clang on the kernels in c/kernels.c, in turns in one process."""

import ctypes
import statistics
import subprocess
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import click
import numpy as np
from rich.console import Console
from rich.table import Table
from timing import race

from lowtide.frontends import c
from lowtide.frontends.c import clang

SOURCE = Path(__file__).parent / "c" / "kernels.c"
PEERS = {"gcc": ["gcc"], "clang": clang.COMMAND}


def workloads(shrink=1):
    """The arguments of each kernel, with every long axis divided by `shrink`."""
    random = np.random.default_rng(0)

    def data(*shape, dtype=np.float32):
        return (random.random(shape) * (255 if dtype == np.uint8 else 1)).astype(dtype)

    h, w, n, d = (size // shrink for size in (1080, 1920, 1000, 128))
    pixels, doubles = partial(data, dtype=np.uint8), partial(data, dtype=np.float64)
    return {
        "convolve": (h, w, 7, data(h, w), data(7, 7), data(h, w)),
        "box_blur": (h, w, pixels(h, w), pixels(h, w)),
        "sobel": (h, w, data(h, w), data(h, w)),
        "dilate": (h, w, 3, pixels(h, w), pixels(h, w)),
        "smooth_rows": (h, w, 0.1, data(h, w), data(h, w)),
        "fir": (n * n, 63, data(n * n + 63), data(63), data(n * n)),
        "euclidean_distances": (n, n, d, data(n, d), data(n, d), data(n, n)),
        "manhattan_distances": (n, n, d, doubles(n, d), doubles(n, d), doubles(n, n)),
        "dense_layer": (d, n, n, data(d, n), data(n, n), data(n), data(d, n)),
        "gravity": (4 * n, *(data(4 * n) for _ in range(5))),
        "standardize_columns": (4 * n, d * 2, data(4 * n, d * 2), data(4 * n, d * 2)),
        "transpose": (h, w, data(h, w), data(w, h)),
        "copy_columns": (h, n, w, n + 24, doubles(h, w), doubles(h, n + 24)),
        "to_planes": (h, w, pixels(h, w, 3), data(3, h, w)),
    }


def build(command, path):
    subprocess.run([*command, "-O3", "-march=native", "-shared", "-fPIC", SOURCE, "-lm", "-o", path], check=True)
    return ctypes.CDLL(str(path))


def results(function, arguments):
    copies = [each.copy() if isinstance(each, np.ndarray) else each for each in arguments]
    function(*copies)
    return copies


@click.command(help=__doc__)
@click.option("--only", default="", help="Comma-separated parts of the names of kernels.")
@click.option("--shrink", default=1, help="Divide the sizes by this.")
def main(only, shrink):
    functions, table, ratios = c.load(SOURCE), Table("kernel", "gcc ms", "clang ms", "lowtide ms", "speed-up"), []
    with tempfile.TemporaryDirectory() as folder:
        libraries = {name: build(command, Path(folder, f"{name}.so")) for name, command in PEERS.items()}
    for name, arguments in workloads(shrink).items():
        if not any(part in name for part in only.split(",")):
            continue
        builds = {peer: replace(functions[name], library=each) for peer, each in libraries.items()}
        builds["lowtide"] = functions[name]
        for got, wanted in zip(results(builds["lowtide"], arguments), results(builds["clang"], arguments)):
            np.testing.assert_array_equal(got, wanted)
        seconds = race({key: partial(each, *arguments) for key, each in builds.items()})
        ratios.append(min(seconds[peer] for peer in PEERS) / seconds["lowtide"])
        table.add_row(name, *(f"{1000 * each:.2f}" for each in seconds.values()), f"{ratios[-1]:.1f}x")
    table.add_row("geomean", "", "", "", f"{statistics.geometric_mean(ratios):.1f}x")
    Console().print(table)


if __name__ == "__main__":
    main()
