"""Lets the reference run what TensorFlow's own CPU kernels refuse: channels-first windows get
transposes around them, and a few rarer forms are compiled by XLA."""

from typing import Any

import tensorflow as tf

from compiler_core.importers.tensorflow.nodes import TfNode, op_def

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


def adapt_to_cpu(graph_def: Any) -> None:
    _transpose_windows(graph_def)
    bodies = [function.node_def for function in graph_def.library.function]
    for proto in [proto for protos in (graph_def.node, *bodies) for proto in protos]:
        if _needs_xla(proto):
            _call_through_xla(proto, graph_def.library)


def _needs_xla(proto: Any) -> bool:
    if proto.op in ("Conv2DBackpropInput", "Conv3DBackpropInputV2"):
        return "dilations" in proto.attr and max(proto.attr["dilations"].list.i) > 1
    # Only shapes would tell whether a Conv3D has groups.
    return proto.op in ("Conv3D", "XlaDynamicUpdateSlice")


def _call_through_xla(proto: Any, library: Any) -> None:
    """The node becomes a call of a function that holds it alone."""
    node, definition = TfNode(proto.name, proto.op, [], [], proto.attr), op_def(proto.op)
    taken = [code for codes in node.argument_types(definition.input_arg).values() for code in codes]
    (given,), function = node.output_types(), library.function.add()
    function.signature.name = f"graphkiln_xla_{len(library.function)}"
    inner = function.node_def.add(name="node", op=proto.op)
    for key in proto.attr:
        inner.attr[key].CopyFrom(proto.attr[key])
    for index, code in enumerate(taken):
        inner.input.append(function.signature.input_arg.add(name=f"x{index}", type=code).name)
    function.signature.output_arg.add(name="y", type=given)
    function.ret["y"] = "node:output:0"
    proto.op = "PartitionedCall"
    proto.ClearField("attr")
    proto.attr["f"].func.name = function.signature.name
    proto.attr["Tin"].list.type[:], proto.attr["Tout"].list.type[:] = taken, [given]
    proto.attr["_XlaMustCompile"].b = function.attr["_XlaMustCompile"].b = True


def _transpose_windows(graph_def: Any) -> None:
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
    layout = _LAST.get(proto.attr["data_format"].s)
    if layout is None:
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
