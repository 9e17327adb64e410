"""Races `lowtide cc` against gcc, clang, and Polly with threads on a copy of PolyBench/C 4.2.1 in FOLDER.

The builds of a kernel take turns, and each one's best time counts. Lowtide's also runs on one thread. With --check,
nothing is timed: the arrays are printed in hexadecimal and compared with clang's.
"""

import hashlib
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click
from rich.console import Console
from rich.table import Table

from lowtide.frontends.c import clang

LOWTIDE = [sys.executable, "-c", "from lowtide.cli.start import main; main()", "cc"]
POLLY = ["-mllvm", "-polly", "-mllvm", "-polly-parallel", "-mllvm", "-polly-vectorizer=stripmine", "-lgomp"]
EXACT_PRINTING = '#include <stdio.h>\n#include <string.h>\n#define fprintf(f, s, ...) fprintf(f, strstr(s, "%0.2") ? "%a " : s, ##__VA_ARGS__)\n'  # noqa: E501


def build(command, folder, source, options, program):
    """Gives the seconds that it took."""
    utilities, start = folder / "utilities", time.perf_counter()
    words = ["-O3", "-march=native", "-w", *options, "-I", utilities, source, utilities / "polybench.c", "-lm"]
    subprocess.run([*command, *words, "-o", program], check=True)
    return time.perf_counter() - start


def check(folder, sources, size, scratch):
    (header := scratch / "exact.h").write_text(EXACT_PRINTING)
    options, wrong = [size, "-ffp-contract=off", "-DPOLYBENCH_DUMP_ARRAYS", "-include", header], []
    for source in sources:
        digests = set()
        for command in (clang.COMMAND, LOWTIDE):
            build(command, folder, source, options, scratch / "program")
            digests.add(
                hashlib.sha256(subprocess.run(scratch / "program", capture_output=True, check=True).stderr).digest()
            )
        print(f"{source.stem}: {'the same' if len(digests) == 1 else 'DIFFERENT'}", flush=True)
        wrong += [source.stem] * (len(digests) > 1)
    if wrong:
        raise click.ClickException(f"these differ from clang's: {', '.join(wrong)}")


def race(folder, sources, size, scratch, polly, rounds):
    is_short = size in ("-DMINI_DATASET", "-DSMALL_DATASET")  # PolyBench's clock has steps of a microsecond.
    timer, unit, scale = (["-DPOLYBENCH_CYCLE_ACCURATE_TIMER"], "kcycles", 1e-3) if is_short else ([], "ms", 1e3)
    commands = {"gcc": ["gcc"], "clang": clang.COMMAND, "Polly": [polly, *POLLY], "lowtide": LOWTIDE}
    runs = {name: (name, {}) for name in commands} | {"1 thread": ("lowtide", {"LOWTIDE_NUM_THREADS": "1"})}
    contests = {
        "over best": ("lowtide", ("gcc", "clang")),
        "1 thread over best": ("1 thread", ("gcc", "clang")),
        "over clang": ("lowtide", ("clang",)),
        "over Polly": ("lowtide", ("Polly",)),
    }
    if not shutil.which(polly):
        print(f"{polly} is not installed, so Polly is left out", file=sys.stderr)
        del commands["Polly"], runs["Polly"], contests["over Polly"]
    table, ratios = Table("kernel", *(f"{n} {unit}" for n in runs), *contests, "build s"), []

    def timed(program, variables):
        return float(subprocess.check_output(scratch / program, env=os.environ | variables))

    for source in sources:
        built = {
            n: build(each, folder, source, [size, "-DPOLYBENCH_TIME", *timer], scratch / n)
            for n, each in commands.items()
        }
        turns = [{name: timed(*each) for name, each in runs.items()} for _ in range(rounds)]
        seconds = {name: max(min(turn[name] for turn in turns), 1e-6) for name in runs}
        ratios.append([min(seconds[name] for name in names) / seconds[ours] for ours, names in contests.values()])
        times = (f"{scale * each:.1f}" for each in seconds.values())
        table.add_row(source.stem, *times, *(f"{each:.2f}x" for each in ratios[-1]), f"{built['lowtide']:.1f}")
        print(f"{source.stem}: {ratios[-1][0]:.2f}x", file=sys.stderr)
    table.add_row("geomean", *[""] * len(runs), *(f"{statistics.geometric_mean(x):.2f}x" for x in zip(*ratios)))
    Console(width=170).print(table)


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--size", default="LARGE", type=click.Choice(["MINI", "SMALL", "MEDIUM", "LARGE", "EXTRALARGE"]))
@click.option("--only", default="", help="Comma-separated parts of the names of kernels.")
@click.option("--polly", default="clang-22", help="A clang that has Polly.")
@click.option("--rounds", default=3)
@click.option("--check", "only_check", is_flag=True, help="Compare results instead of times.")
def main(folder, size, only, polly, rounds, only_check):
    sources = [folder / each for each in (folder / "utilities" / "benchmark_list").read_text().split()]
    sources = [each for each in sources if any(part in each.stem for part in only.split(","))]
    with tempfile.TemporaryDirectory() as scratch:
        if only_check:
            check(folder, sources, f"-D{size}_DATASET", Path(scratch))
        else:
            race(folder, sources, f"-D{size}_DATASET", Path(scratch), polly, rounds)


if __name__ == "__main__":
    main()
