"""Implements `cvt`, and the instructions that move values of any type."""

from collections.abc import Callable

from lowtide.dialects import types
from lowtide.frontends.triton.to_linalg.libdevice import rounding
from lowtide.frontends.triton.to_linalg.ptx import formats
from lowtide.frontends.triton.to_linalg.ptx.floats import MODES, TYPES, as_float, flushed, rectified, saturated
from lowtide.frontends.triton.to_linalg.ptx.machine import Instruction, Table, pack, resized, unpack
from lowtide.frontends.triton.to_linalg.ptx.syntax import Kind
from lowtide.frontends.triton.to_linalg.saturation import saturating_integer
from lowtide.rewrite.terms import Term

_TO_WHOLE = {"rni": "math.roundeven", "rzi": "math.trunc", "rmi": "math.floor", "rpi": "math.ceil"}
_RANDOM_BITS = {"f16": 13, "bf16": 16}


def _convert(i: Instruction) -> None:
    to, source = i.types(2)
    if to.is_float and source.is_float:
        _float_to_float(i, to, source)
    elif to.lanes > 1 or source.lanes > 1 or any(each.is_float and each.element not in TYPES for each in i.kinds):
        raise i.unsupported()
    elif to.is_float:
        i.set(_integer_to_float(i, to, source))
    elif source.is_float:
        x = _reader(i, source)(i.sources(source.bits)[0]).apply(_TO_WHOLE[i.require(*_TO_WHOLE)])
        i.take("sat")  # It always saturates.
        i.set(saturating_integer(x, types.integer(to.bits), signed=to.is_signed), signed=to.is_signed)
    else:
        i.set(_integer_to_integer(i, to, source), signed=to.is_signed)


def _reader(i: Instruction, source: Kind) -> Callable[[Term], Term]:
    if source.element == "f32" and i.take("ftz"):
        return lambda bits: flushed(bits.bitcast(types.f32), "f32")
    return lambda bits: formats.decode(bits, source.element)


def _integer_to_integer(i: Instruction, to: Kind, source: Kind) -> Term:
    x = resized(i.sources(source.bits)[0], 64, signed=source.is_signed)
    if i.take("sat"):
        highest = (1 << to.bits - to.is_signed) - 1
        if source.is_signed:
            x = x.at_least(-highest - 1 if to.is_signed else 0).at_most(min(highest, 2**63 - 1))
        else:
            x = x.apply("arith.minui", highest)
    return resized(x, to.bits)


def _integer_to_float(i: Instruction, to: Kind, source: Kind) -> Term:
    mode, x = i.require(*MODES), resized(i.sources(source.bits)[0], max(source.bits, 32), signed=source.is_signed)
    name = f"{'' if source.is_signed else 'u'}{'ll' if source.bits == 64 else 'int'}"
    if to.bits < 32 and source.bits == 64:
        raise i.unsupported()
    formula = rounding.find(f"{name}2{'float' if to.bits == 32 else 'double'}_r{MODES[mode]}")
    assert formula is not None
    if to.bits < 32:
        return resized(formats.FORMATS[to.element].encode(formula(x), mode, saturates=False), to.bits)
    return formula(x).bits()


def _float_to_float(i: Instruction, to: Kind, source: Kind) -> None:
    """Where several operands go into one register, the first goes into its highest bits."""
    mode, count = i.take(*MODES, "rna", "rs") or "rn", to.lanes // source.lanes
    is_random = mode == "rs"
    if count not in (1, 2) or (is_random and (to.element not in _RANDOM_BITS or count != 2)):
        raise i.unsupported()
    operands = i.sources(*[source.bits] * count, *([32] if is_random else []))
    read, to_whole, clamp = _reader(i, source), i.take(*_TO_WHOLE), i.take("sat", "relu")
    saturates, flushes = bool(i.take("satfinite")), to.element == "f32" and i.take("ftz")
    if to.element == "ue8m0" and mode not in ("rz", "rp"):
        raise i.unsupported()

    def convert(bits: Term, random: Term | None) -> Term:
        x = read(bits).apply(_TO_WHOLE[to_whole]) if to_whole else read(bits)
        x = saturated(x) if clamp == "sat" else rectified(x) if clamp else x
        if to.element == "ue8m0":
            return formats.encode_exponent(x, upward=mode == "rp", saturates=saturates)
        if to.element == "f64" or (to.element in TYPES and mode == "rn" and not saturates):
            return as_float(x, to.element).bits()
        scale = 1 << _RANDOM_BITS.get(to.element, 0)
        noise = (resized(random, 32) & scale - 1).convert("arith.sitofp", types.f64) / scale if random else None
        code = formats.FORMATS[to.element].encode(x, mode, saturates=saturates, noise=noise)
        return code << 13 if to.element == "tf32" else code

    lanes = [lane for operand in reversed(operands[:count]) for lane in unpack(operand, source.lanes)]
    randoms = unpack(operands[-1], 2) if is_random else [None] * len(lanes)
    result = pack([convert(*each) for each in zip(lanes, randoms)], to.width)
    i.set(flushed(result.bitcast(types.f32), "f32").bits() if flushes else result)


def _select(i: Instruction) -> None:
    yes, no, condition = i.sources(i.kind.bits, i.kind.bits, 1)
    i.set(condition.choose(yes, no))


INSTRUCTIONS: Table = {"cvt": _convert, "mov": lambda i: i.set(*i.sources(i.kind.bits)), "selp": _select}
