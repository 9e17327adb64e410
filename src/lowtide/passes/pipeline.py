"""The clean-ups as rows for the pipelines of the front ends."""

from lowtide.passes.affine_to_scf import lower_affine
from lowtide.passes.canonicalize import canonicalize
from lowtide.passes.cf_to_scf import cf_to_scf
from lowtide.passes.expand_arith import expand_arith
from lowtide.passes.inline import inline
from lowtide.passes.simplify_scf import simplify_scf
from lowtide.rewrite.passes import Pass

CANONICALIZE = Pass("canonicalize", canonicalize, optional=True)
LIFT_BRANCHES = Pass("lift-cf-to-scf", cf_to_scf, removes=("cf.br", "cf.cond_br"))
INLINE = Pass("inline", inline, removes=("tt.call", "func.call"))
SIMPLIFY_SCF = Pass("simplify-scf", simplify_scf, removes=("scf.forall", "scf.parallel", "scf.index_switch"))
LOWER_AFFINE = Pass("lower-affine", lower_affine, removes=("affine",))
EXPAND_ARITH = Pass("expand-arith", expand_arith)
