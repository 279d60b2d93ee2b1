"""Where each output channel of a layer goes, and so what must undo a factor on that channel.

Every element gets the number of its channel. Operators with f(x / s) = f(x) / s hand the numbers
on, and those that move data are run on them, which follows a channel through joins, shuffles and
attention heads. A channel that reaches anything else is pinned: its factor must be 1.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from compiler_core import ops
from compiler_core.ir import Array, Dim, Graph, Node, Trait, Value
from compiler_core.quantize.spec import constant_weights, is_real, key, weighs_each_channel

# The channel of elements that no layer can rescale.
FOREIGN = 0
# Stands for each open size. It must not be 1, where an axis could be any other.
_SOME_SIZE = 2
_MOVERS = (
    ops.Reshaping, ops.Transpose, ops.Concat, ops.Split, ops.SplitV, ops.Pack, ops.Unpack,
    ops.Slice, ops.StridedSlice,
)  # fmt: skip


@dataclass(frozen=True, eq=False)
class End:
    """A node at which factors start or stop, and the tensor whose last axis has the channels."""

    node: Node
    value: Value
    numbers: Array


class ChannelFlow:
    def __init__(self, graph: Graph, frozen: set[str], in_float: Collection[Node]) -> None:
        """No node whose output is `frozen` may change. Beside a node `in_float`, a product can
        apply the factors without rounding."""
        self._frozen, self._in_float = frozen, in_float
        self._merged, self._pinned = [FOREIGN], {FOREIGN}
        # Each has its tensor's rank, with size 1 on the axes along which the channel is the same.
        self.numbers: dict[Value, Array] = {}
        # Layers that divide their output, and layers that multiply their weights.
        self.sources, self.sinks = list[End](), list[End]()
        # Layers whose float input is to be divided, and float nodes that need theirs restored.
        self.entries, self.exits = list[End](), list[End]()
        # Activations x · gate(x), whose gate needs x restored.
        self.gates: list[End] = []
        # Products of an image and a gate for each channel, as in squeeze and excitation. The gate
        # can take one set of factors off the image, and put another on the result.
        self.gated_images, self.gated_results = list[End](), list[End]()
        # Products of queries and keys, in which the factors of two channels must cancel.
        self.pairs: list[tuple[End, End]] = []
        # From a tensor to one that gets its factors.
        self.links: list[tuple[Value, Value]] = []
        for node in (*graph.ordered(), graph.sink):
            handled = self._visit(node)
            for x in dict.fromkeys(node.inputs):
                if x in self.numbers and x not in handled:
                    self._stop(node, x)
        # By number: one number for all the channels that must have the same factor.
        self.channel = np.array([self._root(number) for number in range(len(self._merged))])
        self.is_pinned = np.zeros(len(self.channel), bool)
        self.is_pinned[self.channel[list(self._pinned)]] = True

    def along_last_axis(self, value: Value) -> Array | None:
        """The numbers as a vector, if no other axis has a say in them."""
        numbers, depth = self.numbers.get(value), value.shape[-1] if value.rank else None
        if numbers is None or numbers.size != numbers.shape[-1] or not isinstance(depth, int):
            return None
        return np.broadcast_to(numbers.ravel(), depth)

    def _visit(self, node: Node) -> Collection[Value]:
        """Returns the inputs whose factors the node takes care of."""
        op, inputs = node.op, node.inputs
        if not node.outputs or not all(is_real(y) and y.rank for y in node.outputs):
            return ()
        if constant_weights(node) is not None:
            return () if key(node.output) in self._frozen else self._layer(node)
        if image := excited_image(node):
            return self._excitation(node, image)
        if not any(x in self.numbers for x in inputs):
            return ()
        if isinstance(op, ops.BatchMatMul):
            return self._product(node, op)
        if isinstance(op, ops.Mul):
            return self._gated(node)
        if isinstance(op, ops.Add | ops.Sub):
            return () if node in self._in_float else self._sum(node)
        if (numbers := self.along_last_axis(inputs[0])) is not None:
            is_gate = (op.has(Trait.HARD_GATED) and inputs[0].rank == 4) or _is_swish_gate(node)
            if is_gate and key(node.output) not in self._frozen:
                self.gates.append(End(node, inputs[0], numbers))
                return self._hand_on(node, inputs[0]) if op.has(Trait.HARD_GATED) else inputs
            if _treats_channels_apart(node):
                return self._hand_on(node, inputs[0])
        return self._moved(node) if isinstance(op, _MOVERS) else ()

    def _stop(self, node: Node, x: Value) -> None:
        numbers = self.along_last_axis(x)
        if node in self._in_float and numbers is not None:
            self.exits.append(End(node, x, numbers))
        else:
            self._pinned.update(np.unique(self.numbers[x]).tolist())

    def _layer(self, node: Node) -> Collection[Value]:
        x, y = node.inputs[0], node.output
        self.sources.append(End(node, y, self._new_channels(y)))
        if not weighs_each_channel(node):
            return ()
        if (numbers := self.along_last_axis(x)) is not None:
            self.sinks.append(End(node, x, numbers))
            return [x]
        if x not in self.numbers and x.producer in self._in_float and node not in self._in_float:
            siblings = (entry.numbers for entry in self.entries if entry.value is x)
            numbers = next(siblings, None)
            self.entries.append(End(node, x, self._fresh(x) if numbers is None else numbers))
            self.sinks.append(self.entries[-1])
        return ()

    def _fresh(self, value: Value) -> Array:
        depth, first = value.shape[-1], len(self._merged)
        assert isinstance(depth, int)
        self._merged += range(first, first + depth)
        return np.arange(first, first + depth, dtype=np.int32)

    def _new_channels(self, value: Value) -> Array:
        numbers = self._fresh(value)
        self.numbers[value] = _with_rank(numbers, value.rank)
        return numbers

    def _hand_on(self, node: Node, x: Value) -> Collection[Value]:
        numbers = self.numbers[x]
        is_vector = numbers.size == numbers.shape[-1]
        self.numbers[node.output] = _with_rank(
            numbers.ravel() if is_vector else numbers, node.output.rank
        )
        self.links.append((x, node.output))
        return [x]

    def _excitation(self, node: Node, image: Value) -> Collection[Value]:
        self.gated_results.append(End(node, node.output, self._new_channels(node.output)))
        if (numbers := self.along_last_axis(image)) is None:
            return ()
        self.gated_images.append(End(node, image, numbers))
        return [image]

    def _gated(self, node: Node) -> Collection[Value]:
        """Features times a gate: a swish, or a mask."""
        left, right = node.inputs
        full = [x for x in node.inputs if x in self.numbers and x.shape == node.output.shape]
        full.sort(key=_is_activated)
        is_clamped = getattr(node.op, "activation", 0) not in (0, ops.Activation.RELU)
        return self._hand_on(node, full[0]) if full and left is not right and not is_clamped else ()

    def _sum(self, node: Node) -> Collection[Value]:
        left, right = map(self.along_last_axis, node.inputs)
        if left is None or right is None or not len(left) == len(right) == node.output.shape[-1]:
            return ()
        for a, b in zip(left.tolist(), right.tolist(), strict=True):
            self._merged[self._root(a)] = self._root(b)
        self.links.append((node.inputs[1], node.output))
        self._hand_on(node, node.inputs[0])
        return node.inputs

    def _product(self, node: Node, op: ops.BatchMatMul) -> Collection[Value]:
        a, b = node.inputs
        if a is b or b not in self.numbers or op.adj_x:
            return ()
        columns = self.numbers[b].swapaxes(-1, -2) if op.adj_y else self.numbers[b]
        if columns.shape[-2] == 1:  # Attention's values: a weighted sum of each channel.
            self.numbers[node.output] = _with_rank(columns, node.output.rank)
            self.links.append((b, node.output))
            return [b]
        rows = self.numbers.get(a)
        if rows is None or rows.shape != columns.swapaxes(-1, -2).shape or rows.shape[-2] != 1:
            return ()
        self.pairs.append((End(node, a, rows.ravel()), End(node, b, columns.ravel())))
        return [a, b]

    def _moved(self, node: Node) -> Collection[Value]:
        moved = node.inputs if node.op.has(Trait.JOINS) else node.inputs[:1]
        arrays = [np.broadcast_to(self.numbers.get(x, FOREIGN), _some_shape(x)) for x in moved]
        settings = [x.data for x in node.inputs[len(moved) :]]
        if isinstance(node.op, ops.Reshaping):
            if arrays[0].size != math.prod(_some_shape(node.output)):
                return ()
            results = [arrays[0].reshape(_some_shape(node.output))]
        elif any(setting is None for setting in settings):
            return ()
        else:
            try:
                found = node.op.evaluate(*arrays, *settings)
            except (ValueError, IndexError):  # The stand-in for an open size does not suit it.
                return ()
            results = found if isinstance(found, list) else [found]
        compact = [_compact(array, y) for array, y in zip(results, node.outputs, strict=True)]
        if any(numbers is None for numbers in compact):
            return ()
        self.numbers |= {y: n for y, n in zip(node.outputs, compact, strict=True) if n is not None}
        self.links += [(x, y) for x in moved if x in self.numbers for y in node.outputs]
        return moved

    def _root(self, number: int) -> int:
        while self._merged[number] != number:
            self._merged[number] = self._merged[self._merged[number]]
            number = self._merged[number]
        return number


def excited_image(node: Node) -> Value | None:
    """x, if the node is x[batch, height, width, channels] · gate[batch, 1, 1, channels]."""
    if node.op != ops.Mul() or node.output.rank != 4:
        return None
    if not isinstance(depth := node.output.shape[3], int) or depth == 1:
        return None
    for image, gate in (node.inputs, node.inputs[::-1]):
        is_gate = gate.data is None and gate.shape[1:] == (1, 1, depth) != image.shape[1:]
        if is_gate and image.shape == node.output.shape:
            return image
    return None


def _treats_channels_apart(node: Node) -> bool:
    op, x = node.op, node.inputs[0]
    if isinstance(op, ops.Mean):
        return x.rank - 1 not in op.axes
    commutes = op.has(Trait.COMMUTES_WITH_GAINS) or isinstance(op, ops.Prelu)
    return commutes and x.shape[-1] == node.output.shape[-1]


def _is_swish_gate(node: Node) -> bool:
    return isinstance(node.op, ops.Logistic) and all(
        isinstance(user.op, ops.Mul) and node.inputs[0] in user.inputs for user in node.output.users
    )


def _is_activated(value: Value) -> bool:
    """Whether a swish made it, whose factors cost an operator."""
    node = value.producer
    return node is not None and any(isinstance(x.op, ops.Logistic) for x in node.inputs)


def _with_rank(numbers: Array, rank: int) -> Array:
    return numbers.reshape((1,) * (rank - numbers.ndim) + numbers.shape)


def _some_shape(value: Value) -> tuple[int, ...]:
    def some_size(dim: Dim) -> int:
        if isinstance(dim, int):
            return dim
        return max(1, sum(factor * _SOME_SIZE ** len(names) for names, factor in dim.terms))

    return tuple(map(some_size, value.shape))


def _compact(numbers: Array, value: Value) -> Array | None:
    """Without the axes that do not matter. None if an open axis matters."""
    if numbers.shape != _some_shape(value) or not numbers.size:
        return None
    for axis, dim in enumerate(value.shape):
        first = numbers.take([0], axis)
        if (numbers == first).all() and (isinstance(dim, int) or numbers.shape[axis] > 1):
            numbers = first
        elif not isinstance(dim, int):
            return None
    return numbers
