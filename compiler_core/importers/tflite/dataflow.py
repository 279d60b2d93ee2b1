"""A file's main graph as the search for a cut sees it."""

import math
from collections.abc import Collection
from typing import Any

from compiler_core.backends.tflite.schema import listed, text
from compiler_core.importers.cuts import Dataflow, Step


def dataflow(model: Any, refused: Collection[str]) -> Dataflow:
    """`refused` names operators, by their first result."""
    main = model.subgraphs[0]
    signature = next(each for each in model.signatureDefs if each.subgraphIndex == 0)
    keys = {x.tensorIndex: text(x.name) for x in (*signature.outputs, *signature.inputs)}

    def names(indices: Any) -> list[str]:
        return [keys.get(at) or text(main.tensors[at].name) for at in listed(indices) if at >= 0]

    computed = {at for operator in main.operators for at in listed(operator.outputs)}
    flow = Dataflow(names(main.inputs), names(main.outputs))
    for at in sorted(set(range(len(main.tensors))) - computed - set(listed(main.inputs))):
        flow.steps.append(Step([], names([at]), weights=math.prod(listed(main.tensors[at].shape))))
    for operator in main.operators:
        is_refused = any(text(main.tensors[at].name) in refused for at in listed(operator.outputs))
        flow.steps.append(Step(names(operator.inputs), names(operator.outputs), is_refused))
    return flow
