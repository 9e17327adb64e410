"""Builds real C and C++ projects with gcc, clang and Lowtide, by their own build files, from checkouts in FOLDER.

Each build starts from a fresh copy. Lowtide builds with an empty cache, and then again with what that left. The builds
of one program take turns, and each one's best time counts. Lowtide's output must agree with clang's, and the project's
tests must pass. A project is a folder named as on GitHub, such as `darknet` for pjreddie/darknet.
"""

import math
import os
import re
import resource
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import c_project_inputs as inputs
import click
from rich.console import Console
from rich.table import Table

from lowtide.frontends.c import clang
from lowtide.frontends.c.cc import openmp


@dataclass(frozen=True)
class Project:
    """The commands run in a shell with CC and CXX set. $IN holds the inputs, and $BENCH is this folder's `c`."""

    repository: str
    build: str
    test: str | None
    run: str
    """This is timed. What it prints goes to the file `printed`."""
    results: str = "cat printed"
    """This prints what is compared."""
    tolerance: float = 0
    """Numbers in the results may differ by this much, relative to the larger or to 1. All else must be equal."""
    inputs: Callable[[Path, Path], None] | None = None
    group: str = "tuned"
    """Each group has a mean. Those with nothing to gain show what a project pays."""

    @property
    def name(self):
        return self.repository.partition("/")[2]


MAKE = 'make CC="$CC" CXX="$CXX"'
PROJECTS = [
    Project(
        "pjreddie/darknet",
        f"make obj && {MAKE}",
        None,
        "./darknet classifier predict cfg/imagenet1k.data cfg/darknet19.cfg $IN/weights < $IN/images",
        "grep % printed",
        0.02,
        inputs.darknet,
    ),
    Project("karpathy/llama2.c", MAKE, f"{MAKE} testcc", "./run $IN/model -t 0 -n 200 -i Once", inputs=inputs.llama),
    Project(
        "mborgerding/kissfft",
        f"CFLAGS=-O3 {MAKE} KISSFFT_STATIC=1 all",  # Its makefile names no level for the library.
        f"CFLAGS=-O3 {MAKE} -j1 KISSFFT_STATIC=1 testsingle",
        "tools/fft-float -n 262144 $IN/signal spectrum",
        "od -An -f -N 4096 spectrum; rm spectrum",
        0.001,
        inputs.signal,
    ),
    Project(
        "codeplea/genann",
        f"cp $BENCH/genann_train.c . && {MAKE} test example1 example2 example3 example4"
        f" && {MAKE} genann_train LOADLIBES=genann.o",
        "./test",
        "./genann_train",
        tolerance=0.01,
    ),
    Project(
        "UoB-HPC/CloverLeaf",
        "cmake -B build -DMODEL=serial -DENABLE_MPI=OFF && make -C build",
        "build/serial-cloverleaf --file InputDecks/clover_bm_short.in | grep -w PASSED",
        "build/serial-cloverleaf --file $IN/clover.in",
        "grep step: clover.out",
        1e-6,
        inputs.cloverleaf,
    ),
    Project(
        "ParRes/Kernels",
        'cp common/make.defs.gcc common/make.defs && make -C Cxx11 CXX="$CXX -std=c++20 -pthread"'
        " p2p-vector stencil-vector transpose-vector nstream-vector dgemm-vector",
        "cd Cxx11; for k in stencil transpose nstream dgemm; do ./$k-vector 2 100 | grep validates; done",
        "cd Cxx11; ./p2p-vector 20 3000 3000; ./stencil-vector 30 3000; ./transpose-vector 20 3000;"
        " ./nstream-vector 30 9000000; ./dgemm-vector 2 800",
        "grep -c validates printed",
    ),
    Project(
        "LLNL/LULESH",
        "cmake -B build -DCMAKE_BUILD_TYPE=Release -DWITH_MPI=OFF -DWITH_OPENMP=OFF && make -C build",
        None,
        "build/lulesh2.0 -s 45 -i 40",
        "grep 'Final Origin Energy' printed",
        1e-6,
        group="held out",
    ),
    Project(
        "attractivechaos/kann",
        MAKE,
        None,
        "seq 2000 | awk '{ print $1 * 7919, $1 * 104729, $1 * 112648 }' | examples/rnn-bit -m1 - 2>&1",
        tolerance=0.01,
        group="held out",
    ),
    Project(
        "UoB-HPC/miniBUDE",
        "CXXFLAGS=-Wno-missing-template-arg-list-after-template-kw cmake -B build -DMODEL=serial && make -C build",
        "build/serial-bude --deck data/bm1 -n 1024 -i 1 | grep 'valid: true'",
        "build/serial-bude --deck data/bm1 -n 4096 -i 2",
        "grep -o 'valid: [a-z]*' printed",
        group="held out",
    ),
    Project(
        "madler/zlib",
        "./configure && make",
        "make test",
        "./minigzip < $IN/text",
        "cksum printed",
        0,
        inputs.text,
        "nothing to gain",
    ),
    Project(
        "lua/lua",
        MAKE,
        "cd testes && ../lua -e _U=true all.lua",
        "./lua -e 'local x = 0 for i = 1, 1e8 do x = x + i % 7 end print(x)'",
        group="nothing to gain",
    ),
]
NUMBER = re.compile(r"(-?\d+\.?\d*(?:[eE][-+]?\d+)?)")


