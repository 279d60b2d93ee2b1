"""What a node has the CPU do, in the units for which `costs.toml` has rates.

A run is a stretch of memory that a kernel handles in one call. Short runs cost more than their
elements do. As in all costs, an open size counts as 1.
"""

import math
from collections.abc import Sequence
from itertools import accumulate, takewhile
from operator import mul

from compiler_core import ops
from compiler_core.devices.cpu.costs import COSTS, Kernel, Precision
from compiler_core.devices.cpu.lookups import is_lookup
from compiler_core.devices.cpu.objections import xnnpack_objection
from compiler_core.devices.delegates import is_constant, tflite_name
from compiler_core.ir import Node, Trait, Value
from compiler_core.ir.costs import byte_size, element_count, macs, sizes

Work = dict[str, float]
# A composite operator becomes about this many, each a pass over its result.
_PASSES_OF_A_COMPOSITE = 4
_SHORT_ROW = 4


def nanoseconds(node: Node) -> float:
    rates = COSTS.nanoseconds[precision(node)]
    return sum(rates[unit] * amount for unit, amount in work(node).items())


def precision(node: Node) -> Precision:
    has_weights = isinstance(node.op, ops.Linear)
    operand = node.inputs[1] if has_weights else next(iter(node.inputs), None)
    is_narrow = operand and operand.dtype.is_integer and operand.dtype.bits <= 8
    return "int8" if is_narrow else "float32"


def work(node: Node) -> Work:
    if not node.outputs or _is_done_at_loading(node):
        return {}
    if isinstance(node.op, ops.Composite):
        elements = _PASSES_OF_A_COMPOSITE * 2 * element_count(node.outputs[0])
        return {"operator": _PASSES_OF_A_COMPOSITE, "product": macs(node), "element": elements}
    if isinstance(node.op, ops.Opaque):
        # Only its name and its results are known.
        return {"builtin_operator": 1, "builtin_element": sum(map(element_count, node.outputs))}
    kernel = COSTS.kernels.get(tflite_name(node), "builtin")
    if xnnpack_objection(node):
        return {"builtin_operator": 1} | _builtin(node, kernel)
    return {"operator": 1} | _in_xnnpack(node, kernel)


def _is_done_at_loading(node: Node) -> bool:
    """XNNPACK unpacks weights once, and makes a padding part of the convolution that follows."""
    if not isinstance(node.op, ops.Pad):
        return is_constant(node.outputs[0])
    x, y = node.inputs[0], node.output
    readers = [user.op for user in y.users]
    is_spatial = x.rank == 4 and x.shape[::3] == y.shape[::3] and is_constant(node.inputs[1])
    match readers:
        case [ops.Conv2D(padding=padding) | ops.DepthwiseConv2D(padding=padding)]:
            return is_spatial and padding is ops.Padding.VALID
    return False


def _in_xnnpack(node: Node, kernel: Kernel) -> Work:
    x, y = node.inputs[0], node.outputs[0]
    results = element_count(y)
    own: Work
    match kernel:
        case "view":
            return {}
        case "product":
            return _product(node)
        case "depthwise":
            return _depthwise(node)
        case "pool":
            assert isinstance(node.op, ops.Pool2D)
            taps = _rows(y) * math.prod(node.op.window)
            own = {"pool_tap": taps * _filled(_depth(y), COSTS.lanes), "pool_run": taps}
        case "resize":
            own = {"resize": _rows(y) * _filled(_depth(y), COSTS.lanes)}
        case "softmax":
            own = {"softmax": results, "softmax_run": _rows(y)}
        case "reduction":
            own = _reduction(node)
        case "transpose":
            own = _transposition(node)
        case "padding":
            own = {"padded_run": results / _padded_run(x, y)}
        case "copy":
            own = {"copied_run": _copied_runs(node)}
        case "transcendental":
            own = {"transcendental": results}
        case _ if is_lookup(node):
            own = {"transcendental": results}
        case _:
            own = {"broadcast_run": results / _broadcast_run(node)}
            if isinstance(node.op, ops.Mul) and precision(node) == "int8":
                own["rescaled_product"] = results
            elif isinstance(node.op, ops.Binary):
                own["arithmetic"] = results
    return own | _traffic(node, kernel)


def _traffic(node: Node, kernel: Kernel) -> Work:
    """A slice reads no more than it writes."""
    touched = node.outputs * 2 if kernel == "copy" else (*node.inputs, *node.outputs)
    elements = sum(map(element_count, touched))
    fits = sum(map(byte_size, touched)) <= COSTS.cache_bytes
    return {"element" if fits else "uncached_element": elements}


