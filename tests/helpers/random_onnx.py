"""Seeded random ONNX models, spelled as exporters spell them, and valid inputs for them.

The seed modulo 4 picks the family: a small image, a table, a sequence, or an image large enough
for the CPU tunings. Every weight is distinct, and activations stay near unit size.
"""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

VOCABULARY = 300
_LONGEST_SEQUENCE = 512
_FLOAT, _INT64, _BOOL = TensorProto.FLOAT, TensorProto.INT64, TensorProto.BOOL


def random_model(seed: int) -> onnx.ModelProto:
    family = (_small_image, _table, _sequence, _large_image)[seed % 4]
    net = _Network(np.random.default_rng(seed))
    return net.model(family(net))


def random_recurrent_model(seed: int) -> onnx.ModelProto:
    net = _Network(np.random.default_rng(seed))
    return net.model(_signal(net))


def random_inputs(model: onnx.ModelProto, seed: int) -> dict[str, np.ndarray]:
    """Open sizes vary with the seed. One call in four has only zeros, and one has half zeros."""
    random = np.random.default_rng(seed)
    sizes = {
        "batch": random.integers(1, 5),
        "length": random.integers(1, 12),
        "height": random.integers(9, 21),
        "width": random.integers(9, 21),
    }
    share_of_zeros = (0, 0.5, 0, 1)[seed % 4]
    inputs = {}
    for slot in model.graph.input:
        shape = [dim.dim_value or sizes[dim.dim_param] for dim in slot.type.tensor_type.shape.dim]
        if slot.name == "ids":
            array = random.integers(0, VOCABULARY, shape)
        elif slot.name == "mask":
            array = random.integers(0, 2, shape)
            array[:, 0] = 1  # Attention to nothing is undefined.
        elif slot.name == "flag":
            array = np.full(shape, seed % 2)
        else:
            array = random.normal(size=shape) * (random.random(shape) >= share_of_zeros)
        dtype = helper.tensor_dtype_to_np_dtype(slot.type.tensor_type.elem_type)
        inputs[slot.name] = np.asarray(array, dtype)
    return inputs


class _Network:
    """Calling it adds a node. Tensors are names; arrays and numbers become initializers."""

    def __init__(self, random):
        self.random = random
        self.inputs, self.initializers, self.nodes = {}, [], []
        self.count = 0

    def __call__(self, operator, *inputs, **attributes):
        return self.several(1, operator, *inputs, **attributes)[0]

    def several(self, count, operator, *inputs, **attributes):
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        outputs = [self.name(operator.lower()) for _ in range(count)]
        self.nodes.append(helper.make_node(operator, names, outputs, outputs[0], **attributes))
        return outputs

    def name(self, stem):
        self.count += 1
        return f"{stem}_{self.count}"

    def constant(self, numbers):
        array = np.asarray(numbers)
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        self.initializers.append(numpy_helper.from_array(array, name := self.name("constant")))
        return name

    def input(self, name, shape, kind=_FLOAT):
        self.inputs[name] = helper.make_tensor_value_info(name, kind, shape)
        return name

    def pick(self, *options):
        return options[self.random.integers(len(options))]

    def weights(self, *shape, fan_in=1):
        return self.random.normal(size=shape) / np.sqrt(fan_in)

    def gains(self, *shape):
        return self.random.uniform(0.5, 1.5, shape)

    def subgraph(self, build, inputs=(), kinds=(_FLOAT,)):
        """The graph of the nodes that `build` adds. It returns their results."""
        outer, self.nodes = self.nodes, []
        results = [self("Identity", result) for result in build()]
        inner, self.nodes = self.nodes, outer
        outputs = map(helper.make_tensor_value_info, results, kinds, [None] * len(kinds))
        return helper.make_graph(inner, self.name("graph"), inputs, list(outputs))

    def model(self, results):
        """`results` are pairs of a tensor and its rank."""
        outputs = []
        for index, (result, rank) in enumerate(results):
            name = f"y{index}"
            self.nodes.append(helper.make_node("Identity", [result], [name], name))
            outputs.append(helper.make_tensor_value_info(name, _FLOAT, [None] * rank))
        inputs = list(self.inputs.values())
        graph = helper.make_graph(self.nodes, "random", inputs, outputs, self.initializers)
        return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 20)])


def _activation(net, x):
    return net.pick(
        lambda: net("Relu", x),
        lambda: net("Relu", x),
        lambda: net("Clip", x, *net.pick((0.0, 6.0), (-1.0, 1.0), (-0.5, 2.0))),
        lambda: net("LeakyRelu", x, alpha=0.2),
        lambda: net("Tanh", x),
        lambda: net("Elu", x),
        lambda: net("Mul", x, net("Sigmoid", x)),
        lambda: net("Mul", x, net("HardSigmoid", x, alpha=1 / 6, beta=0.5)),
        lambda: net("Gelu", x, approximate=net.pick("none", "tanh")),
        lambda: _spelled_gelu(net, x),
        lambda: net("Where", net("Greater", x, 0.0), x, net("Mul", x, 0.1)),
    )()


