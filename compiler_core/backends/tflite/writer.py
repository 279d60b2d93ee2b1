"""A legalized module to the tables of a TFLite file."""

import copy
from collections.abc import Hashable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from compiler_core import ops
from compiler_core.backends.tflite.codec import encode
from compiler_core.backends.tflite.container import write_model
from compiler_core.backends.tflite.schema import TYPE_CODES, VERSION, listed, schema
from compiler_core.backends.tflite.versions import operator_version
from compiler_core.ir import ABSENT, Array, Blocks, Builder, Graph, Module, Node, Signature, Value
from compiler_core.ir.pool import ArrayPool, fingerprint

_LAST_ONE_BYTE_CODE = 127


@dataclass
class Written:
    """A TFLite file, and where each value of its module went."""

    path: Path
    tables: Any
    # Subgraph and tensor index.
    locations: dict[Value, tuple[int, int]]


def write_tflite(module: Module, path: Path) -> Written:
    model = _ModelWriter(module)
    write_model(model.tables, path, module.attachments)
    return Written(path, model.tables, model.locations)


class _ModelWriter:
    def __init__(self, module: Module) -> None:
        self.tables = schema.ModelT(
            version=VERSION,
            description=module.description,
            operatorCodes=[],
            buffers=[schema.BufferT()],
        )
        self.locations: dict[Value, tuple[int, int]] = {}
        self.graph_indices = {graph: index for index, graph in enumerate(module.graphs)}
        self._buffers = ArrayPool[int]()
        self._codes: dict[Hashable, int] = {}
        self.tables.subgraphs = [_GraphWriter(self, graph).table for graph in self.graph_indices]
        self.tables.signatureDefs = [self._signature(s) for s in module.signatures]
        self._add_metadata(module.metadata)

    def buffer(self, array: Array | None) -> int:
        """Equal arrays share one buffer, which is how signatures share their weights."""
        if array is None or not array.size:
            return 0
        index = self._buffers.first(array, len(self.tables.buffers))
        if index == len(self.tables.buffers):
            self.tables.buffers.append(schema.BufferT(data=array))
        return index

    def operator_code(self, builtin: int, version: int, custom: bytes | None = None) -> int:
        key = builtin, version, custom
        if key not in self._codes:
            self._codes[key] = len(self._codes)
            self.tables.operatorCodes.append(
                schema.OperatorCodeT(min(builtin, _LAST_ONE_BYTE_CODE), custom, version, builtin)
            )
        return self._codes[key]

    def _signature(self, signature: Signature) -> Any:
        index = self.graph_indices[signature.graph]
        subgraph = self.tables.subgraphs[index]
        return schema.SignatureDefT(
            inputs=[
                schema.TensorMapT(k.encode(), subgraph.inputs[i])
                for k, i in signature.inputs.items()
            ],
            outputs=[
                schema.TensorMapT(k.encode(), subgraph.outputs[i])
                for k, i in signature.outputs.items()
            ],
            signatureKey=signature.key.encode(),
            subgraphIndex=index,
        )

    def _add_metadata(self, metadata: list[tuple[str, bytes]]) -> None:
        entries = [(name, self.buffer(np.frombuffer(data, np.uint8))) for name, data in metadata]
        self.tables.metadata = [schema.MetadataT(*entry) for entry in entries if entry[0]] or None
        self.tables.metadataBuffer = [index for name, index in entries if not name] or None


