"""Writes an explanation in two forms: an HTML page, and a summary for the terminal."""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader

from lowtide import recording
from lowtide.errors import Position, located
from lowtide.explain import sampler
from lowtide.explain.record import Compilation
from lowtide.recording import Listing

MAX_LINES, MAX_COLUMNS = 30_000, 400
"""Each listing and source file on the page is clipped to this many lines and columns."""
SLOWEST, MAX_REMARKS = 3, 20
MIN_SAMPLES, HOTTEST = 20, 8
"""Fewer samples than this say nothing of a kernel's lines. The summary lists that many lines of a kernel."""


def _remarks(compilation: Compilation) -> list[tuple[Position | None, str]]:
    return sorted(((each.position, each.text) for each in compilation.remarks), key=lambda pair: pair[0] or ())


def _run_times(compilation: Compilation) -> Iterator[tuple[Position | None, str]]:
    """Yields a remark for each dispatch that has run, the slowest first."""
    total = sum(compilation.run_times.values())
    for (module, position), seconds in compilation.run_times.most_common():
        scope, share = f"in {module}, " if module else "", seconds / total if total else 0
        yield position, f"{scope}this takes {seconds / compilation.calls * 1e3:.3g} ms a call ({share:.0%})"


def _shares(compilation: Compilation) -> list[tuple[Position | None, float]]:
    """Returns the share of a kernel's run time for each line, the largest first."""
    total = compilation.samples.total()
    return [(place, count / total) for place, count in compilation.samples.most_common() if total >= MIN_SAMPLES]


def _profile(compilation: Compilation) -> Iterator[str]:
    total = compilation.samples.total()
    if total >= MIN_SAMPLES:
        yield f"  ran for {total * sampler.INTERVAL * 1e3:.0f} ms in all, by {total} samples"
    elif compilation.library:
        yield f"  ran for under {MIN_SAMPLES * sampler.INTERVAL * 1e3:.0f} ms in all, too briefly to time its lines"
    for place, share in _shares(compilation)[:HOTTEST]:
        if share >= 0.01:
            where = f"{Path(place.file).name}:{place.line}" if place else "no one line"
            code = (_source(place.file) or [])[place.line - 1 : place.line] if place else []
            yield f"  {share:4.0%}  {where}  {''.join(code).strip()}".rstrip()


def summary(compilations: Sequence[Compilation]) -> Iterator[str]:
    for each in (each for each in compilations if each.seconds or each.remarks):
        slowest = sorted(each.steps, key=lambda step: -step.seconds)[:SLOWEST]
        listed = ", ".join(f"{step.name} {step.seconds * 1e3:.0f} ms" for step in slowest)
        yield (
            f"{each.title}: compiled in {each.seconds:.2f} s; most of it in {listed}"
            if each.seconds
            else f"{each.title}:"
        )
        if each.calls:
            yield f"  calls: {each.calls}, of {sum(each.run_times.values()) / each.calls * 1e3:.3g} ms on average"
        yield from _profile(each)
        remarks = [*islice(_run_times(each), MAX_REMARKS // 2), *_remarks(each)]
        yield from (f"  {located(*remark)}" for remark in remarks[:MAX_REMARKS])
        if len(remarks) > MAX_REMARKS:
            yield f"  and {len(remarks) - MAX_REMARKS} more remarks on the page"


def _clipped(line: str) -> str:
    return line if len(line) <= MAX_COLUMNS else line[:MAX_COLUMNS] + " ..."


def _source(file: str) -> list[str] | None:
    """Returns a source's lines, or None if it is not a regular file, since a location may name anything."""
    if file in recording.texts:
        return [*map(_clipped, recording.texts[file].split("\n")[:MAX_LINES])]
    if not Path(file).is_file():
        return None
    with open(file, encoding="utf-8-sig", errors="replace") as lines:
        return [_clipped(line.rstrip("\n")) for line in islice(lines, MAX_LINES)]


def page(title: str, compilations: Sequence[Compilation]) -> str:
    files: dict[str, int] = {}

    def place(position: Position | None) -> str:
        return f"{files.setdefault(position.file, len(files))}:{position.line}" if position else ""

    def lines(listing: Listing) -> list[list[str]]:
        shown = [[_clipped(text), place(position)] for text, position in listing[:MAX_LINES]]
        if len(listing) > MAX_LINES:
            shown.append([f"... and {len(listing) - MAX_LINES} more lines", ""])
        return shown

    units = [
        {
            "title": each.title,
            "steps": [
                {"name": step.name, "seconds": step.seconds, "lines": step.listing and lines(step.listing)}
                for step in each.steps
            ],
            "shares": {place(position): share for position, share in _shares(each) if position},
            "remarks": [[text, place(position)] for position, text in (*_run_times(each), *_remarks(each))],
        }
        for each in compilations
    ]
    data: dict[str, Any] = {"units": units, "files": [{"name": file, "lines": _source(file)} for file in files]}
    template = Environment(loader=PackageLoader("lowtide.explain", "."), autoescape=True).get_template("page.html")
    return template.render(title=title, data=data)
