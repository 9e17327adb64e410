"""The `lowtide` command. Each subcommand imports what it needs when it runs."""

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
