"""The tables of a TFLite file to a module. What has no canonical form becomes an opaque node."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from compiler_core import ops
from compiler_core.backends.tflite.codec import NotModelled, decode
from compiler_core.backends.tflite.schema import (
    DTYPES,
    builtin_name,
    called_subgraphs,
    listed,
    operator_label,
    referenced_tensors,
    schema,
    text,
)
from compiler_core.errors import CompileError, ErrorCode
from compiler_core.importers.source import input_shape
from compiler_core.importers.tflite.parsing import damaged
from compiler_core.ir import (
    ABSENT,
    Blocks,
    Builder,
    DType,
    Graph,
    Module,
    Node,
    Origin,
    Quantization,
    ShapeError,
    Signature,
    SourceTensor,
    TensorType,
    Value,
    unknown,
)
from compiler_core.ir.graph import Sparse
from compiler_core.ir.packing import unpack

Pins = Mapping[tuple[int, int], Sequence[int | None]]

# Operators whose results' sizes follow from the data, whatever an old file declares.
_DATA_DEPENDENT = frozenset(
    {"CUSTOM", "WHERE", "UNIQUE", "SEGMENT_SUM", "SKIP_GRAM", "READ_VARIABLE", "SPARSE_TO_DENSE"}
)


def tensor_key(subgraph: int, tensor: int) -> str:
    """`Value.source` for a TFLite tensor. Names will not do: they may be empty or repeated."""
    return f"{subgraph}:{tensor}"


def read_module(
    model: Any, pins: Pins, litert_accepts: Callable[[], bool], never_resizes: bool = False
) -> Module:
    """`pins` are input shapes by subgraph and tensor index. On a device that `never_resizes`,
    loops, branches and variables have the shapes that the file declares."""
    graphs = [Graph(text(subgraph.name)) for subgraph in model.subgraphs]
    for index in range(len(graphs)):
        _GraphReader(model, index, graphs, litert_accepts, never_resizes).read(pins)

    def signature(table: Any) -> Signature:
        subgraph = model.subgraphs[table.subgraphIndex]
        return Signature(
            text(table.signatureKey),
            graphs[table.subgraphIndex],
            {text(e.name): subgraph.inputs.index(e.tensorIndex) for e in table.inputs},
            {text(e.name): subgraph.outputs.index(e.tensorIndex) for e in table.outputs},
        )

    def content(buffer: int) -> bytes:
        return b"" if model.buffers[buffer].data is None else bytes(model.buffers[buffer].data)

    metadata = [(text(entry.name), content(entry.buffer)) for entry in model.metadata]
    metadata += [("", content(buffer)) for buffer in listed(model.metadataBuffer)]
    signatures = [signature(table) for table in model.signatureDefs]
    return Module(signatures, graphs, model.description or b"", metadata)


class _GraphReader:
    def __init__(
        self,
        model: Any,
        index: int,
        graphs: list[Graph],
        litert_accepts: Callable[[], bool],
        never_resizes: bool,
    ) -> None:
        self.model, self.index, self.graphs = model, index, graphs
        self.table, self.graph = model.subgraphs[index], graphs[index]
        self.litert_accepts, self._never_resizes = litert_accepts, never_resizes
        self.build = Builder(self.graph)
        self._graph_inputs = set(self.table.inputs)
        self.values: dict[int, Value] = {-1: ABSENT}

    def read(self, pins: Pins) -> None:
        self.graph.from_tflite = True
        self.graph.debug_metadata_index = self.table.debugMetadataIndex
        is_entry = any(s.subgraphIndex == self.index for s in self.model.signatureDefs)
        for index in self.table.inputs:
            tensor = self.table.tensors[index]
            if is_entry:
                label = text(tensor.name) or f"input_{index}"
                shape = input_shape(label, _signature_of(tensor), pins.get((self.index, index)))
                type = _declared_type(tensor).with_shape(shape)
            elif self._never_resizes:
                type = _declared_type(tensor)
            else:  # The caller decides the sizes, and a loop may change them as it goes.
                type = _open_type(tensor)
            self._bind(index, self.graph.add_input("", type))
        for operator in self.table.operators:
            self._add_operator(operator)
        for index in self.table.outputs:
            self.graph.add_output(text(self.table.tensors[index].name), self._input(index))

    def _bind(self, index: int, value: Value) -> Value:
        tensor = self.table.tensors[index]
        self.values[index] = value
        value.name, value.source = text(tensor.name), SourceTensor(tensor_key(self.index, index))
        value.is_variable = bool(tensor.isVariable)
        value.tflite_table = tensor
        if named := {field: self._value(i) for field, i in referenced_tensors(tensor).items()}:
            if blocks := _blocks(value, tensor.quantization.details, named):
                quantization = Quantization.blockwise(blocks, value.rank - 1)
                value.type = replace(value.type, quantization=quantization)
            else:
                value.quantization_tensors = named
        return value

    def _input(self, index: int) -> Value:
        value = self._value(index)
        has_content = value.producer or value.is_stored
        is_given = value is ABSENT or value.is_variable or index in self._graph_inputs
        if not (has_content or is_given):
            raise damaged(f"the tensor {value.name!r} is read, but has no data and is not computed")
        return value

    def _value(self, index: int) -> Value:
        """A tensor that no operator has written is a constant, a variable or scratch space."""
        if index in self.values:
            return self.values[index]
        tensor = self.table.tensors[index]
        type = _declared_type(tensor).with_shape(listed(tensor.shape))
        raw = self.model.buffers[tensor.buffer].data
        raw = np.zeros(0, np.uint8) if raw is None else raw
        count = math.prod(listed(tensor.shape))
        if not raw.size and count:
            return self._bind(index, Value(type))
        if tensor.isVariable:
            return self._bind(index, Value(type, initial_state=raw))
        if tensor.sparsity:
            return self._bind(index, Value(type, sparse=Sparse(raw, tensor.sparsity)))
        if not type.dtype.is_numeric:
            return self._bind(index, Value(type, serialized=raw))
        if any(size < 0 for size in listed(tensor.shape)) or type.dtype.bytes_for(count) > raw.size:
            raise damaged(f"the data of {text(tensor.name)!r} does not fill its shape")
        data = unpack(raw, type.dtype, count).reshape(listed(tensor.shape))
        return self._bind(index, self.build.constant(data, type.quantization))

    def _add_operator(self, operator: Any) -> None:
        code = self.model.operatorCodes[operator.opcodeIndex]
        inputs = [self._input(index) for index in operator.inputs]
        results = [self.table.tensors[index] for index in operator.outputs]
        name = text(results[0].name) if results else ""
        self.build.origin = Origin(name or f"{operator_label(code)}_{len(self.graph)}")
        try:
            node = self._canonical(operator, builtin_name(code), inputs, results)
        except NotModelled:
            node = self._opaque(operator, code, inputs, results)
        except ShapeError as error:
            # Our rules may be stricter than a kernel, so LiteRT has the last word.
            if not self.litert_accepts():
                raise CompileError(
                    ErrorCode.INVALID_MODEL,
                    f"{operator_label(code)} {self.build.origin.name!r} is not valid: {error}. "
                    "Check `input_shapes`, or export the model again.",
                ) from error
            node = self._opaque(operator, code, inputs, results)
        for index, value in zip(operator.outputs, node.outputs, strict=True):
            self._bind(index, value)

    def _canonical(self, operator: Any, name: str, inputs: list[Value], results: list[Any]) -> Node:
        tensors = [self.table.tensors[i] for i in operator.inputs if i >= 0] + results
        if not results or listed(operator.intermediates) or not inputs:
            raise NotModelled
        if not all(_is_plain(tensor, name) for tensor in tensors):
            raise NotModelled
        if name == "RESHAPE" and (len(inputs) == 1 or inputs[1].type.rank != 1):
            target = listed(getattr(operator.builtinOptions, "newShape", None))
            inputs = [inputs[0], self.build.ints([] if target == [0] else target)]
        op, inputs = decode(name, operator.builtinOptions, inputs, DTYPES[results[0].type])
        if op == ops.Squeeze(()) and inputs[0].type.is_static:
            op = ops.Squeeze(tuple(axis for axis, dim in enumerate(inputs[0].shape) if dim == 1))
        try:
            node = self.build.node(op, inputs)
        except TypeError as error:
            raise ShapeError(f"it cannot take {len(operator.inputs)} inputs") from error
        if len(node.outputs) != len(results):
            self.graph.remove_node(node)
            raise ShapeError(f"it cannot give {len(results)} outputs")
        for output, tensor in zip(node.outputs, results, strict=True):
            declared = _declared_type(tensor).with_shape(output.shape)
            if declared != output.type:
                output.type, output.content = declared, None
        return node

    def _opaque(self, operator: Any, code: Any, inputs: list[Value], results: list[Any]) -> Node:
        called = tuple(self.graphs[index] for index in called_subgraphs(operator))
        by_data = builtin_name(code) in _DATA_DEPENDENT or bool(called)
        if self._never_resizes and (called or builtin_name(code) == "READ_VARIABLE"):
            by_data = False
        fixed_inputs = all(value.type.is_static for value in inputs if value is not ABSENT)
        types = tuple(
            _declared_type(tensor)
            if -1 in _signature_of(tensor) or (fixed_inputs and not by_data)
            else _open_type(tensor)
            for tensor in results
        )
        scratch = tuple(self._value(index) for index in listed(operator.intermediates))
        op = ops.Opaque(operator_label(code), code, operator, types, called, scratch)
        return self.build.node(op, inputs)


def _blocks(weights: Value, details: Any, named: Mapping[str, Value]) -> Blocks | None:
    """None for what `Blocks` cannot express, such as tiles or scales that are computed."""
    if not isinstance(details, schema.BlockwiseQuantizationT) or listed(details.blockShape):
        return None
    scales, zero_points = named.get("scales", ABSENT), named.get("zeroPoints", ABSENT)
    if weights.data is None or scales.data is None:
        return None
    if any(part.data is None or part.type.quantization for part in named.values()):
        return None
    if not weights.rank or scales.data.size * details.blockSize != weights.data.size:
        return None
    return Blocks(details.blockSize, scales.data, zero_points.data)


def _is_plain(tensor: Any, operator: str) -> bool:
    dtype = DTYPES[tensor.type]
    if tensor.isVariable or (tensor.quantization and tensor.quantization.details):
        return False
    if tensor.sparsity and operator != "DENSIFY":
        return False
    if dtype is DType.FLOAT16:
        return operator in ("DEQUANTIZE", "DENSIFY", "CAST")
    return dtype.in_numpy


def _signature_of(tensor: Any) -> list[int]:
    return listed(tensor.shapeSignature) or listed(tensor.shape)


def _declared_type(tensor: Any) -> TensorType:
    shape = tuple(dim if dim >= 0 else unknown() for dim in _signature_of(tensor))
    table, quantization = tensor.quantization, None
    if table and (scales := listed(table.scale)):
        zero_points = tuple(listed(table.zeroPoint))
        quantization = Quantization(tuple(scales), zero_points, table.quantizedDimension)
    # Old files write a scalar and an unknown rank alike.
    return TensorType(DTYPES[tensor.type], shape, quantization, bool(shape or tensor.hasRank))


def _open_type(tensor: Any) -> TensorType:
    declared = _declared_type(tensor)
    return replace(declared, shape=tuple(unknown() for _ in declared.shape))
