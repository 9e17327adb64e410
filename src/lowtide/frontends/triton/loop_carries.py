"""Makes Triton's front end carry a loop variable that starts out as another one.

    previous = current
    for _ in range(n):
        previous, current = current, current + 1

Triton runs the body once and carries the names whose values changed. Here `previous` changes only in the second
iteration, so it would keep its first value. The back end has no hook for this. Kernels for a GPU are left alone.
"""

import ast
from functools import cache, wraps
from typing import Any

from triton.compiler.code_generator import CodeGenerator, flatten_values_to_ir
from triton.language.core import base_value

from lowtide.frontends.triton.options import Options


@cache
def install() -> None:
    original = CodeGenerator._find_carries

    @wraps(original)
    def find_carries(self: Any, loop: ast.For | ast.While, live: dict[str, Any], ignore: Any = frozenset()) -> Any:
        names, handles, types = original(self, loop, live, ignore)
        if isinstance(self.builder.options, Options):
            for name in sorted(_assigned(loop) - {*names, *ignore}):
                own = flatten_values_to_ir([live[name]]) if isinstance(live.get(name), base_value) else []
                if any(handle in handles for handle in own):
                    names, handles, types = [*names, name], [*handles, *own], [*types, live[name].type]
        return names, handles, types

    CodeGenerator._find_carries = find_carries


def _assigned(loop: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(loop) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
