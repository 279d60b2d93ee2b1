"""Turns the chosen nodes of a float graph into integer ones, with conversions between them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from compiler_core import ops
from compiler_core.backends.capabilities import Capabilities, Feature
from compiler_core.errors import CompileError, ErrorCode
from compiler_core.ir import Array, Builder, DType, Graph, Node, Quantization, Value
from compiler_core.quantize.encoding import Encoding, Range, encode
from compiler_core.quantize.prepare import remove_unused
from compiler_core.quantize.rounding import Rounded
from compiler_core.quantize.spec import SAME_SCALE, SELECTING, fixed_output, is_real, key

# Kernels refuse, or overflow on, an output whose steps are much finer than their inputs'.
_MAX_MAGNIFICATION = 100
# Half of the accumulator is left for the products.
_BIAS = {DType.INT8: (np.int32, 2.0**30), DType.INT16: (np.int64, 2.0**40)}


@dataclass
class Plan:
    # The integer nodes, by the key of their first output.
    dtypes: Mapping[str, DType]
    # The best encoding of a tensor by itself; None if its range is unknown.
    encoding: Callable[[str, DType], Encoding | None]
    # A layer's weights, by the key of its output.
    weights: Callable[[str], Rounded]
    target: Capabilities


def lower(graph: Graph, plan: Plan, io_type: DType | None = None) -> None:
    _Lowering(graph, plan).run(io_type)


class _Lowering:
    def __init__(self, graph: Graph, plan: Plan) -> None:
        self._graph, self._plan, self._build = graph, plan, Builder(graph)
        self._order = graph.ordered()
        tensors = [
            *graph.inputs,
            *(v for node in self._order for v in (*node.inputs, *node.outputs)),
        ]
        self._real = {value for value in (*tensors, *graph.outputs) if is_real(value)}
        # For each tensor of the float graph, the values that hold it; the first is the original.
        self._forms: dict[Value, dict[Encoding | None, Value]] = {}
        # The tensor whose range a tensor should take, so that no conversion lies between them.
        self._leaders: dict[Value, Value] = {}
        for node in reversed(self._order):
            if self._passes_range_back(node):
                leader = self._leaders.get(node.output, node.output)
                self._leaders |= {v: leader for v in node.inputs if v.users == [node]}

    def run(self, io_type: DType | None) -> None:
        graph = self._graph
        for value in graph.inputs:
            if io_type and value in self._real:
                self._store(value, self._wanted(value, DType.INT8).as_dtype(io_type))
        for node in self._order:
            self._build.origin = node.origin
            if isinstance(node.op, ops.Quantize | ops.Dequantize) and self._absorb(node):
                continue
            if dtype := self._dtype(node):
                self._lower(node, dtype)
                continue
            for position, value in enumerate(node.inputs):
                if value in self._real:  # A shape can be read off any form.
                    form = self._native(value) if isinstance(node.op, ops.Shape) else None
                    node.set_input(position, self._read(value, form))
        for position, value in enumerate(graph.outputs):
            if value in self._real:
                form = self._input_form(value, DType.INT8).as_dtype(io_type) if io_type else None
                graph.sink.set_input(position, self._read(value, form))
        remove_unused(graph)

    def _dtype(self, node: Node) -> DType | None:
        return self._plan.dtypes.get(node.outputs[0].tap or "") if node.outputs else None

    def _passes_range_back(self, node: Node) -> bool:
        if isinstance(node.op, ops.Quantize):
            return Encoding.of(node.output.type) is not None
        selects = isinstance(node.op, (*SELECTING, ops.Clamp))
        return selects and len(node.outputs) == 1 and self._dtype(node) is not None

    def _absorb(self, node: Node) -> bool:
        """A conversion that the model came with becomes one more form of its tensor."""
        x, result = node.inputs[0], node.output
        if isinstance(node.op, ops.Dequantize):
            if (stored := Encoding.of(x.type)) and x.data is None:
                self._forms[result] = {stored: x, None: result}
            return True
        if x not in self._real or not (stored := Encoding.of(result.type)):
            return False
        form = self._read(x, stored)
        for user, position in list(result.uses):
            user.set_input(position, form)
        return True

    def _lower(self, node: Node, dtype: DType) -> None:
        op = node.op
        if isinstance(op, ops.Linear):
            self._lower_layer(node, op, dtype)
            return
        positions = [at for at, value in enumerate(node.inputs) if value in self._real]
        forms = [self._input_form(node.inputs[at], dtype) for at in positions]
        has_offset_product = self._plan.target.has(Feature.ASYMMETRIC_SECOND_FACTOR)
        if isinstance(op, ops.BatchMatMul) and not has_offset_product:
            forms[1] = forms[1].symmetric()
        if isinstance(op, SAME_SCALE):
            if len(set(forms)) > 1:
                forms = [self._wanted(node.output, dtype)] * len(forms)
            result = forms[0]
        elif isinstance(op, ops.ArgExtreme):
            result = None
        else:
            scales = [form.scale for form in forms]
            step = np.prod(scales) if isinstance(op, ops.Mul | ops.BatchMatMul) else max(scales)
            result = fixed_output(node, dtype) or self._output_form(node, dtype, float(step))
        inputs = [self._read(node.inputs[at], f) for at, f in zip(positions, forms, strict=True)]
        if isinstance(op, ops.Clamp) and _saturates_within(forms[0], op.bounds):
            self._forms[node.output] = {forms[0]: inputs[0]}
            return
        for position, value in zip(positions, inputs, strict=True):
            node.set_input(position, value)
        for output in node.outputs if result else ():
            self._store(output, result)
        self._suit_kernels(node, dtype)

    def _lower_layer(self, node: Node, op: ops.Linear, dtype: DType) -> None:
        form = self._input_form(node.inputs[0], dtype)
        node.set_input(0, self._read(node.inputs[0], form))
        weights, old_bias = self._plan.weights(key(node.output)), op.bias_of(node)
        bias = np.zeros(weights.steps.shape[op.channel_axis]) - weights.drift
        if old_bias and old_bias.data is not None:
            bias += old_bias.data.ravel()
        bias_type, most = _BIAS[dtype]
        weights = weights.no_finer_than(np.abs(bias) / form.scale / most)
        scales = weights.scales * np.float32(form.scale)
        stored = Quantization(tuple(scales.tolist()), (0,) * len(scales))
        node.set_input(1, self._build.constant(weights.steps, weights.quantization))
        new_bias = self._build.constant(np.rint(bias / scales).astype(bias_type), stored)
        if old_bias is None:
            node.inputs.append(new_bias)
        node.set_input(op.bias_position, new_bias)
        self._store(node.output, self._output_form(node, dtype, float(scales.max())))

    def _suit_kernels(self, node: Node, dtype: DType) -> None:
        build, x = self._build, node.inputs[0]

        def step(op: ops.Arithmetic, x: Value, number: float, limits: Range) -> Value:
            constant = np.array(number, np.float32)
            result = build(op, x, self._constant(constant, Encoding.covering((0, number), dtype)))
            result.type = Encoding.covering(limits, dtype).applied_to(result.type)
            return result

        if isinstance(node.op, ops.Add | ops.Sub) and dtype is DType.INT16:
            node.op = replace(node.op, pot_scale_int16=False)
        elif isinstance(node.op, ops.HardSwish):
            # It has no int16 kernel, and XNNPACK leaves int8 to one that is ten times slower.
            add = ops.Add(ops.Activation.RELU6, pot_scale_int16=dtype is DType.INT8)
            gate = step(ops.Mul(), step(add, x, 3, (0, 6)), 1 / 6, (0, 1))
            node.op = ops.Mul()
            node.inputs.append(gate)
            node.set_input(1, gate)
        elif isinstance(node.op, ops.Relu0To1 | ops.ReluN1To1) and dtype is DType.INT16:
            # These have no int16 kernel either, but a product can clamp.
            clamped = step(ops.Mul(ops.Activation.RELU_N1_TO_1), x, 1, (-1, 1))
            node.set_input(0, clamped)
            if isinstance(node.op, ops.Relu0To1):
                node.op = ops.Relu()
            else:
                self._forms[node.output] = {Encoding.of(clamped.type): clamped}

    def _wanted(self, value: Value, dtype: DType) -> Encoding:
        if value.data is not None:
            finite = value.data[np.isfinite(value.data)]
            return Encoding.covering(
                (float(finite.min(initial=0)), float(finite.max(initial=0))), dtype
            )
        leader = self._leaders.get(value, value)
        if isinstance(leader.op, ops.Quantize) and (given := Encoding.of(leader.type)):
            return given.as_dtype(dtype)
        found = self._plan.encoding(key(leader), dtype)
        if found is None:  # Only `io_type` can ask for such a tensor in integers.
            raise CompileError(
                ErrorCode.INVALID_SETTINGS,
                f"The tensor {value.name!r} takes infinite values on the samples, which integers "
                "cannot hold. Keep `io_type` at 'float32'.",
            )
        return found

    def _output_form(self, node: Node, dtype: DType, input_step: float) -> Encoding:
        return self._wanted(node.output, dtype).no_finer_than(input_step / _MAX_MAGNIFICATION)

    def _input_form(self, value: Value, dtype: DType) -> Encoding:
        native = self._native(value)
        if native and not (native.dtype is DType.INT16 and dtype is not DType.INT16):
            return native.as_dtype(dtype)
        return self._wanted(value, dtype)

    def _native(self, value: Value) -> Encoding | None:
        return next(iter(self._forms.get(value, [None])))

    def _store(self, value: Value, form: Encoding | None) -> None:
        assert form is not None
        value.type, value.content, value.tflite_table = form.applied_to(value.type), None, None
        self._forms[value] = {form: value}

    def _read(self, value: Value, form: Encoding | None) -> Value:
        forms = self._forms.setdefault(value, {None: value})
        if form not in forms:
            native = next(iter(forms.values()))
            if form is None:
                forms[form] = self._build(ops.Dequantize(), native)
            elif value.data is not None:
                forms[form] = self._constant(value.data, form)
            else:
                convert = ops.Quantize(form.dtype)
                forms[form] = self._build(convert, native, quantization=form.quantization)
        return forms[form]

    def _constant(self, real: Array, form: Encoding) -> Value:
        type = form.applied_to(self._build.constant(real).type)
        return self._build.constant(encode(real, type), form.quantization)


def _saturates_within(form: Encoding, bounds: tuple[float, float]) -> bool:
    """Whether the type's own limits already do the clamping."""
    low, high = form.limits
    return low > bounds[0] - form.scale / 2 and high < bounds[1] + form.scale / 2