class _GraphWriter:
    def __init__(self, model: _ModelWriter, graph: Graph) -> None:
        self._model, self._index = model, model.graph_indices[graph]
        self._builder = Builder(graph)
        self._operands: dict[Hashable, Value] = {}
        self._interface = dict(zip(graph.outputs, graph.output_names, strict=True))
        self._interface |= {value: value.name for value in graph.inputs}
        self._names = dict.fromkeys(self._interface.values(), 0)
        self.table = schema.SubGraphT(name=graph.name, tensors=[])
        self.table.debugMetadataIndex = graph.debug_metadata_index
        self.table.inputs = [self._tensor(value) for value in graph.inputs]
        self.table.operators = [self._operator(node) for node in graph.ordered()]
        self.table.outputs = [self._tensor(value) for value in graph.outputs]

    def _operator(self, node: Node) -> Any:
        if isinstance(node.op, ops.Opaque):
            table, code = copy.copy(node.op.table), node.op.code
            number = max(code.builtinCode, code.deprecatedBuiltinCode)
            table.opcodeIndex = self._model.operator_code(number, code.version, code.customCode)
            table.inputs = [self._tensor(value) for value in node.inputs]
            table.intermediates = [self._tensor(value) for value in node.op.intermediates] or None
        else:
            assert node.op.builtin is not None, f"{node} was not legalized"
            options, inputs = encode(node)
            number = getattr(schema.BuiltinOperator, node.op.builtin.name)
            table = schema.OperatorT(self._model.operator_code(number, operator_version(node)))
            table.inputs = [self._tensor(self._as_value(operand)) for operand in inputs]
            for field, called in zip(node.op.builtin.subgraphs, node.op.subgraphs, strict=True):
                setattr(options, field, self._model.graph_indices[called])
            if options is not None:
                table.builtinOptions = options
                table.builtinOptionsType = getattr(
                    schema.BuiltinOptions, f"{node.op.builtin.options}Options"
                )
        table.outputs = [self._tensor(value) for value in node.outputs]
        return table

    def _as_value(self, operand: Value | Array) -> Value:
        if isinstance(operand, Value):
            return operand
        return self._operands.setdefault(fingerprint(operand), self._builder.constant(operand))

    def _tensor(self, value: Value) -> int:
        if value is ABSENT:
            return -1
        if value not in self._model.locations:
            self._model.locations[value] = self._index, len(self.table.tensors)
            table = copy.copy(value.tflite_table) or schema.TensorT(hasRank=True)
            self.table.tensors.append(table)
            table.name = self._name(value)
            table.type = TYPE_CODES[value.dtype]
            table.buffer = self._model.buffer(value.encoded if value.data is None else value.data)
            table.isVariable = value.is_variable
            _set_shape(table, value)
            self._set_quantization(table, value)
        return self._model.locations[value][1]

    def _name(self, value: Value) -> str:
        if value in self._interface:
            return self._interface[value]
        name = value.name
        while name and name in self._names:
            self._names[value.name] += 1
            name = f"{value.name}_{self._names[value.name]}"
        self._names[name] = 0
        return name

    def _set_quantization(self, table: Any, value: Value) -> None:
        if value.quantization_tensors:
            table.quantization = copy.deepcopy(table.quantization)
            for field, referenced in value.quantization_tensors.items():
                setattr(table.quantization.details, field, self._tensor(referenced))
        quantization = value.type.quantization
        if quantization and quantization.blocks:
            assert quantization.axis == value.rank - 1, "TFLite's blocks run along the last axis"
            table.quantization = self._blockwise(value, quantization.blocks)
        elif quantization:
            table.quantization = copy.copy(table.quantization or schema.QuantizationParametersT())
            table.quantization.scale = np.array(quantization.scales, np.float32)
            table.quantization.zeroPoint = np.array(quantization.zero_points, np.int64)
            table.quantization.quantizedDimension = quantization.axis

    def _blockwise(self, value: Value, blocks: Blocks) -> Any:
        """The scales and zero points are tensors of their own, which no operator reads."""

        def tensor(array: Array | None, role: str) -> int:
            if array is None:
                return -1
            constant = self._builder.constant(array)
            constant.name = f"{value.name}/{role}"
            return self._tensor(constant)

        uploaded = value.tflite_table.quantization if value.from_tflite else None
        table = copy.copy(uploaded) or schema.QuantizationParametersT()
        table.detailsType = schema.QuantizationDetails.BlockwiseQuantization
        table.details = schema.BlockwiseQuantizationT(
            tensor(blocks.scales, "scales"), tensor(blocks.zero_points, "zero_points"), blocks.size
        )
        return table


def _set_shape(table: Any, value: Value) -> None:
    """An open dimension is stored as 1 and marked -1, unless the source file said otherwise."""
    if not value.type.ranked:
        return
    shape = list(listed(table.shape))
    signature = list(listed(table.shapeSignature) or shape)
    if not len(shape) == len(signature) == value.rank:
        shape, signature = [1] * value.rank, [-1] * value.rank
    for axis, dim in enumerate(value.shape):
        if isinstance(dim, int):
            shape[axis] = signature[axis] = dim
    table.shape, table.shapeSignature = shape, signature if -1 in signature else None
