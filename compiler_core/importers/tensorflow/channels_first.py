"""TensorFlow's CPU kernels refuse channels-first windows, so the reference transposes them."""

from typing import Any

import tensorflow as tf

# The position of the image among each operator's inputs. A transposed convolution's first input
# is the shape of its result.
_IMAGE_INPUT = {
    **dict.fromkeys(("Conv2D", "Conv3D", "DepthwiseConv2dNative"), 0),
    **dict.fromkeys(("MaxPool", "AvgPool", "MaxPool3D", "AvgPool3D"), 0),
    **dict.fromkeys(("DepthToSpace", "SpaceToDepth"), 0),
    **dict.fromkeys(("Conv2DBackpropInput", "Conv3DBackpropInputV2"), 2),
}
_LAST = {b"NCHW": b"NHWC", b"NCDHW": b"NDHWC"}
_INT32 = tf.int32.as_datatype_enum


def transpose_graph(graph_def: Any) -> None:
    for proto in list(graph_def.node):
        _wrap(graph_def.node, proto, in_function=False)
    for function in graph_def.library.function:
        wrapped = {p.name for p in list(function.node_def) if _wrap(function.node_def, p, True)}

        def renamed(text: str, wrapped: set[str] = wrapped) -> str:
            name = text.partition(":")[0]
            return f"{name}:y:0" if name in wrapped else text

        for proto in function.node_def if wrapped else ():
            proto.input[:] = map(renamed, list(proto.input))
        for key in list(function.ret):
            function.ret[key] = renamed(function.ret[key])


def _wrap(protos: Any, proto: Any, in_function: bool) -> bool:
    """The node keeps its name and becomes the last transpose. Says whether it did."""
    if proto.op not in _IMAGE_INPUT or "data_format" not in proto.attr:
        return False
    if (layout := _LAST.get(proto.attr["data_format"].s)) is None:
        return False
    rank, position, dtype = len(layout), _IMAGE_INPUT[proto.op], proto.attr["T"].type
    to_last = [0, *range(2, rank), 1]
    # A constant waits for the image, which puts it in the same loop.
    anchor = "^" + proto.input[position].partition(":")[0]

    def add(role: str, op: str, output: str, inputs: list[str], **types: int) -> str:
        made = protos.add(name=f"{proto.name}/graphkiln_{role}", op=op, input=inputs)
        for key, code in types.items():
            made.attr[key].type = code
        return f"{made.name}:{output}:0" if in_function else str(made.name)

    def constant(role: str, items: list[int]) -> str:
        name = add(role, "Const", "output", [anchor], dtype=_INT32)
        protos[-1].attr["value"].tensor.CopyFrom(tf.make_tensor_proto(items, tf.int32))
        return name

    inputs, order = list(proto.input), constant("to_last", to_last)
    inputs[position] = add(
        "image", "Transpose", "y", [inputs[position], order], T=dtype, Tperm=_INT32
    )
    if position:
        inputs[0] = add(
            "shape", "Gather", "output", [inputs[0], order], Tparams=_INT32, Tindices=_INT32
        )
    result, inner = add("window", proto.op, "output", inputs), protos[-1]
    for key in (key for key in proto.attr if not key.startswith("_")):
        inner.attr[key].CopyFrom(proto.attr[key])
        if items := list(proto.attr[key].list.i):
            step = len(items) // rank
            inner.attr[key].list.i[:] = [items[a * step + i] for a in to_last for i in range(step)]
    inner.attr["data_format"].s = layout
    proto.op = "Transpose"
    proto.input[:] = [result, constant("to_first", [0, rank - 1, *range(1, rank - 1)])]
    proto.ClearField("attr")
    proto.attr["T"].type, proto.attr["Tperm"].type = dtype, _INT32
    return True
