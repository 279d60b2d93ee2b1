"""A program as the search for a cut sees it."""

import math
from collections.abc import Collection

from compiler_core.importers.cuts import Dataflow, Step
from compiler_core.importers.pytorch.interface import Interface
from compiler_core.importers.pytorch.program import Body, Call, Program, Ref, examples


def dataflow(
    program: Program, interface: Interface, calls: list[Call], refused: Collection[str]
) -> Dataflow:
    """`calls` are those that the outputs need. `refused` has places or labels."""
    results = {name: output.argument for name, output in interface.outputs.items()}
    renamed = {x.name: name for name, x in results.items() if isinstance(x, Ref)}
    flow = Dataflow([*interface.inputs], [*interface.outputs])
    for name in program.stored:
        meta = interface.body.metas.get(name)
        flow.steps.append(Step([], [name], weights=math.prod(examples(meta.sizes)) if meta else 0))
    for call in calls:
        reads = [name if name in flow.inputs else renamed.get(name, name) for name in call.reads]
        gives = [renamed.get(name, name) for name in call.results if name]
        inner = Body([], [call]).nested_calls()
        is_refused = any(each.place in refused or each.label in refused for each in inner)
        flow.steps.append(Step(reads, gives, is_refused, call.operator != "aten.clone.default"))
    return flow