def compilers(scratch):
    """Returns each compiler's variables. Lowtide starts as from its installed script, and clang gets its libomp."""
    (script := scratch / "lowtide").write_text(f"#!{sys.executable}\nfrom lowtide.cli.start import main\nmain()\n")
    for name, mode in (("clang", "gcc"), ("clang++", "g++")):
        (scratch / name).write_text(f'#!/bin/sh\nexec {shlex.join(clang.COMMAND)} --driver-mode={mode} "$@"\n')
    for name in ("lowtide", "clang", "clang++"):
        (scratch / name).chmod(0o755)
    (omp := scratch / "omp").mkdir()
    for file in openmp.installation() or ():
        (omp / Path(file).name).symlink_to(file)
    return {
        "gcc": {"CC": "gcc", "CXX": "g++"},
        "clang": {"CC": f"{scratch}/clang", "CXX": f"{scratch}/clang++", "CPATH": str(omp), "LIBRARY_PATH": str(omp)},
        "lowtide": {"CC": f"{script} cc", "CXX": f"{script} c++"},
    }


def shell(command, folder, variables):
    """Returns what a command prints, its wall seconds and its CPU seconds."""
    before, start = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), time.perf_counter()
    streams = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True, "errors": "replace"}
    done = subprocess.run(["sh", "-ec", command], cwd=folder, env=os.environ | variables, check=False, **streams)
    seconds, cpu = time.perf_counter() - start, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    if done.returncode or "warning: not optimised because" in done.stderr:
        raise click.ClickException(f"`{command}` failed in {folder}:\n{done.stdout[-1000:]}{done.stderr[-2000:]}")
    return done.stdout, seconds, cpu


def agree(first, second, tolerance):
    ours, theirs = NUMBER.split(first), NUMBER.split(second)
    close = (
        math.isclose(float(x), float(y), rel_tol=tolerance, abs_tol=tolerance) for x, y in zip(ours[1::2], theirs[1::2])
    )
    return bool(first.strip()) and ours[::2] == theirs[::2] and all(close)


def measure(project, checkout, scratch, environments, rounds):
    """Returns each compiler's wall and CPU seconds to build, and its best seconds to run."""
    (data := scratch / "inputs").mkdir(parents=True)
    if project.inputs:
        project.inputs(checkout, data)
    shared = {
        "IN": str(data),
        "BENCH": str(Path(__file__).resolve().parent / "c"),
        "LOWTIDE_CACHE_DIR": f"{scratch}/cache",
    }

    def do(command, name):
        return shell(command, scratch / name, environments[name] | shared)

    def build(name):
        shutil.rmtree(scratch / name, ignore_errors=True)
        shutil.copytree(checkout, scratch / name, symlinks=True, ignore=shutil.ignore_patterns(".git"))
        return do(project.build, name)[1:]

    built = {name: build(name) for name in environments} | {"again": build("lowtide")}
    times, results = {name: [] for name in environments}, {}
    for name in [*environments] * rounds:
        times[name].append(do(f"exec > printed; {project.run}", name)[1])
        results[name] = do(project.results, name)[0]
    if not agree(results["lowtide"], results["clang"], project.tolerance):
        raise click.ClickException(f"Lowtide's results are\n{results['lowtide']}\nbut clang's are\n{results['clang']}")
    if project.test:
        do(project.test, "lowtide")
    return built, {name: min(each) for name, each in times.items()}


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path))
@click.option("--only", default="", help="Comma-separated parts of the names of projects.")
@click.option("--rounds", default=3)
@click.option("--jobs", default=len(os.sched_getaffinity(0)), help="How many commands make may run at once.")
def main(folder, only, rounds, jobs):
    headings = ("clang build s", "build", "build CPU", "again", "gcc s", "clang s", "lowtide s", "over best", "tests")
    table, ratios, failed = Table("project", *headings), {}, []
    with tempfile.TemporaryDirectory() as scratch:
        environments = {name: each | {"MAKEFLAGS": f"-j{jobs}"} for name, each in compilers(Path(scratch)).items()}
        for project in (each for each in PROJECTS if any(part in each.name for part in only.split(","))):
            try:
                if not (checkout := folder / project.name).is_dir():
                    raise click.ClickException(f"there is no {checkout}; it should be a copy of {project.repository}")
                with tempfile.TemporaryDirectory(dir=scratch) as own:
                    built, seconds = measure(project, checkout, Path(own), environments, rounds)
            except click.ClickException as error:
                print(f"{project.name}: {error.message}", file=sys.stderr)
                failed.append(project.name)
                continue
            gain = min(seconds["gcc"], seconds["clang"]) / seconds["lowtide"]
            ratios.setdefault(project.group, []).append(gain)
            costs = [f"{ours / theirs:.2f}x" for ours, theirs in zip(built["lowtide"], built["clang"])]
            costs.append(f"{built['again'][0] / built['clang'][0]:.2f}x")
            row = [f"{built['clang'][0]:.1f}", *costs, *(f"{each:.2f}" for each in seconds.values()), f"{gain:.2f}x"]
            table.add_row(project.name, *row, "pass" if project.test else "none")
            print(project.name, *row, file=sys.stderr)
    for group, own in ratios.items():
        table.add_row(f"geomean, {group}", *[""] * (len(headings) - 2), f"{statistics.geometric_mean(own):.2f}x")
    Console(width=130).print(table)
    if failed:
        raise click.ClickException(f"these failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