def _spelled_gelu(net, x):
    gate = net("Add", net("Erf", net("Div", x, 2**0.5)), 1.0)
    return net("Mul", net("Mul", x, gate), 0.5)


def _arithmetic(net, x, *shape):
    for _ in range(net.pick(1, 2, 3)):
        x = net(net.pick("Add", "Sub", "Mul", "Div"), x, net.gains(*net.pick((), shape)))
    return x


def _control_flow(net, x, block, signal):
    """Perhaps a branch or a loop around `block`, which keeps its input's shape."""

    def branches(condition):
        then_branch = net.subgraph(lambda: [block(x)])
        else_branch = net.subgraph(lambda: [net.pick(block, lambda y: net("Neg", y))(x)])
        return net("If", condition, then_branch=then_branch, else_branch=else_branch)

    def loop():
        step, going, state = map(net.name, ("step", "going", "state"))
        slots = map(
            helper.make_tensor_value_info,
            (step, going, state),
            (_INT64, _BOOL, _FLOAT),
            ([], [], None),
        )
        body = net.subgraph(
            lambda: [going, net("Tanh", block(state))], list(slots), (_BOOL, _FLOAT)
        )
        return net("Loop", net.pick(2, 3, 5), True, x, body=body)

    return net.pick(
        lambda: x,
        lambda: x,
        lambda: branches(net("Greater", net("ReduceMean", signal, keepdims=0), 0.0)),
        lambda: branches(net.input("flag", [], _BOOL)),
        loop,
    )()


