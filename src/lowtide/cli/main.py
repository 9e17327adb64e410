"""The `lowtide` command. Each subcommand imports what it needs when it runs."""

from pathlib import Path
from typing import Any

import click

from lowtide import gpu_model
from lowtide.errors import Error, InternalError, check_replaceable, failing_to

_TITLE_END = b": Lowtide</title>"
"""Every page that `lowtide explain` writes has this."""


class _Commands(click.Group):
    def add_command(self, command: click.Command, name: str | None = None) -> None:
        """Adds a subcommand with `--version`, except for the compilers, which answer that option as clang does."""
        super().add_command(
            click.version_option(package_name="lowtide")(command) if command.add_help_option else command, name
        )

    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except (Error, InternalError) as error:
            raise click.ClickException(str(error)) from None


@click.group(cls=_Commands)
@click.version_option(package_name="lowtide")
def main() -> None:
    """Lowtide compiles Triton kernels, tensor programs and C loops for the CPU."""


@main.command()
def demo() -> None:
    """Run a few Triton kernels, check them against NumPy, and time both."""
    from lowtide.cli.demo import run

    run()


@main.command(context_settings={"ignore_unknown_options": True})
@click.argument("file")
@click.argument("arguments", nargs=-1)
@click.option("--function", help="Which one to call. By default, the only one or `main`.")
@click.option("--grid", metavar="X[,Y[,Z]]", help="The grid, for a Triton kernel.")
@click.option(
    "--save", type=click.Path(file_okay=False, path_type=Path), help="A folder for the outputs, as .npy files."
)
@click.option("--input", "inputs", multiple=True, metavar="VALUE", help="An argument, such as 2x3xf32=1.5 or @x.npy.")
@click.option(
    "--output", "outputs", multiple=True, metavar="WHERE", help="For each result: @FILE, +FILE, - or nothing."
)
def run(
    file: str,
    arguments: tuple[str, ...],
    function: str | None,
    grid: str | None,
    save: Path | None,
    inputs: tuple[str, ...],
    outputs: tuple[str, ...],
) -> None:
    """Call a function of a .mlir, .ttir, .pt2 or .so FILE; print its results and the arrays that it changed.

    An argument is a number, a list such as [1,2,3], zeros:4x8, 2x3xf32=1.5, or a .npy file.
    """
    from lowtide.cli.run import run

    if arguments and inputs:
        raise Error(f"'{arguments[0]}' is not an option; give the arguments either all with --input or all without")
    run(file, function, grid, arguments or inputs, outputs, save)


@main.command(context_settings={"ignore_unknown_options": True})
@click.argument("words", nargs=-1, required=True, metavar="FILE [-I.. -D..]")
@click.option("-o", "output", required=True, type=click.Path(dir_okay=False, path_type=Path), help="Where to write.")
@click.option(
    "--target", multiple=True, metavar="CPU[,CPU]", help="Such as x86-64-v3 or aarch64. By default, this one."
)
@click.option("--header", type=click.Path(dir_okay=False, path_type=Path), help="By default, the output with .h.")
def compile(words: tuple[str, ...], output: Path, header: Path | None, target: tuple[str, ...]) -> None:
    """Compile a .mlir or .pt2 FILE to a .so, .o, .s or .ll with a C header, or a .pt2 or .c FILE to .mlir."""
    from lowtide.cli.compile import run

    run(words, output, header, target)


@main.command(context_settings={"ignore_unknown_options": True})
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.argument("arguments", nargs=-1)
@click.option("-o", "output", type=click.Path(dir_okay=False, path_type=Path), help="By default, FILE's name + .html.")
def explain(file: Path, arguments: tuple[str, ...], output: Path | None) -> None:
    """Show what the compiler does with a .py, .mlir or .c FILE, as a page and in short. A script is run."""
    from lowtide.explain import record, report, subjects

    if output is None:
        check_replaceable(output := Path(f"{file.name}.html"), lambda page: _TITLE_END in page, "name the page with -o")
    output = output.absolute()
    if output.exists() and file.exists() and output.samefile(file):
        raise Error(f"the page would replace {file}")
    with record.recorded() as compilations:
        subjects.compile_file(file.absolute(), arguments, compilations)
    if not compilations:
        raise Error(f"{file} gave the compiler nothing to do")
    click.echo("\n".join(report.summary(compilations)))
    with failing_to(f"write {output}"):
        output.write_text(report.page(file.name, compilations), encoding="utf-8")
    click.echo(f"The page is {output}")


@main.command(context_settings={"allow_interspersed_args": False})
@click.option("--gpu", default=gpu_model.GpuModel.name, metavar="NAME", help=f"One of {', '.join(gpu_model.GPUS)}.")
@click.option("--unchecked", multiple=True, metavar="CHECKS", help=f"Turn off some of {', '.join(gpu_model.CHECKS)}.")
@click.option("--every-config", is_flag=True, help="Run all of an autotuner's configs, and compare their results.")
@click.argument("script", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def check(gpu: str, unchecked: tuple[str, ...], every_config: bool, script: Path, arguments: tuple[str, ...]) -> None:
    """Run a Python SCRIPT that was written for a GPU, and check its kernels against that GPU's rules."""
    from lowtide.cli.check import run

    run(gpu_model.chosen(gpu, unchecked, every_config), script, arguments)


@main.command(context_settings={"ignore_unknown_options": True}, add_help_option=False)
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def cc(arguments: tuple[str, ...]) -> None:
    """A C compiler that speeds up loop nests. It takes the usual arguments."""
    from lowtide.cli.cc import run

    raise SystemExit(run(arguments))


@main.command("c++", context_settings={"ignore_unknown_options": True}, add_help_option=False)
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def cpp(arguments: tuple[str, ...]) -> None:
    """The same for C++."""
    from lowtide.cli.cc import run

    raise SystemExit(run(arguments, is_cpp=True))
