"""Reads base pointers as arrays, and gives each subscript a range that can be tested before the nest runs."""

from collections.abc import Collection
from math import gcd

from lowtide.dialects.core import Operation, position
from lowtide.frontends.c.model.indices import CHOICES, IndexAnalysis, IntegerForm
from lowtide.frontends.c.model.materialize import Origins
from lowtide.frontends.c.model.model import (
    RESULT,
    ROW,
    Access,
    Apply,
    Argument,
    Array,
    Expr,
    Local,
    Nest,
    Poly,
    Probe,
    RowTable,
    Scope,
    Statement,
    Symbol,
    Unsupported,
    both,
    compare,
    same,
)


class ArrayAnalysis(IndexAnalysis):
    def __init__(self, nest: Nest, origins: Origins, pinned: Collection[Operation | None]) -> None:
        super().__init__(nest, pinned)
        self._origins = origins
        self._arrays: list[Array] = []
        self._tables: dict[RowTable, Array] = {}

    def array(self, pointer: Expr) -> tuple[Array, Poly]:
        """Returns the array behind a memref's base pointer, and the pointer's offset in it."""
        if isinstance(pointer, Local):
            return pointer.array, Poly()
        if not self.is_invariant(pointer):
            return self._row(pointer)
        base = pointer if isinstance(pointer, Argument) else self._hoist(pointer)
        found = next((each for each in self._arrays if each.pointer and same(each.pointer, base)), None)
        if found is None:
            self._arrays.append(found := Array(f"a{len(self._arrays)}", base))
        return found, Poly()

    def _row(self, pointer: Expr) -> tuple[Array, Poly]:
        """Models a pointer that is loaded from a table as a row of one array."""
        if not isinstance(pointer, Access):
            is_choice = isinstance(pointer, Apply) and pointer.name in CHOICES
            how = "that is chosen anew in each iteration" if is_choice else "that does not move by fixed steps"
            raise Unsupported(f"{{}} goes through a pointer {how}")
        offset, place = pointer.offset.poly, pointer.position
        if not pointer.is_certain or pointer.source in self._pinned:
            raise Unsupported("the pointer in {} is read only for some data, and may not be there otherwise", place)
        if not (pointer.array.pointer and offset.is_affine and self.is_known(offset)) or pointer.array.rows:
            raise Unsupported("the pointer in {} is not a row of a table with plain subscripts", place)
        stride = gcd(*(factor for monomial, factor in offset.terms.items() if monomial))
        rows = RowTable(pointer.array, offset.terms.get((), 0) % stride, stride)
        array = self._tables.setdefault(rows, Array(f"r{len(self._tables)}", pointer.array.pointer, rows=rows))
        return array, ((offset - rows.first).divided(stride) or Poly()) * ROW

    def subscript(self, index: Expr, access: Operation, scope: Scope) -> IntegerForm:
        """Returns an index of a memref as a polynomial whose range the run-time tests can bound."""
        form = self.form(index)
        unbounded = (each for each in form.poly.symbols if each in self._unbounded)
        probed = {each: Poly.of(self._probed(each, access, scope)) for each in unbounded}
        if not probed:
            return form
        bounds = tuple((poly.substitute(probed), low, high) for poly, low, high in form.bounds)
        return IntegerForm(form.poly.substitute(probed), form.is_exact, bounds)

    def _probed(self, symbol: Symbol, access: Operation, scope: Scope) -> Symbol:
        """Returns an equal symbol that lies between two parameters, which a probe finds."""
        expr, probes = self._unbounded[symbol], self._nest.probes
        scope = self._origins[expr][1] if expr in self._origins else scope
        if (symbol, scope) not in self._functions:
            low, high = (Symbol(f"{end}{len(probes)}", is_parameter=True) for end in ("low", "high"))
            probes.append(Probe(Statement(scope, (), (expr,), position(access)), low, high))
            between = both(compare("sge", RESULT, low), compare("sle", RESULT, high))
            assert symbol.value is not None
            self._from_data.add(self._function((symbol, scope), symbol.value, between))
        return self._functions[symbol, scope]

    def arms(self, offset: Poly) -> tuple[Expr, Poly, Poly] | None:
        """Returns a test on data that an offset depends on, and the offset for each outcome, or None."""
        forks = {each: self._forks[each] for each in offset.symbols if each in self._forks}
        if len(tests := {test for test, _, _ in forks.values()}) != 1:
            return None
        yes = offset.substitute({each: x for each, (_, x, _) in forks.items()})
        return tests.pop(), yes, offset.substitute({each: y for each, (_, _, y) in forks.items()})
