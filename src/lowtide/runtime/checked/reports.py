"""Words the errors that the monitor finds."""

from dataclasses import dataclass

from lowtide.errors import located
from lowtide.runtime.checked.layout import Watch
from lowtide.runtime.checked.views import View


@dataclass(frozen=True)
class Made:
    """Says which program made an access."""

    watch: Watch
    program: tuple[int, int, int]


def _element(name: str, view: View | None, address: int) -> str:
    if view is None:
        return f"address {address:#x} of '{name}'"
    if (index := view.index(address)) is None:
        return f"the element at offset {view.offset(address)} from '{name}'"
    return f"element [{', '.join(map(str, index))}] of '{name}'"


def race(kernel: str, later: Made, earlier: Made, name: str, view: View | None, address: int) -> str:
    place = f" at {earlier.watch.position}" if earlier.watch.position else ""
    return located(
        later.watch.position,
        f"data race in {kernel} on {_element(name, view, address)}: this {later.watch.name} in program {later.program} "
        f"and the {earlier.watch.name}{place} in program {earlier.program} may happen in either order on a GPU, since "
        "no atomics order them (the check 'races')",
    )


def outside_view(kernel: str, made: Made, name: str, view: View, address: int) -> str:
    return located(
        made.watch.position,
        f"{made.watch.name} outside the view that was passed, in program {made.program} of {kernel}: '{name}' has "
        f"shape {view.shape} and strides {view.strides}, so it has no element at offset {view.offset(address)} "
        "(the check 'views')",
    )


def out_of_epochs(kernel: str, limit: int) -> str:
    return f"{kernel} cannot be checked: its programs begin, release or wait more than {limit:,} times in one launch"
