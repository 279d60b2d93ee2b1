"""Rules, the rewriter through which they edit, and the worklist that runs them."""

from compiler_core.rewrite.driver import Rewrite, run_rules
from compiler_core.rewrite.rewriter import Rewriter
from compiler_core.rewrite.rule import Declined, Priority, Rule, rule

__all__ = ["Declined", "Priority", "Rewrite", "Rewriter", "Rule", "rule", "run_rules"]
