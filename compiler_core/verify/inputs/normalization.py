"""The range that a model expects of its inputs, read off the normalization that it starts with.

A graph that begins with x · s + t is taken to want results of mean 0 and deviation 1, so x has the
centre -t / s and the spread 1 / |s|.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from compiler_core import ops
from compiler_core.ir import Array, Graph, Node, Value
from compiler_core.ir.evaluation import evaluate

_AFFINE = (ops.Add, ops.Sub, ops.Mul, ops.Div)
# Each channel keeps its range.
_KEEPS_RANGE = (ops.Identity, ops.Cast, ops.Resize, ops.Pad, ops.MirrorPad, ops.Pool2D)
_MOVES_ELEMENTS = (
    *(ops.Reshaping, ops.Transpose, ops.Reverse, ops.Concat, ops.Pack, ops.Unpack),
    *(ops.Slice, ops.StridedSlice, ops.Gather, ops.Split, ops.SplitV),
)
_MAX_ELEMENTS = 2**22


@dataclass(frozen=True)
class Normalization:
    """Both arrays broadcast to the tensor, whatever its open sizes are."""

    centre: Array
    spread: Array

    def denormalize(self, standard: Array) -> Array:
        """The input that the model turns into `standard`, give or take the sign."""
        return np.asarray(self.centre + self.spread * standard, standard.dtype)


_STANDARD = Normalization(np.zeros(()), np.ones(()))


def input_normalizations(graph: Graph) -> dict[Value, Normalization]:
    """For each float input that is shifted and scaled by constants before it is computed with.

    Give it the imported graph: the passes fold these steps into the first layer.
    """
    steps, constants = _leading_steps(graph)
    # NaN marks the elements of which nothing is known.
    expected: dict[Value, Normalization] = {}
    for node in reversed(steps):
        for value, found in _before(node, expected, constants):
            expected[value] = _merged(expected.get(value, found), found)
    return {
        value: _merged(expected[value], _STANDARD)
        for value in graph.inputs
        if value in expected and _is_only_read_by(value, steps)
    }


def _leading_steps(graph: Graph) -> tuple[list[Node], dict[Value, Array]]:
    """The nodes that only move, shift or scale the inputs, and their constant operands."""
    reached = {value for value in graph.inputs if value.dtype.is_float and value.type.ranked}
    steps: list[Node] = []
    constants: dict[Value, Array] = {}
    for node in graph.ordered():
        if not any(value in reached for value in node.inputs):
            continue
        if not isinstance(node.op, _AFFINE + _KEEPS_RANGE + _MOVES_ELEMENTS):
            continue
        if not all(value.dtype.is_float and value.type.ranked for value in node.outputs):
            continue
        operands = {v: data for v in node.inputs if (data := _constant(v)) is not None}
        if isinstance(node.op, _AFFINE) and not operands:
            continue
        steps.append(node)
        constants |= operands
        reached.update(node.outputs)
    return steps, constants


def _constant(value: Value, reach: int = 8) -> Array | None:
    """Also one that is yet to be folded, such as the root of a variance."""
    if value.data is not None:
        return None if value.type.quantization else value.data
    node = value.producer
    if node is None or not reach:
        return None
    widens = isinstance(node.op, ops.Dequantize)
    if node.op.has_effects or not (widens or node.op.can_evaluate):
        return None
    arrays = []
    for operand in node.inputs:
        if (array := _constant(operand, reach - 1)) is None:
            return None
        arrays.append(array)
    results = arrays if widens else evaluate(node, arrays)
    return results[node.outputs.index(value)] if results else None


def _is_only_read_by(value: Value, steps: list[Node]) -> bool:
    return all(user in steps or isinstance(user.op, ops.Shape) for user in value.users)


def _before(
    node: Node, expected: dict[Value, Normalization], constants: dict[Value, Array]
) -> Iterator[tuple[Value, Normalization]]:
    """What a node's inputs must be like for its outputs to be as expected."""
    if isinstance(node.op, _AFFINE):
        after = _merged(expected.get(node.output, _STANDARD), _STANDARD)
        x, found = _before_arithmetic(node, after, constants)
        if _fits(found, x):
            yield x, found
    elif isinstance(node.op, _MOVES_ELEMENTS):
        if any(output in expected for output in node.outputs):
            yield from _before_moving(node, expected, constants)
    elif node.output in expected and _fits(expected[node.output], node.inputs[0]):
        yield node.inputs[0], expected[node.output]


