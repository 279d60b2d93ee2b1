"""Tensors that reshapes, transposes and slices make of another, described as NumPy's views are."""

from dataclasses import dataclass

from compiler_core import ops
from compiler_core.ir import Dim, Dims, Node, Value, product
from compiler_core.ops.rules import replaced
from compiler_core.passes.analysis.boxes import indices_kept

CUTS = (ops.Split, ops.SplitV, ops.Unpack, ops.Slice, ops.StridedSlice, ops.Gather)


@dataclass(frozen=True)
class Strided:
    """Index i holds the element at offset + Σ i · strides of the flattened base. An axis of size 1
    has the stride 0."""

    shape: Dims
    strides: Dims
    offset: Dim = 0

    @staticmethod
    def whole(shape: Dims) -> "Strided":
        strides = (0 if size == 1 else product(shape[at + 1 :]) for at, size in enumerate(shape))
        return Strided(shape, tuple(strides))

    def through(self, node: Node, result: Value) -> "Strided | None":
        """One result of a node whose input this is. None if strides cannot describe it."""
        op = node.op
        if isinstance(op, ops.Transpose):
            return Strided(result.shape, tuple(self.strides[axis] for axis in op.perm), self.offset)
        if isinstance(op, ops.Reshaping):
            return self._reshaped(result.shape)
        if isinstance(op, ops.Unpack):
            return self._cut(op.axis, node.outputs.index(result), 1)._reshaped(result.shape)
        if isinstance(op, ops.Split | ops.SplitV):
            earlier = node.outputs[: node.outputs.index(result)]
            start = sum(part.shape[op.axis] for part in earlier)
            return self._cut(op.axis, start, result.shape[op.axis])
        if isinstance(op, ops.Gather):
            index = node.inputs[1].known
            if index is None or index.ndim or index < 0:
                return None
            return self._cut(op.axis, int(index), 1)._reshaped(result.shape)
        if (box := indices_kept(node)) is None:
            return None
        view = self
        for axis, kept in box.items():
            view = view._cut(axis, kept.start, len(kept))
        return view._reshaped(result.shape)

    def _cut(self, axis: int, start: Dim, size: Dim) -> "Strided":
        stride = self.strides[axis]
        strides = replaced(self.strides, axis, 0 if size == 1 else stride)
        return Strided(replaced(self.shape, axis, size), strides, self.offset + start * stride)

    def _reshaped(self, shape: Dims) -> "Strided | None":
        runs = self._runs()
        strides: list[Dim] = []
        for size in reversed(shape):
            if size == 1:
                strides.append(0)
                continue
            if not runs or size == 0 or (rest := runs[-1][0] // size) * size != runs[-1][0]:
                return None
            strides.append(stride := runs.pop()[1])
            if rest != 1:
                runs.append((rest, stride * size))
        return None if runs else Strided(shape, tuple(reversed(strides)), self.offset)

    def _runs(self) -> list[tuple[Dim, Dim]]:
        """The size and stride of each run of axes that a reshape may divide anew."""
        runs: list[tuple[Dim, Dim]] = []
        for size, stride in zip(self.shape, self.strides, strict=True):
            if runs and runs[-1][1] == size * stride:
                runs[-1] = runs[-1][0] * size, stride
            elif size != 1:
                runs.append((size, stride))
        return runs

    def storage_order(self) -> list[int] | None:
        """Its axes from the outermost to the innermost, if it holds the base's first elements, each
        once. Axes of size 1 keep their places."""
        inner_first: list[int] = []
        pending = [axis for axis, size in enumerate(self.shape) if size != 1]
        while pending:
            step = product(self.shape[axis] for axis in inner_first)
            if (axis := next((a for a in pending if self.strides[a] == step), None)) is None:
                return None
            inner_first.append(axis)
            pending.remove(axis)
        order = [at if size == 1 else inner_first.pop() for at, size in enumerate(self.shape)]
        return order if self.offset == 0 else None
