"""Decides whether Lowtide's code may stand in for a function's loops.

Options such as `-pg`, `-mretpoline` and `-fcf-protection` ask something of all the code in a program, and clang notes
that in the IR. So a function is optimised only if all that is noted about it is known to ask nothing of a nest.
"""

import re

from lowtide.frontends.c.importer.llvm_text import LlvmFunction, Module, split
from lowtide.frontends.c.importer.prepare import target_of

_ATTRIBUTES = re.compile(
    r"nounwind|uwtable|noinline|inlinehint|alwaysinline|hot|cold|optsize|minsize|noreturn|returns_twice|memory"
    r"|willreturn|mustprogress|norecurse|nosync|nofree|nocallback|nomerge|noduplicate|noprofile|allocsize|nonlazybind"
    r"|null_pointer_is_valid|ssp|sspstrong|sspreq|stack-protector-buffer-size|probe-stack|stack-probe-size|stackrealign"
    r"|alignstack|warn-stack-size|frame-pointer|disable-tail-calls|no-jump-tables|no-builtins?(-.*)?|nobuiltin|noredzone"
    r"|target-cpu|target-features|tune-cpu|min-legal-vector-width|prefer-vector-width|vscale_range|fmv-features"
    r"|no-trapping-math|[-\w]+-fp-math(-f32)?|less-precise-fpmad|reciprocal-estimates|zero-call-used-regs|modular-format"
)
_MODULE_FLAGS = re.compile(
    r"wchar_size|min_enum_size|PI[CE] Level|uwtable|frame-pointer|probe-stack|stack-probe-size|RtLibUseGOT"
    r"|SemanticInterposition|direct-access-external-data|Dwarf Version|DWARF64|Debug Info Version"
    r"|debug-info-assignment-tracking|stack-protector-guard.*"
)
_HARDENING = ("retpoline", "lvi", "seses", "harden", "soft-float", "reserve")
"""A target feature with one of these prefixes is a rule for all code, and not a set of instructions."""


def obstacle(module: Module, function: LlvmFunction) -> str | None:
    """Returns the reason why the function is left to clang, or None if there is none."""
    words = split(module.attributes(function).strip("{}"), " ")
    attributes = [re.split(r"[=(]", each)[0].strip('"') for each in words]
    target = target_of(module, function)
    unknown = [
        *(each for each in attributes if not _ATTRIBUTES.fullmatch(each)),
        *(name for name, value in module.flags.items() if value != "i32 0" and not _MODULE_FLAGS.fullmatch(name)),
        *(each for each in sorted(target.features) if each.startswith(_HARDENING)),
    ]
    if unknown:
        return f"its function is compiled with {unknown[0]}"
    if ("sse2" if target.is_x86 else "neon") not in target.features:
        return "its function may not use vector registers"
    return None
