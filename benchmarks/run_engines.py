"""Races Lowtide against ONNX Runtime, OpenVINO, eager, Inductor and llama.cpp on published models.

Each engine has a process of its own, and all take turns on the same threads at the same precision. Results are checked
first. A peer with several likely settings runs at each, and its fastest counts. By default, all four races are run.
"""

import sys
from pathlib import Path

import click
import torch
from models import CACHE
from races import ENGINES, Options, generation, inference, report, training

RACES = {each.__name__: each for each in (inference.f32, inference.int8, generation.generation, training.training)}
FILE, FOLDER = click.Path(dir_okay=False, path_type=Path), click.Path(file_okay=False, path_type=Path)


def _engines(context, parameter, text):
    parts = text.lower().split(",")
    for part in parts:
        if not any(part in engine.lower() for engine in ENGINES):
            raise click.BadParameter(f"{part!r} is no part of {', '.join(ENGINES)}")
    return [engine for engine in ENGINES if any(part in engine.lower() for part in parts)]


@click.command(help=__doc__)
@click.argument("races", nargs=-1, type=click.Choice(RACES))
@click.option("--only", default="", help="Comma-separated parts of the names of rows, such as 'resnet18 x1,e5'.")
@click.option("--engines", default="", callback=_engines, help="Comma-separated parts of the names of engines.")
@click.option("--rounds", type=click.IntRange(1), default=7, help="How many turns each contender has.")
@click.option("--folder", type=FOLDER, default=CACHE, help="Keeps the peers' converted models and Inductor's builds.")
@click.option("--llama-cpp", metavar="FOLDERS", help="Replaces PATH for llama.cpp's programs and its converter.")
@click.option("--json", "saved", type=FILE, help="Add the rows to this file. The summary and chart cover all of it.")
@click.option("--chart", type=FILE, help="Draw the results in this image.")
@click.option("--run/--no-run", default=True, help="With --no-run, only report on the rows that --json holds.")
def main(races, only, engines, rounds, folder, llama_cpp, saved, chart, run):
    options, rows = Options(only.split(","), engines, rounds, torch.get_num_threads(), folder, llama_cpp), []
    for race in (races or RACES) if run else ():
        for row in RACES[race](options):
            click.echo("\n".join(report.lines(row)))
            rows.append(row)
            if saved:
                report.save(row, saved)
    rows = report.load(saved) if saved else rows
    click.echo("\n".join(report.summary(rows)))
    if chart:
        if not any(row.ratio for row in rows):
            raise click.ClickException("There is nothing to draw, since no row has both Lowtide and a peer.")
        report.draw(rows, chart)
    if failures := [f"{row.race} {row.name}: {name} {why}" for row in rows for name, why in row.lost().items()]:
        sys.exit("\n".join(failures))


if __name__ == "__main__":
    main()
