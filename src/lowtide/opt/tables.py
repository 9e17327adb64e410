"""Finds the passes in the compiler's `pipeline.py` tables, importing a table only when the search reaches it."""

from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

from lowtide import frontends
from lowtide.rewrite.passes import Pass

_SHARED = ("passes", "codegen")


def owners() -> list[str]:
    """Returns the names of the packages that have a table: the shared ones, and then the front ends."""
    return [*_SHARED, *sorted(path.parent.name for path in Path(frontends.__file__).parent.glob("*/pipeline.py"))]


def rows(owner: str) -> dict[str, Pass]:
    """Returns the passes of one owner's table by name."""
    table = import_module(f"lowtide.{owner}.pipeline" if owner in _SHARED else f"lowtide.frontends.{owner}.pipeline")
    found: dict[str, Pass] = {}
    for value in vars(table).values():
        for each in value if isinstance(value, tuple | list) else [value]:
            if isinstance(each, Pass):
                found.setdefault(each.name, each)
    return found


def find(name: str) -> Pass | None:
    """Returns the pass called `NAME` in the first table that has one, or for `OWNER.NAME` the one in that table."""
    wanted, _, name = name.rpartition(".")
    tables = (rows(owner) for owner in owners() if wanted in ("", owner))
    return next((table[name] for table in tables if name in table), None)


def names() -> Iterator[tuple[str, str]]:
    """Yields the name of each distinct pass, after the first owner that lists it."""
    seen: set[tuple[str, object]] = set()
    for owner in owners():
        for name, each in rows(owner).items():
            if (name, each.run) not in seen:
                seen.add((name, each.run))
                yield owner, name
