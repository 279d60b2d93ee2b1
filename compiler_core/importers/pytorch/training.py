"""Refuses a program that was exported in training mode."""

from collections.abc import Iterable

from compiler_core.errors import CompileError, ErrorCode, listed
from compiler_core.importers.pytorch.program import Body, Call, leaves
from compiler_core.importers.pytorch.schemas import schema_of

_RECURRENT = ("lstm", "gru", "rnn_tanh", "rnn_relu")


def refuse_training_mode(calls: Iterable[Call]) -> None:
    found: list[Call] = []
    for call in calls:
        bodies = (leaf for leaf in leaves(call.arguments) if isinstance(leaf, Body))
        found += filter(_trains, [call, *(each for body in bodies for each in body.nested_calls())])
    if found:
        raise CompileError(
            ErrorCode.UNSUPPORTED_MODEL,
            f"The program was exported in training mode: {listed((c.place for c in found), 3)} "
            "would drop values at random or learn from each batch. Call `model.eval()`, and "
            "export again.",
        )


def _trains(call: Call) -> bool:
    if (schema := schema_of(call.operator)) is None:
        return False
    name, given = schema.name, schema.defaults | call.arguments
    if "dropout" in name:
        return given.get("train") is not False and bool(given.get("p"))
    if name in _RECURRENT:
        return bool(given.get("train") and given.get("dropout"))
    if "batch_norm" in name or name == "instance_norm":
        # Without running statistics, a norm measures each batch in inference too.
        measures = given.get("training") or given.get("use_input_stats") or "with_update" in name
        return bool(measures and given.get("running_mean") is not None)
    is_random_slope = name.startswith("rrelu") and given.get("training")
    return bool(is_random_slope or given.get("dropout_p") or name == "bernoulli")
