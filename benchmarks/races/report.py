"""Prints, saves and draws the rows of the races."""

import json
import statistics
from dataclasses import asdict

import charts

from races import ENGINES, Row

COLOURS = {"f32": charts.BLUE, "int8": charts.ORANGE, "generation": charts.GREEN, "training": charts.PURPLE}


def lines(row):
    """Yields a row's ratio, and then each contender's speed and error, the fastest first."""
    verdict = f"{row.ratio:.2f}x {row.peer}" if row.ratio else "no ratio"
    yield ", ".join([f"{row.race} {row.name}: {verdict}", *(f"{name} {x:.2f}" for name, x in row.figures.items())])
    for name in sorted(row.seconds | row.errors | row.failures, key=lambda name: row.seconds.get(name, float("inf"))):
        speed = ""
        if seconds := row.seconds.get(name):
            speed = f"{row.tokens / seconds:.0f} tokens/s" if row.tokens else f"{seconds * 1e3:.2f} ms"
        error = f"error {row.errors[name]:.2e}" if name in row.errors else ""
        yield f"    {name:36}{speed:>15}  {row.failures.get(name, error)}".rstrip()


def summary(rows):
    """Yields a table for each race, with each engine at its fastest setting, and then the means of its ratios."""
    for race in COLOURS:
        if not (own := [row for row in rows if row.race == race]):
            continue
        engines = [engine for engine in ENGINES if any(row.fastest([engine]) for row in own)]
        title = f"{race}, {'tokens/s' if own[0].tokens else 'ms'}"
        yield f"\n{title:32}" + "".join(f"{each:>14}" for each in [*engines, "over fastest"])
        for row in own:
            times = [row.seconds.get(row.fastest([engine])) for engine in engines]
            cells = ["" if not x else f"{row.tokens / x:.0f}" if row.tokens else f"{x * 1e3:.1f}" for x in times]
            yield f"{row.name:32}" + "".join(
                f"{each:>14}" for each in [*cells, f"{row.ratio:.2f}x" if row.ratio else ""]
            )
        figures = [({"speed over the fastest peer": row.ratio} if row.ratio else {}) | row.figures for row in own]
        for title in dict.fromkeys(title for each in figures for title in each):
            values = [each[title] for each in figures if title in each]
            mean, count = statistics.geometric_mean(values), f"{len(values)} of {len(own)} rows"
            yield f"{title}: geomean {mean:.2f}, least {min(values):.2f}, most {max(values):.2f}, on {count}"


def load(path):
    return [Row(**each) for each in json.loads(path.read_text())] if path.exists() else []


def save(row, path):
    """Adds a row to the file, in place of any older one of the same race and name."""
    rows = {(each.race, each.name): asdict(each) for each in [*load(path), row]}
    path.write_text(json.dumps([*rows.values()], indent=1))


def draw(rows, path):
    rows = sorted((row for row in rows if row.ratio), key=lambda row: ([*COLOURS].index(row.race), -row.ratio))
    bars = [(f"{row.race}: {row.name} ({row.peer.partition('/')[0]})", row.ratio, COLOURS[row.race]) for row in rows]
    charts.draw(bars, "Speed over the fastest other engine, which is named in brackets", path, digits=2)
