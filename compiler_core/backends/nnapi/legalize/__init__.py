"""Rewrites towards what NNAPI has. They have no knobs: each applies only where it is needed."""

from dataclasses import replace

from compiler_core.backends.nnapi.appenders import refusal
from compiler_core.backends.nnapi.geometry import quantization_of
from compiler_core.backends.nnapi.legalize import (
    constants,
    functions,
    integers,
    products,
    quantized,
    structure,
)
from compiler_core.backends.nnapi.subnet import SIGNED_LEVEL
from compiler_core.backends.tflite.legalize.error_functions import spell_out_erf, spell_out_erfc
from compiler_core.ir import DType, Module, Node
from compiler_core.reporting.passlog import PassLog
from compiler_core.rewrite import Declined, Rewriter, Rule, run_rules

PHASE = "nnapi"


def _rules_in(*modules: object) -> list[Rule]:
    return [item for module in modules for item in vars(module).values() if isinstance(item, Rule)]


_TIDYING = _rules_in(constants, integers)
# These stand in for a node that NNAPI refuses. Those that do arithmetic wait until it is in float.
_FOR_ANY = _rules_in(quantized, structure)
_FOR_FLOAT = [*_rules_in(functions, products), spell_out_erf, spell_out_erfc]
FALLBACKS = [*_FOR_ANY, *_FOR_FLOAT]


def legalize(module: Module, level: int, log: PassLog) -> None:
    if level < SIGNED_LEVEL and (count := quantized.make_unsigned(module.signatures[0].graph)):
        log.summary(PHASE, "make_unsigned", tensors=count)
    fallbacks = [_where_refused(rule, level) for rule in FALLBACKS]
    run_rules(module, [*_TIDYING, *fallbacks], log, phase=PHASE)


def _where_refused(rule: Rule, level: int) -> Rule:
    needs_float = rule in _FOR_FLOAT

    def apply(node: Node, edit: Rewriter) -> Declined | None:
        values = (*node.inputs, *node.outputs)
        is_float = node.outputs[0].dtype is DType.FLOAT32 and not any(map(quantization_of, values))
        if (needs_float and not is_float) or not all(value.type.is_static for value in values):
            return None
        return rule.apply(node, edit) if refusal(node, level) else None

    return replace(rule, apply=apply)
