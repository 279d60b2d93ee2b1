"""The parts of a Fourier transform as matrix products, for runtimes without complex numbers."""

import numpy as np

from compiler_core import ops
from compiler_core.decompositions.library import Needs, decomposition
from compiler_core.decompositions.operands import static_shape
from compiler_core.ir import DType, Node, Value
from compiler_core.ops.compose import reshape
from compiler_core.rewrite import Declined, Rewriter

# The two matrices then take 16 MiB.
_LONGEST = 2048


@decomposition(ops.ComplexPart, needs=Needs.STATIC | Needs.FLOAT, on_request=True)
def transform_by_matrix(node: Node, edit: Rewriter) -> Declined | None:
    """Each frame, times the cosines and times the sines."""
    (spectrum,) = node.inputs
    while spectrum.producer and isinstance(spectrum.op, ops.Reshaping):
        spectrum = spectrum.producer.inputs[0]
    if not (spectrum.producer and isinstance(spectrum.op, ops.Rfft2D)):
        return Declined("it does not follow a transform")
    signal, lengths = spectrum.producer.inputs
    if lengths.known is None or signal.dtype is not DType.FLOAT32 or not signal.type.is_static:
        return Declined("the transform's sizes are open, or it is not float32")
    (height, length), (rows, width) = lengths.known.tolist(), static_shape(signal)[-2:]
    if height != 1 or rows != 1 or length > _LONGEST:
        return Declined(f"the transform has two axes, or over {_LONGEST:,} points")
    frames, waves = reshape(edit, signal, (1, -1, width)), np.fft.rfft(np.eye(width), length).T

    def part(name: str) -> Value:
        """Transforms of one size share their weights."""
        key = "waves", name, width, length
        if key not in edit.memo:
            edit.memo[key] = edit.constant(np.ascontiguousarray(getattr(waves, name), np.float32))
        return edit(ops.FullyConnected(keep_num_dims=True), frames, edit.memo[key])

    if isinstance(node.op, ops.ComplexAbs):
        squares = (edit(ops.Square(), part(name)) for name in ("real", "imag"))
        result = edit(ops.Sqrt(), edit(ops.Add(), *squares))
    else:
        result = part("real" if isinstance(node.op, ops.Real) else "imag")
    edit.replace(node.output, reshape(edit, result, static_shape(node.output)))
    return None
