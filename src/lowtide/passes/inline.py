"""Inlines every call. Triton has no recursion, and analyses then never meet a function's edge."""

from lowtide.dialects import control
from lowtide.dialects.core import ModuleOp, Operation, body, called_from, erase, position, replace, walk
from lowtide.dialects.spec import prop
from lowtide.errors import Error, located
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.passes import Context

MAX_DEPTH, MAX_OPS = 64, 1_000_000
CALLS = ("tt.call", "func.call", "util.call", "flow.dispatch")


def inline(module: ModuleOp, context: Context) -> None:
    by_name = {prop(function, "sym_name"): function for function in control.functions(module)}

    sizes: dict[Operation, int] = {}

    def measure(function: Operation, callers: tuple[Operation, ...]) -> int:
        """Returns how many ops a function will have after inlining, and records each callee before its callers."""
        if function not in sizes:
            size = len(walk(function))
            for call in walk(function, *CALLS):
                callee = by_name.get(name := prop(call, "callee"))
                if callee is None or callee in callers:
                    raise Error(
                        located(position(call), f"the function {name} {'is recursive' if callee else 'has no body'}")
                    )
                if len(callers) > MAX_DEPTH:
                    raise Error(located(position(call), f"calls are nested more than {MAX_DEPTH} deep"))
                if (size := size + measure(callee, (*callers, callee))) > MAX_OPS:
                    raise Error(located(position(call), f"with its calls inlined, this has more than {MAX_OPS:,} ops"))
            sizes[function] = size
        return sizes[function]

    for function in by_name.values():
        measure(function, (function,))
    for call in (call for function in sizes for call in walk(function, *CALLS)):
        b, callee = Builder.at(call), body(by_name[prop(call, "callee")])
        replace(call, b.inline(callee, call.operands[: len(callee.args)]))
        for op in (inner for outer in b.created for inner in (outer, *walk(outer))):
            op.location = called_from(op.location, call.location)
    for function in by_name.values():
        if prop(function, "sym_visibility") == "private":
            erase(function)
