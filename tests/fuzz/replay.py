"""Prints a digest of the LLVM IR for each of some random programs. A refactor should leave the output as it was."""

import hashlib
import re
from unittest.mock import patch

import click
import fuzz

from lowtide.backend.function import FunctionWriter


def digest(fuzzer, seed):
    written, write = [], FunctionWriter.write

    def record(writer, function):
        written.append(write(writer, function))
        return written[-1]

    with patch.object(FunctionWriter, "write", record):
        fuzz.attempt(fuzzer, seed, fuzzer.parts(seed))
    text = re.sub(r"lowtide_nest_[0-9a-f]+", "nest", "".join(written))  # That name depends on a temporary folder's.
    text = re.sub(r"(lowtide_\w+)\.[0-9a-f]{8}\b", r"\1", text)  # That suffix is a digest of some source files.
    return hashlib.sha256(text.encode()).hexdigest()[:16]


@click.command(help=__doc__)
@click.option("--count", default=50, help="How many programs for each front end.")
def main(count):
    for name in ("triton", "linalg", "c"):
        for seed in range(count):
            click.echo(f"{name} {seed} {digest(fuzz.fuzzer_named(name), seed)}")


if __name__ == "__main__":
    main()
