from compiler_core import ops
from compiler_core.devices.cpu.choosing import is_negligible, propose_form
from compiler_core.ir import Node
from compiler_core.passes.analysis.matching import feeds_only_windows, is_float, refusal_to_grow
from compiler_core.passes.analysis.reshaping import reshaped
from compiler_core.rewrite import Declined, Phase, Rewriter, rule


@rule(ops.Pad, phase=Phase.FINISH)
def flatten_narrow_padding(node: Node, edit: Rewriter) -> Declined | None:
    """Pad a large image with few channels row by row. XNNPACK would copy it pixel by pixel.

    pad(x[n, h, w, c], width by p)  →  reshape(pad(reshape(x, [n, h, w·c]), last axis by p·c))
    """
    return _flatten(node, edit, refusal_to_grow(edit)) if is_float(node.output) else None


@rule(ops.Pad, phase=Phase.QUANTIZED)
def flatten_padding_after_quantizing(node: Node, edit: Rewriter) -> Declined | None:
    """As `flatten_narrow_padding`, for the integer modes. Done any earlier, it would hide the
    channels from equalization."""
    return _flatten(node, edit, None)


def _flatten(node: Node, edit: Rewriter, refusal: Declined | None) -> Declined | None:
    x, margins, result = node.inputs[0], node.inputs[1].data, node.output
    if margins is None or x.rank != 4:
        return None
    (batch, height, width, depth), margins = x.shape, margins.reshape(4, 2)
    if not (isinstance(height, int) and isinstance(width, int) and isinstance(depth, int)):
        return None
    if margins[3].any() or not margins[2].any() or not depth:
        return None
    if is_negligible(node):
        return None
    # The reshape would only add an axis, and `move_pad_to_convolution` would undo this.
    if depth == 1 and feeds_only_windows(result):
        return None
    if refusal:
        return refusal

    rows = reshaped(edit, x, (batch, height, width * depth))
    padded = edit(ops.Pad(), rows, edit.ints([*margins[:2], margins[2] * depth]))
    return propose_form(node, edit, reshaped(edit, padded, result.shape))
