"""Decides whether Lowtide's code may stand in for a function's loops, and what it must then keep to.

Options such as `-pg`, `-mretpoline` and `-fcf-protection` ask something of all the code in a program, and clang notes
that in the IR. So a function is optimised only if all that is noted about it is known to ask nothing of a nest,
or is something that the nest is given too.
"""

import re
from typing import NamedTuple

from lowtide.frontends.c.importer.llvm_text import LlvmFunction, Module, split
from lowtide.frontends.c.importer.prepare import target_of
from lowtide.target import Target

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
    r"|debug-info-assignment-tracking|stack-protector-guard.*|cf-protection-(branch|return)|openmp"
)
_HARDENING = ("retpoline", "lvi", "seses", "harden", "soft-float", "reserve")
"""A target feature with one of these prefixes is a rule for all code, and not a set of instructions."""
_INHERITED = re.compile(r'uwtable.*|"(frame-pointer|probe-stack|stack-probe-size)"=.*')
"""A nest gets these attributes of its function, so that its frames can be unwound and its stack is probed."""
_OPTIONS = {
    "instrument-function-entry-inlined": "-pg or -finstrument-functions-after-inlining",
    "instrument-function-entry": "-finstrument-functions",
    "fentry-call": "-mfentry",
    "function-instrument": "-fxray-instrument",
    "xray-instruction-threshold": "-fxray-instrument",
    "patchable-function-entry": "-fpatchable-function-entry",
    "strictfp": "-frounding-math, -ffp-model=strict or -ffp-exception-behavior",
    "split-stack": "-fsplit-stack",
    "safestack": "-fsanitize=safe-stack",
    "noimplicitfloat": "-mno-implicit-float",
    "fn_ret_thunk_extern": "-mfunction-return",
    "speculative_load_hardening": "-mspeculative-load-hardening",
    "retpoline-indirect-branches": "-mretpoline",
    "harden-sls-ijmp": "-mharden-sls",
    "harden-sls-ret": "-mharden-sls",
    "lvi-cfi": "-mlvi-cfi",
    "Code Model": "-mcmodel",
    **dict.fromkeys(("branch-target-enforcement", "sign-return-address"), "-mbranch-protection"),
}
"""These are the options that users know, by what clang notes for them."""


class Debug(NamedTuple):
    name: str
    directory: str


class Conventions(NamedTuple):
    """Holds what a nest's code takes from the function that it came from."""

    target: Target
    attributes: str = ""
    flags: tuple[str, ...] = ()
    """These are the module flags that are set, which mark an object file as fit for `-fcf-protection`."""
    may_start_threads: bool = True
    debug: Debug | None = None

    def applied(self, code: str) -> str:
        """Returns the back end's LLVM IR with the attributes and flags added."""
        flags = (
            f'!llvm.module.flags = !{{!{n}}}\n!{n} = !{{i32 8, !"{x}", i32 1}}' for n, x in enumerate(self.flags, 1)
        )
        return "\n".join([code.replace("\nattributes #0 = {", f"\nattributes #0 = {{ {self.attributes}"), *flags])


def conventions_of(module: Module, function: LlvmFunction, nest: str) -> Conventions:
    attributes = " ".join(filter(_INHERITED.fullmatch, split(module.attributes(function).strip("{}"), " ")))
    flags = tuple(name for name, value in module.flags.items() if name.startswith("cf-protection") and value != "i32 0")
    scope, debug = next(iter(re.findall(r"!dbg (!\d+)", function.head)), None), None
    if module.field(unit := module.field(scope, "unit"), "emissionKind") not in (None, "NoDebug"):
        directory = module.field(module.field(unit, "file"), "directory") or ""
        debug = Debug(nest, directory)
    return Conventions(target_of(module, function), attributes, flags, "openmp" not in module.flags, debug)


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
        return f"its function is compiled with {next((_OPTIONS[x] for x in unknown if x in _OPTIONS), unknown[0])}"
    if ("sse2" if target.is_x86 else "neon") not in target.features:
        return "its function may not use vector registers (see -mgeneral-regs-only and -mno-sse2)"
    return None
