"""The `lowtide` command. Each subcommand imports what it needs when it runs."""

from pathlib import Path
from typing import Any

import click

from lowtide.errors import Error


class _Commands(click.Group):
    def invoke(self, context: click.Context) -> Any:
        try:
            return super().invoke(context)
        except Error as error:
            raise click.ClickException(str(error)) from None


@click.group(cls=_Commands)
@click.version_option(package_name="lowtide")
def main() -> None:
    """Lowtide compiles Triton kernels for the CPU."""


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
def run(file: str, arguments: tuple[str, ...], function: str | None, grid: str | None, save: Path | None) -> None:
    """Compile a .mlir or .ttir FILE and call a function; print its results and the arrays that it changed.

    An argument is a number, a list such as [1,2,3], zeros:4x8, or a .npy file.
    """
    from lowtide.cli.run import run

    run(file, function, grid, arguments, save)