def _conv(net, x, depth, new_depth, size=3, stride=1, groups=1):
    fan_in = depth // groups * size * size
    weights = net.weights(new_depth, depth // groups, size, size, fan_in=fan_in)
    if groups == 1 and new_depth > 4 and net.random.random() < 0.2:
        weights[1] = 0  # A pruned channel.
    bias = net.pick([], [net.weights(new_depth) / 2])
    return net("Conv", x, weights, *bias, pads=[size // 2] * 4, strides=[stride] * 2, group=groups)


def _batch_norm(net, x, depth):
    statistics = net.weights(depth) / 2, net.gains(depth)
    return net("BatchNormalization", x, net.gains(depth), net.weights(depth) / 2, *statistics)


def _image_block(net, x, depth):
    """Keeps the shape of x, which is [batch, depth, height, width]."""

    def conv(y, size=3, groups=1):
        return _conv(net, y, depth, depth, size, groups=groups)

    def padded_conv():
        padded = net("Pad", x, [0, 0, 1, 1] * 2, mode=net.pick("constant", "reflect"))
        return net("Conv", padded, net.weights(depth, depth, 3, 3, fan_in=9 * depth))

    def squeeze_excite():
        return net("Mul", x, net("Sigmoid", conv(net("GlobalAveragePool", x), 1)))

    def swapped_halves():
        first, second = net.several(2, "Split", x, axis=1, num_outputs=2)
        return net("Concat", _activation(net, second), first, axis=1)

    def channels_last():
        y = _dense(net, net("Transpose", x, perm=[0, 2, 3, 1]), depth, depth)
        return net("Transpose", _activation(net, y), perm=[0, 3, 1, 2])

    return net.pick(
        lambda: _activation(net, _batch_norm(net, conv(x), depth)),
        lambda: net("Add", x, conv(_activation(net, conv(x, 1)))),
        lambda: conv(_activation(net, conv(x, net.pick(3, 5, 7), depth)), 1),
        lambda: _activation(net, conv(x, groups=2)),
        lambda: conv(_arithmetic(net, x, depth, 1, 1), net.pick(1, 3)),
        lambda: net(net.pick("MaxPool", "AveragePool"), x, kernel_shape=[3, 3], pads=[1] * 4),
        lambda: net("PRelu", conv(x, 1), net.weights(depth, 1, 1) / 4),
        padded_conv,
        squeeze_excite,
        swapped_halves,
        channels_last,
    )()


def _small_image(net):
    sides = net.pick([12, 12], [9, 14], ["height", "width"])
    image = net.input("image", [net.pick(1, 2, "batch", "batch"), 3, *sides])
    depth = net.pick(4, 8, 16)
    x = _conv(net, image, 3, depth, stride=net.pick(1, 2))
    for _ in range(net.pick(2, 3, 4)):
        x = _image_block(net, x, depth)
    features = _control_flow(net, x, lambda y: _image_block(net, y, depth), image)
    pooled = net("Flatten", net(net.pick("GlobalAveragePool", "GlobalMaxPool"), features))
    logits = _dense(net, pooled, depth, 10)
    scores = net.pick(lambda: logits, lambda: net("Softmax", logits))()
    return [(scores, 2), (features, 4)][: net.pick(1, 2)]


def _large_image(net):
    """128 × 128 pixels of 8 channels, at which all the CPU tunings apply."""
    image = net.input("image", [net.pick(1, "batch"), 3, 128, 128])
    x = net("Tanh", _conv(net, image, 3, 8))

    def shifted(y):
        padded = net("Pad", y, [0, 0, 1, 2, 0, 0, 1, 0])
        return net("AveragePool", padded, kernel_shape=[3, 3])

    blocks = [
        shifted,
        lambda y: net("Add", y, net("Relu", _batch_norm(net, y, 8))),
        lambda y: _activation(net, _conv(net, y, 8, 8, 7, groups=8)),
        lambda y: _image_block(net, y, 8),
    ]
    for index in net.random.permutation(len(blocks))[:3]:
        x = blocks[index](x)
    head = _conv(net, x, 8, net.pick(1, 2), net.pick(3, 5))
    mirrored = net("Pad", x, [0, 0, 1, 2] * 2, mode="reflect")
    enlarged = net("ConvTranspose", mirrored, net.weights(8, 2, 3, 3, fan_in=32), strides=[2, 2])
    mask = net("Resize", head, "", net.constant([1.0, 1.0, 2.0, 2.0]), mode="linear")
    results = [(head, 4), (net("GlobalAveragePool", x), 4), (enlarged, 4), (mask, 4)]
    return results[: net.pick(1, 2, 4, 4)]


def _dense(net, x, width, new_width):
    product = net("MatMul", x, net.weights(width, new_width, fan_in=width))
    return net("Add", product, net.weights(new_width) / 2)


def _normalized(net, x, width):
    def layer_norm():
        centred = net("Sub", x, net("ReduceMean", x, [-1]))
        variance = net("ReduceMean", net("Pow", centred, 2.0), [-1])
        scaled = net("Div", centred, net("Sqrt", net("Add", variance, 1e-3)))
        return net("Add", net("Mul", scaled, net.gains(width)), net.weights(width) / 2)

    def rms_norm():
        power = net("Add", net("ReduceMean", net("Mul", x, x), [-1]), 1e-3)
        return net("Mul", net("Mul", x, net("Reciprocal", net("Sqrt", power))), net.gains(width))

    def operator():
        return net("LayerNormalization", x, net.gains(width), net.weights(width) / 2, epsilon=1e-3)

    return net.pick(layer_norm, rms_norm, operator)()


def _dense_block(net, x, width):
    """Keeps the shape of x, whose last axis has this width."""

    def gated():
        both = _dense(net, x, width, 2 * width)
        value, gate = net.several(2, "Split", both, axis=-1, num_outputs=2)
        return net("Mul", value, net("Sigmoid", net("Add", gate, 1.0)))

    def feed_forward():
        hidden = _activation(net, _dense(net, _normalized(net, x, width), width, 2 * width))
        return net("Add", x, _dense(net, hidden, 2 * width, width))

    return net.pick(
        lambda: _activation(net, _dense(net, x, width, width)),
        lambda: _dense(net, _dense(net, x, width, width), width, width),
        lambda: _dense(net, _arithmetic(net, x, width), width, width),
        lambda: _arithmetic(net, _dense(net, x, width, width), width),
        gated,
        feed_forward,
    )()


def _table(net):
    batch, columns, width = net.pick(1, 3, "batch", "batch"), net.pick(5, 12), net.pick(8, 24)
    rows = net.input("rows", [batch, columns])
    kept = net.pick(
        lambda: rows,
        lambda: net("Mul", rows, net.input("mask", [batch, columns])),
        lambda: net("Where", net.input("mask", [batch, columns], _BOOL), rows, 0.0),
    )()
    weights = net.weights(width, columns, fan_in=columns)
    x = net("Gemm", kept, weights, net.weights(width) / 2, transB=1)
    for _ in range(net.pick(2, 3, 4)):
        x = _dense_block(net, x, width)
    x = _control_flow(net, x, lambda y: _dense_block(net, y, width), rows)
    extras = [(x, 2), (_inverse_root_of_degree(net, kept), 2)]
    return [(_dense(net, x, width, net.pick(1, 6)), 2), *extras[: net.pick(0, 1, 2)]]


def _inverse_root_of_degree(net, rows):
    """As graph networks normalize: a row of zeros passes through an infinity, and gives 0."""
    degree = net("ReduceSum", net("Abs", rows), [1])
    inverse = net.pick(
        lambda: net("Pow", degree, -0.5), lambda: net("Div", 1.0, net("Sqrt", degree))
    )()
    return net("Where", net("Greater", inverse, 1e30), 0.0, inverse)


def _attention(net, x, width, mask):
    heads = net.pick(1, 2, 4)

    def by_head(perm):
        parts = net("Reshape", _dense(net, x, width, width), [0, 0, heads, width // heads])
        return net("Transpose", parts, perm=perm)

    scores = net("MatMul", by_head([0, 2, 1, 3]), by_head([0, 2, 3, 1]))
    scores = net("Div", scores, np.sqrt(width // heads))
    keys = net("Cast", net("Unsqueeze", mask, [1, 2]), to=_FLOAT)
    lowest = net.pick(-1e4, -1e9, float(np.finfo(np.float32).min))
    scores = net.pick(
        lambda: net("Add", scores, net("Mul", net("Sub", 1.0, keys), lowest)),
        lambda: net("Where", net("Equal", keys, 0.0), net.pick(lowest, -np.inf), scores),
    )()
    mixed = net("MatMul", net("Softmax", scores), by_head([0, 2, 1, 3]))
    joined = net("Reshape", net("Transpose", mixed, perm=[0, 2, 1, 3]), [0, 0, width])
    return net("Add", x, _dense(net, joined, width, width))


def _sequence(net):
    shape, width = [net.pick(1, "batch"), net.pick(7, "length", "length")], net.pick(16, 32)
    ids = net.input("ids", shape, _INT64)
    mask = net.input("mask", shape, net.pick(_INT64, TensorProto.INT32, _FLOAT))
    table = net.constant(net.weights(VOCABULARY, width) / 2)
    positions = net("Range", 0, net("Gather", net("Shape", ids), 1), 1)
    places = net("Gather", net.weights(_LONGEST_SEQUENCE, width) / 2, positions)
    embedded = net("Add", net("Mul", net("Gather", table, ids), 2.0), places)
    x = embedded
    for _ in range(net.pick(1, 2)):
        x = _dense_block(net, _attention(net, _normalized(net, x, width), width, mask), width)
    x = _control_flow(net, x, lambda y: _dense_block(net, y, width), embedded)

    shares = net("Cast", net("Unsqueeze", mask, [2]), to=_FLOAT)
    total = net("ReduceSum", net("Mul", x, shares), [1], keepdims=0)
    count = net("Max", net("ReduceSum", shares, [1], keepdims=0), 1e-9)
    tied_logits = net("MatMul", _normalized(net, x, width), net("Transpose", table))
    return [(net("Div", total, count), 2), (tied_logits, 3)][: net.pick(1, 2, 2)]


def _signal(net):
    """Recurrent layers that are spelled out, after a roll; a group norm; and a large LSTM."""
    steps, width = 8, 256
    frames = net("Tanh", net.input("frames", [steps, net.pick(1, "batch"), width]))
    shift = net.pick(1, 2, 3)
    early, late = net.several(2, "Split", frames, [shift, steps - shift], axis=0)
    x = _activation(net, net("Concat", late, early, axis=0))
    start = net("ReduceMean", x, [0], keepdims=0)
    input_weights, state_weights = (
        net.constant(net.weights(width, width, fan_in=width)) for _ in range(2)
    )

    def cell(frame, state):
        shares = net("MatMul", frame, input_weights), net("MatMul", state, state_weights)
        return net("Tanh", net("Add", *shares))

    unrolled = start
    for step in range(steps):
        unrolled = cell(net("Gather", x, step), unrolled)
    state, frame = map(net.name, ("state", "frame"))
    slots = [helper.make_tensor_value_info(name, _FLOAT, None) for name in (state, frame)]
    body = net.subgraph(lambda: [cell(frame, state)], slots)
    looped = net("Scan", start, x, body=body, num_scan_inputs=1)

    image = _conv(net, net.input("image", [1, 3, 12, 12]), 3, 32)
    groups = net("Reshape", image, [0, 4, -1])
    normal = net("InstanceNormalization", groups, np.ones(4), np.zeros(4), epsilon=0.01)
    mapped = _conv(net, _activation(net, net("Reshape", normal, [1, 32, 12, 12])), 32, 4)

    gates = [net.weights(1, 4 * width, size, fan_in=size) for size in (4, width)]
    large = net("LSTM", net.input("features", [12, 1, 4]), *gates, hidden_size=width)
    return [(unrolled, 2), (looped, 2), (mapped, 4), (large, 4)]
