"""Rules, the rewriter through which they edit, and the worklist that runs them."""

from compiler_core.rewrite.driver import Rewrite, run_rules
from compiler_core.rewrite.rewriter import Declined, Rewriter
from compiler_core.rewrite.rule import Phase, Rule, rule
from compiler_core.rewrite.sharing import protect_shared_weights

__all__ = [
    "Declined",
    "Phase",
    "Rewrite",
    "Rewriter",
    "Rule",
    "protect_shared_weights",
    "rule",
    "run_rules",
]
