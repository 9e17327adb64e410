"""Readies clang's IR for the importer: scalars in registers, small helpers inlined, and loops as they were written."""

import re
from collections.abc import Iterable

import llvmlite.binding as llvm

from lowtide.backend.machine_code import run_once
from lowtide.frontends.c.importer.instructions import LIBRARY
from lowtide.frontends.c.importer.llvm_text import LlvmFunction, Module, called
from lowtide.frontends.c.importer.loops import Graph
from lowtide.target import Target

MAX_INLINED = 150
"""A function with more instructions than this is not inlined into a loop."""
_REPLACEABLE = re.compile(r"\b(weak|linkonce|extern_weak)\b")


def target_of(module: Module, function: LlvmFunction) -> Target:
    """Returns the CPU that `-march` and the function's attributes ask for."""
    attributes = dict(re.findall(r'"(target-\w+)"="([^"]*)"', module.attributes(function)))
    features = attributes.get("target-features", "").split(",")
    has, lacks = (frozenset(each[1:] for each in features if each.startswith(sign)) for sign in "+-")
    return Target(llvm.get_process_triple(), attributes.get("target-cpu", "generic"), has, lacks)


def prepare(bitcode: bytes, *, propagate: bool = True) -> Module:
    """Returns the prepared IR. With `propagate`, a static function gets the constants that all its callers pass."""
    code = llvm.parse_bitcode(bitcode, llvm.create_context())
    module = _run(code, "sroa", "ipsccp" if propagate else "sccp", "simplify_cfg", "loop_simplify", "instruction_namer")
    if not (helpers := _helpers(module)):
        return module
    for name in helpers:
        code.get_function(name).add_function_attribute("alwaysinline")
    return _run(code, "always_inliner", "sroa", "sccp", "simplify_cfg", "loop_simplify", "instruction_namer")


def _run(code: llvm.ModuleRef, *names: str) -> Module:
    passes = llvm.create_new_module_pass_manager()
    for name in names:
        getattr(passes, f"add_{name}_pass")()
    llvm.initialize_native_target()
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine()
    run_once(passes, code, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return Module(str(code))


def _callees(function: LlvmFunction, labels: Iterable[str]) -> set[str]:
    calls = (each for label in labels for each in function.blocks[label].instructions if each.opcode == "call")
    return {found[1] if (found := called(each.operands)) else "" for each in calls}


def _helpers(module: Module) -> set[str]:
    """Returns the names of the functions that loops call and that could be inlined into a nest."""

    def closure(name: str, callers: tuple[str, ...]) -> set[str] | None:
        if name not in module.functions:
            return set() if name.startswith("llvm.") or name in LIBRARY else None
        function = module.functions[name]
        is_final = re.search(r"\b(internal|dso_local|hidden|available_externally)\b", function.prefix)
        if name in callers or not is_final or _REPLACEABLE.search(function.prefix):
            return None
        if len(function.instructions) > MAX_INLINED or "noinline" in module.attributes(function):
            return None
        if target_of(module, function) != target_of(module, module.functions[callers[0]]):
            return None
        inner = [closure(each, (*callers, name)) for each in _callees(function, function.blocks)]
        return None if None in inner else {name}.union(*filter(None, inner))

    return {
        helper
        for function in module.functions.values()
        if "optnone" not in module.attributes(function)
        for loop in Graph(function).outermost
        for name in _callees(function, loop.blocks)
        for helper in closure(name, (function.name,)) or ()
    }
