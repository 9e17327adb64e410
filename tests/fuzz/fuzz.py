"""Runs random programs against references, in processes of their own so that a crash or a hang is only a failure.

A fuzzer is a module with `parts(seed)`, a list from which any may be left out; `show(seed, parts)`;
`FAST_PATHS`, the ops or marks by which each can be told in the IR; and `check(seed, parts)`, which may name others.
If it has `TARGETS`, each seed is compiled for one of them. With `PROGRAMS_PER_SEED`, each part is a whole program.
"""

import faulthandler
import importlib
import multiprocessing
import os
import platform
import random
import sys
import tempfile
from collections import Counter
from contextlib import ExitStack, contextmanager
from multiprocessing.connection import wait
from pathlib import Path
from unittest.mock import patch

import click

from lowtide import recording
from lowtide.dialects.core import walk
from lowtide.frontends.c import pipeline as c_pipeline
from lowtide.frontends.tensor import pipeline as tensor_pipeline
from lowtide.frontends.triton import pipeline as triton_pipeline
from lowtide.runtime import host

FUZZERS = {"triton": 20_000, "races": 2_000, "linalg": 5_000, "c": 2_000, "c_forms": 5_000, "text": 20_000}
"""With how many programs each runs by default."""
PATIENCE, BATCH = 120, 50
TABLES = {
    "TRITON": triton_pipeline,
    "TENSORS_TO_FLOW": tensor_pipeline,
    "FLOW_TO_LLVM": tensor_pipeline,
    "NESTS_TO_LLVM": c_pipeline,
}


def fuzzer_named(name):
    with patch.object(
        sys,
        "path",
        [*sys.path, *(str(Path(__file__).parents[1] / each) for each in ("", "frontends/c", "frontends/tensor"))],
    ):
        return importlib.import_module(f"random_{name}")


@contextmanager
def optional_passes(are_on):
    with ExitStack() as patches:
        for name, pipeline in TABLES.items():
            kept = tuple(each for each in getattr(pipeline, name) if are_on or not each.optional)
            patches.enter_context(patch.object(pipeline, name, kept))
        yield


class Marks:
    """Listens to the compiler for the names of ops and attributes."""

    wants_assembly = False

    def __init__(self):
        self.seen = set()

    def begin(self, *described):
        pass

    def before_pass(self, module, context):
        self.seen.add(module.name)

    def after_pass(self, name, seconds, module, context):
        self.seen.update(word for op in walk(module) for word in (op.name, *op.attributes))


def target_for(fuzzer, seed):
    """A value for `LOWTIDE_TARGET` that this CPU can run. One that is set already stays."""
    name = random.Random(seed).choice(getattr(fuzzer, "TARGETS", [""]))
    needs = host.CPUS.get(platform.machine(), {}).get(name)
    return os.environ.get("LOWTIDE_TARGET") or (name if needs and needs <= host.target().features else "")


def attempt(fuzzer, seed, parts):
    """Every fourth seed runs with the optional passes off. Gives the fast paths that were reached."""
    with (
        tempfile.TemporaryDirectory() as folder,
        optional_passes(seed % 4),
        patch.object(recording, "listener", Marks()),
        patch.dict(os.environ, LOWTIDE_TARGET=target_for(fuzzer, seed)),
    ):
        with patch.dict(os.environ, LOWTIDE_CACHE_DIR=folder, TRITON_CACHE_DIR=folder, TRITON_DEFAULT_BACKEND="cpu"):
            reached = fuzzer.check(seed, parts) or []
        return reached + [
            path for path, marks in fuzzer.FAST_PATHS.items() if not recording.listener.seen.isdisjoint(marks)
        ]


def shrink(parts, fails):
    """Leaves out one part after another, for as long as it still fails."""
    for n in reversed(range(len(parts))):
        if fails(fewer := parts[:n] + parts[n + 1 :]):
            return shrink(fewer, fails)
    return parts


def outcome(fuzzer, seed):
    """The fast paths that a seed reached, and a report if it failed."""

    def failure(parts):
        try:
            attempt(fuzzer, seed, parts)
        except Exception as error:
            return error

    try:
        return attempt(fuzzer, seed, parts := fuzzer.parts(seed)), None
    except Exception as first:
        kind = type(first)
    parts = shrink(parts, lambda fewer: type(failure(fewer)) is kind)
    return [], f"{failure(parts)!r:.600}\n{fuzzer.show(seed, parts):.6000}"


def _work(fuzzer, seeds, results):
    faulthandler.enable()
    for seed in seeds:
        faulthandler.dump_traceback_later(PATIENCE, exit=True)
        results.send(outcome(fuzzer, seed))


def outcomes(fuzzer, seeds, jobs):
    """Gives each seed with its outcome."""
    batches, running = [list(seeds[at : at + BATCH]) for at in range(0, len(seeds), BATCH)][::-1], {}
    while batches or running:
        while batches and len(running) < jobs:
            results, theirs = multiprocessing.Pipe(False)
            running[results] = batches.pop()
            multiprocessing.get_context("fork").Process(target=_work, args=(fuzzer, running[results], theirs)).start()
            theirs.close()
        for results in wait(running):
            seed, *rest = running.pop(results)
            try:
                yield seed, *results.recv()
                running.update({results: rest} if rest else {})
            except EOFError:
                yield seed, [], f"it crashed or hung\n{fuzzer.show(seed, fuzzer.parts(seed)):.6000}"
                batches += [rest] * bool(rest)


@click.command(help=__doc__.partition("\n")[0])
@click.argument("names", nargs=-1, type=click.Choice([*FUZZERS]))
@click.option("--first", type=int, help="The first seed. By default, a random one.")
@click.option("--count", type=int, help="How many programs for each fuzzer.")
@click.option("--jobs", default=len(os.sched_getaffinity(0)), help="How many processes.")
@click.option("--stop-after", default=5, help="How many failures end a fuzzer's run.")
def main(names, first, count, jobs, stop_after):
    first, failures = random.randrange(10**9) if first is None else first, 0
    for name in names or FUZZERS:
        fuzzer, tally = fuzzer_named(name), Counter()
        size = getattr(fuzzer, "PROGRAMS_PER_SEED", 1)
        for seed, paths, report in outcomes(fuzzer, range(first, first - (count or FUZZERS[name]) // -size), jobs):
            tally.update([*["programs"] * size, *paths, *["failed"] * bool(report)])
            if report:
                click.echo(f"{name}, seed {seed}: {report}\n")
            if tally["failed"] >= stop_after:
                break
        reached = ", ".join(f"{tally[path]} reached {path}" for path in fuzzer.FAST_PATHS)
        click.echo(f"{name}: {tally['programs']} programs from seed {first}, {tally['failed']} failed; {reached}")
        failures += tally["failed"]
        for child in multiprocessing.active_children():
            child.kill()
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
