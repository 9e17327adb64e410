"""Readies clang's IR for the importer: scalars in registers, small helpers inlined, and loops as they were written."""

import re

import llvmlite.binding as llvm

from lowtide.backend.llvm_passes import run_once
from lowtide.frontends.c.importer.exits import has_cleanups
from lowtide.frontends.c.importer.llvm_text import LlvmFunction, Module, called
from lowtide.frontends.c.importer.screen import Screen
from lowtide.target import Target

_LOOP_FORM = ("simplify_cfg", "loop_simplify", "lcssa", "instruction_namer")
"""After these passes, a loop has one entry, and its values are used outside it only by the phis at its exits."""


def target_of(module: Module, function: LlvmFunction) -> Target:
    """Returns the CPU that `-march` and the function's attributes ask for."""
    attributes = dict(re.findall(r'"(target-\w+)"="([^"]*)"', module.attributes(function)))
    features = attributes.get("target-features", "").split(",")
    has, lacks = (frozenset(each[1:] for each in features if each.startswith(sign)) for sign in "+-")
    return Target(llvm.get_process_triple(), attributes.get("target-cpu", "generic"), has, lacks)


def prepare(bitcode: bytes, *, propagate: bool = True) -> Screen:
    """Returns the prepared IR, with the screen for its loops.

    With `propagate`, a static function gets the constants that all its callers pass.
    """
    code = llvm.parse_bitcode(bitcode, llvm.create_context())
    screen = _run(code, "sroa", "ipsccp" if propagate else "sccp", *_LOOP_FORM)
    if helpers := _helpers(screen):
        for name in helpers:
            code.get_function(name).add_function_attribute("alwaysinline")
        screen = _run(code, "always_inliner", "sroa", "sccp", *_LOOP_FORM)
    if functions := [x.function.name for x in screen.graphs() if any(has_cleanups(x, loop) for loop in x.outermost)]:
        passes = llvm.create_new_function_pass_manager()
        passes.add_jump_threading_pass()
        for name in functions:
            passes.run(code.get_function(name), _pass_builder())
        screen = _run(code, "dead_code_elimination", *_LOOP_FORM)
    return screen


def _run(code: llvm.ModuleRef, *names: str) -> Screen:
    passes = llvm.create_new_module_pass_manager()
    for name in names:
        getattr(passes, f"add_{name}_pass")()
    run_once(passes, code, _pass_builder())
    return Screen(Module(str(code)))


def _pass_builder() -> llvm.PassBuilder:
    llvm.initialize_native_target()
    machine = llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine()
    return llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options())


def _helpers(screen: Screen) -> set[str]:
    """Returns the names of the functions whose inlining would leave a loop with no calls but of mathematics.

    Each is inlined wherever it is called. So none is for another CPU than any of its callers, as `target` can make it.
    """
    module, names, foreign = screen.module, set[str](), set[str]()
    targets = {name: target_of(module, function) for name, function in module.functions.items()}
    for name, function in module.functions.items() if len({*targets.values()}) > 1 else ():
        calls = (called(call.operands) for block in function.blocks.values() for call in block.calls)
        foreign.update(each[1] for each in calls if each and targets.get(each[1]) != targets[name])
    for graph in screen.graphs():
        for loop in graph.loops.values():
            if foreign.isdisjoint(helpers := screen.helpers(graph, loop.blocks) or ()):
                names.update(helpers)
    return names