def _before_arithmetic(
    node: Node, after: Normalization, constants: dict[Value, Array]
) -> tuple[Value, Normalization]:
    constant_is_first = node.inputs[0] in constants
    x, operand = node.inputs[::-1] if constant_is_first else node.inputs
    number, centre, spread = constants[operand].astype(float), after.centre, after.spread
    with np.errstate(all="ignore"):
        match node.op:
            case ops.Add():
                centre = centre - number
            case ops.Sub():
                centre = number - centre if constant_is_first else centre + number
            case ops.Mul():
                centre, spread = centre / number, spread / np.abs(number)
            case ops.Div() if not constant_is_first:
                centre, spread = centre * number, spread * np.abs(number)
            case _:
                centre = np.array(np.nan)
        is_usable = (np.abs(centre) + spread < 1e30) & (spread > 0)
    return x, Normalization(*(np.where(is_usable, part, np.nan) for part in (centre, spread)))


def _before_moving(
    node: Node, expected: dict[Value, Normalization], constants: dict[Value, Array]
) -> Iterator[tuple[Value, Normalization]]:
    """Numbers the inputs' elements, and sees where the node puts each."""
    moved = [v for v in dict.fromkeys(node.inputs) if v.dtype.is_float and v not in constants]
    numbered: dict[Value, Array] = {}
    count = 0
    for value in moved:
        size = int(np.prod(_least_shape(value)))
        if count + size > _MAX_ELEMENTS:
            return
        numbered[value] = np.arange(count, count + size).reshape(_least_shape(value))
        count += size
    if (places := _places(node, numbered, constants)) is None:
        return
    centre, spread = np.full((2, count), np.nan)
    for output, place in zip(node.outputs, places, strict=True):
        if output in expected and place.shape == _least_shape(output):
            centre[place], spread[place] = expected[output].centre, expected[output].spread
    for value, numbers in numbered.items():
        if not np.isnan(centre[numbers]).all():
            yield value, Normalization(centre[numbers], spread[numbers])


def _places(
    node: Node, numbered: dict[Value, Array], constants: dict[Value, Array]
) -> list[Array] | None:
    try:
        if isinstance(node.op, ops.Reshaping):  # Its target may be computed.
            return [numbered[node.inputs[0]].reshape(_least_shape(node.output))]
        # Float constants among the moved elements have no number, so nothing is found for them.
        arrays = numbered | {v: data for v, data in constants.items() if not v.dtype.is_float}
        if not node.op.can_evaluate or not all(value in arrays for value in node.inputs):
            return None
        results = node.op.evaluate(*(arrays[value] for value in node.inputs))
    except (IndexError, ValueError):  # The node needs an open size to be more than 1.
        return None
    return [np.asarray(r) for r in (results if isinstance(results, list) else [results])]


def _least_shape(value: Value) -> tuple[int, ...]:
    return tuple(dim if isinstance(dim, int) else 1 for dim in value.shape)


def _fits(found: Normalization, value: Value) -> bool:
    shape = found.centre.shape
    sizes = zip(shape[::-1], _least_shape(value)[::-1], strict=False)
    return len(shape) <= value.rank and all(ours in (1, theirs) for ours, theirs in sizes)


def _merged(first: Normalization, second: Normalization) -> Normalization:
    unknown = np.isnan(first.centre)
    return Normalization(
        np.where(unknown, second.centre, first.centre),
        np.where(unknown, second.spread, first.spread),
    )
