"""Orders on directed graphs."""

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

Node = TypeVar("Node", bound=Hashable)


def reverse_postorder(entry: Node, successors: Callable[[Node], Iterable[Node]]) -> list[Node]:
    """Returns the nodes that can be reached, each after those that dominate it."""
    order, seen, stack = [], set(), [(entry, True)]
    while stack:
        node, is_entering = stack.pop()
        if not is_entering:
            order.append(node)
        elif node not in seen:
            seen.add(node)
            stack += [(node, False), *((each, True) for each in successors(node))]
    return order[::-1]