def _product(node: Node) -> Work:
    """Matrix products, and convolutions, which are one for each group and each tap."""
    (x, weights), y = node.inputs[:2], node.output
    is_convolution = isinstance(node.op, ops.Conv2D)
    groups = max(_depth(x) // _depth(weights), 1) if is_convolution else 1
    columns = max(_depth(y) // groups, 1)
    is_narrow = is_convolution and columns <= COSTS.lanes
    filled = _filled(columns, COSTS.lanes if is_narrow else COSTS.product_tile)
    products, results = macs(node) * filled / columns, element_count(y) * filled / columns
    if is_convolution and precision(node) == "int8":
        products *= _filled(_depth(weights), COSTS.int8_depth) / _depth(weights)
    if isinstance(node.op, ops.TransposeConv):
        return {"deconvolution": products, "deconvolution_result": results}
    done = {"narrow_product" if is_narrow else "product": products, "product_result": results}
    done[_unit_of_weights(weights)] = element_count(weights) * filled / columns
    if is_convolution:
        done["product_tap"] = results * (math.prod(sizes(weights)[1:3]) - 1)
    if isinstance(node.op, ops.BatchMatMul):
        done["matrix"] = math.prod(sizes(y)[:-2])
        done["transposed"] = element_count(x) if node.op.adj_x else 0
    return done


def _unit_of_weights(weights: Value) -> str:
    """A computed factor is rearranged on every call."""
    if not is_constant(weights):
        return "packed"
    return "weight" if byte_size(weights) <= COSTS.shared_cache_bytes else "streamed_weight"


def _depthwise(node: Node) -> Work:
    (x, weights), y = node.inputs[:2], node.output
    taps, pixels = math.prod(sizes(weights)[1:3]), _rows(y)
    if taps > COSTS.most_taps or x.shape[-1] != y.shape[-1]:
        # It has no kernel for these, and runs a matrix product for each input channel.
        sums = pixels * _depth(x)
        return {"grouped_tap": sums * taps, "grouped_result": sums}
    tile = COSTS.depthwise_kernel(taps)
    results = pixels * _filled(_depth(y), COSTS.lanes)
    own: Work = {"depthwise_tap": results * tile, "depthwise_run": pixels * tile}
    return own | _traffic(node, "depthwise")


def _reduction(node: Node) -> Work:
    assert isinstance(node.op, ops.Reduce)
    x = node.inputs[0]
    is_reduced = [axis in node.op.axes for axis in range(x.rank)]
    run = _trailing(sizes(x), is_reduced)
    return {"reduced": element_count(x), "reduced_run": element_count(x) / run}


def _builtin(node: Node, kernel: Kernel) -> Work:
    elements = sum(map(element_count, node.outputs))
    if kernel == "builtin_view":
        return {}
    if macs(node):
        return {"builtin_product": macs(node)}
    if kernel in ("builtin_copy", "copy", "view"):
        return {"builtin_run": _copied_runs(node), "builtin_copied": elements} | _traffic(
            node, "copy"
        )
    read = max(map(element_count, node.inputs), default=0)
    is_aligned = all(element_count(x) in (1, elements) for x in node.inputs)
    is_simple = is_aligned and not node.op.has(Trait.HARD_GATED)
    if node.op.has(Trait.ELEMENTWISE) and (is_simple or node.inputs[0].dtype.is_float):
        return {"builtin_element": read}
    # These work out the place of each result, or take as long over its fixed-point arithmetic.
    return {"builtin_element": read, "builtin_result": elements}


def _copied_runs(node: Node) -> float:
    x, y = node.inputs[0], node.outputs[0]
    elements = sum(map(element_count, node.outputs))
    match node.op:
        case ops.Reshaping():
            return 1
        case ops.Gather(axis=axis) | ops.Unpack(axis=axis):
            return elements / max(math.prod(sizes(x)[axis + 1 :]), 1)
        case ops.Pack(axis=axis):
            return elements / max(math.prod(sizes(y)[axis + 1 :]), 1)
        case ops.StridedSlice() if x.rank and not _ends_in_one(node.inputs[3]):
            return elements
    return elements / _copied_run(x, y)


def _ends_in_one(strides: Value) -> bool:
    return strides.known is not None and strides.known[-1] == 1


def _copied_run(x: Value, y: Value) -> int:
    """From the last axis in which the two differ, in the smaller of them."""
    run = 1
    for a, b in zip(reversed(sizes(x)), reversed(sizes(y)), strict=False):
        if a != b:
            return max(run * min(a, b) if run == 1 else run, 1)
        run *= a
    return max(run, 1)


def _padded_run(x: Value, y: Value) -> int:
    """The last axes that it leaves as they are, even if they hold one element, or else the last."""
    kept = takewhile(
        lambda pair: pair[0] == pair[1], zip(sizes(x)[::-1], sizes(y)[::-1], strict=True)
    )
    return max(math.prod(size for size, _ in kept), _depth(y))


def _transposition(node: Node) -> Work:
    run, y = _transposed_run(node), node.output
    runs = element_count(y) / run
    if precision(node) != "int8" or run not in (1, 2, 4) or not isinstance(node.op, ops.Transpose):
        return {"transposed" if run == 1 else "transposed_run": runs}
    # Such a run is one element to the kernel, which writes each short row by itself.
    row = next((size for size in accumulate(sizes(y)[::-1], mul) if size > run), run) // run
    return {"transposed": runs, "transposed_run": runs / row if row <= _SHORT_ROW else 0}


def _transposed_run(node: Node) -> int:
    """The last axes that stay together."""
    x = node.inputs[0]
    if not isinstance(node.op, ops.Transpose):
        return min(_depth(x), _depth(node.output))
    moved = [axis for axis in node.op.perm if sizes(x)[axis] != 1]
    run = 1
    for old, new in zip(sorted(moved, reverse=True), reversed(moved), strict=True):
        if old != new:
            break
        run *= sizes(x)[old]
    return max(run, 1)


def _broadcast_run(node: Node) -> int:
    shape = sizes(node.outputs[0])
    aligned = [(1,) * (len(shape) - x.rank) + sizes(x) for x in node.inputs]
    patterns = [tuple(size == 1 for size in axis) for axis in zip(*aligned, strict=False)]
    return _trailing(shape, patterns)


def _trailing(shape: Sequence[int], kinds: Sequence[object]) -> int:
    """The size of the last axes that are all of one kind, as a kernel merges them."""
    axes = [(size, kind) for size, kind in zip(shape, kinds, strict=False) if size > 1]
    run = 1
    for size, kind in reversed(axes):
        if kind != axes[-1][1]:
            break
        run *= size
    return run


def _filled(count: int, tile: int) -> int:
    return -(-count // tile) * tile


def _rows(value: Value) -> int:
    return math.prod(sizes(value)[:-1])


def _depth(value: Value) -> int:
    return max(sizes(value)[-1], 1) if value.rank else 1
