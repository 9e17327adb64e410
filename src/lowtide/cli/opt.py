"""The `lowtide-opt` command."""

import gc
import re
import sys
import textwrap
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import click

from lowtide import opt
from lowtide.cli.diagnostics import InputChunk
from lowtide.dialects.core import ModuleOp
from lowtide.errors import Error, InternalError, failing_to
from lowtide.opt import registry
from lowtide.rewrite.passes import Pass
from lowtide.text import source

MARKER = "// -----"
_SWITCHES = {
    "split-input-file": f"Treat the pieces between `{MARKER}` lines as separate files.",
    "verify-diagnostics": "Match errors against `expected-error` comments.",
    "allow-unregistered-dialect": "Pass unknown ops through.",
    "mlir-print-op-generic": "Print every op in its generic form.",
    "mlir-print-debuginfo": "Print locations.",
    "mlir-print-local-scope": "Print affine maps in place, not as aliases.",
    "mlir-print-ir-after-all": "Print the IR to standard error after each pass.",
    "mlir-timing": "Print how long each step took to standard error.",
}


class _Command(click.Command):
    """Takes long flags with one dash too, and keeps the passes in the order in which they were given."""

    def parse_args(self, context: click.Context, args: list[str]) -> list[str]:
        spelled = []
        for previous, argument in zip(["", *args], args):
            match = None if previous == "-o" else re.fullmatch(r"--?([a-z][\w.-]+)(?:=(.*))?", argument, re.DOTALL)
            if match and match[1] not in (*_SWITCHES, "pass-pipeline", "help", "version"):
                spelled.append(f"--pass-pipeline={match[1]}{{{match[2] or ''}}}")
            else:
                spelled.append(f"--{argument.lstrip('-')}" if match else argument)
        return super().parse_args(context, spelled)

    def format_epilog(self, context: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Passes"):
            formatter.write_dl(
                [
                    (f"--{name}" + "".join(f"[={key}=BOOL]" for key in entry.options), entry.summary)
                    for name, entry in registry.FLAGS.items()
                ]
            )
        with formatter.section("Passes of the compiler's pipelines, which expect the IR of their stage"):
            for owner, names in registry.row_names().items():
                with formatter.section(owner):
                    lines = textwrap.wrap(" ".join(f"--{name}" for name in names), 100, break_on_hyphens=False)
                    formatter.write(textwrap.indent("\n".join(lines), " " * formatter.current_indent) + "\n")


@dataclass
class _Job:
    passes: Sequence[Pass]
    flags: dict[str, bool]
    contents: dict[str, bytes] = field(default_factory=dict)
    seconds: Counter[str] = field(default_factory=Counter)
    clock: float = field(default_factory=time.perf_counter)

    def lap(self, step: str) -> None:
        start, self.clock = self.clock, time.perf_counter()
        self.seconds[step] += self.clock - start  # type: ignore[assignment]

    def show(self, module: ModuleOp) -> str:
        generic, locations = self.flags["mlir_print_op_generic"], self.flags["mlir_print_debuginfo"]
        return opt.show(module, generic=generic, locations=locations, aliases=not self.flags["mlir_print_local_scope"])

    def observe(self, finished: Pass, module: ModuleOp) -> None:
        self.lap(finished.name)
        if self.flags["mlir_print_ir_after_all"]:
            click.echo(f"// -----// IR Dump After {finished.name} //----- //\n{self.show(module)}\n", err=True)

    def process(self, piece: InputChunk) -> tuple[str, list[str]]:
        """Runs the passes on a piece of the input, and returns its output and its error messages."""
        output, failure = "", None
        try:
            unregistered = self.flags["allow_unregistered_dialect"]
            module = opt.parse(
                piece.text, piece.file, first_line=piece.first_line, unregistered=unregistered, contents=self.contents
            )
            self.lap("Parser")
            output = self.show(opt.run(module, self.passes, self.observe)) + "\n\n"
            self.lap("Output")
        except Error as error:
            failure = error
        except InternalError as bug:
            failure = Error(bug.describe())
        problems = piece.mismatches(failure) if self.flags["verify_diagnostics"] else filter(None, [failure])
        return output, [*map(piece.render, problems)]

    def report_timing(self) -> None:
        total = sum(self.seconds.values()) or 1
        rule = f"==={'-' * 73}==="
        rows = [
            f"  {s:8.4f} ({100 * s / total:5.1f}%)  {step}" for step, s in (*self.seconds.items(), ("Total", total))
        ]
        title = ["... Execution time report ...".center(79), rule, f"  Total Execution Time: {total:.4f} seconds\n"]
        click.echo("\n".join([rule, *title, "  ----Wall Time----  ----Name----", *rows]), err=True)


def _pieces(file: str, text: str, split: bool) -> list[InputChunk]:
    pieces, line = [], 1
    for piece in re.split(f"{MARKER}(?![-/])", text) if split else [text]:
        pieces.append(InputChunk(file, piece, line))
        line += piece.count("\n")
    return pieces


def _with_switches(command: Any) -> Any:
    for name, help in reversed(_SWITCHES.items()):
        command = click.option(f"--{name}", is_flag=True, help=help)(command)
    return command


@click.command(cls=_Command, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.argument("file", default="-")
@click.option("-o", "output", default="-", metavar="FILE", help="Write here, and only if nothing failed.")
@click.option("--pass-pipeline", multiple=True, metavar="PIPELINE", help="Such as 'builtin.module(canonicalize,cse)'.")
@_with_switches
@click.version_option(package_name="lowtide")
def main(file: str, output: str, pass_pipeline: Sequence[str], **flags: bool) -> None:
    """Run passes on the MLIR text in FILE, or on standard input."""
    name = "<stdin>" if file == "-" else file
    gc.set_threshold(1_000_000)  # IR lives to the end, so looking for garbage in it is time that grows with its size.
    try:
        job = _Job([each for pipeline in pass_pipeline for each in registry.parse_pipeline(pipeline)], flags)
        text = (
            source.read_stream(sys.stdin.buffer, name, job.contents) if file == "-" else source.read(file, job.contents)
        )
        outputs, complaints = zip(*map(job.process, _pieces(name, text, flags["split_input_file"])))
        failures = [complaint for each in complaints for complaint in each]
        if output == "-" or not failures:
            _write(output, f"{MARKER}\n".join(outputs))
        if flags["mlir_timing"]:
            job.report_timing()
    except Error as error:
        failures = [InputChunk(name, "").render(error)]
    if failures:
        click.echo("\n".join(failures), err=True)
        sys.exit(1)


def _write(path: str, text: str) -> None:
    is_plain = path != "-" and not path.startswith("/dev/")
    with failing_to(f"write {path}"), click.open_file(path, "wb", atomic=is_plain) as stream:
        stream.write(text.encode())


if __name__ == "__main__":
    main()
