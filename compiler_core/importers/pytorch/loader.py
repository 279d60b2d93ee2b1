"""Loads a PyTorch program: read it, screen it, then lower it call by call."""

import math
from collections import Counter
from functools import partial
from typing import Any

import torch

from compiler_core import ops
from compiler_core.errors import CompileError, ErrorCode
from compiler_core.importers.outline import Outline, SignatureOutline
from compiler_core.importers.pytorch.aliases import Aliases, Needs, needs_of
from compiler_core.importers.pytorch.archive import Archive
from compiler_core.importers.pytorch.dataflow import dataflow
from compiler_core.importers.pytorch.example import checked_example
from compiler_core.importers.pytorch.interface import (
    Interface,
    choose_interface,
    interface_type,
    stated,
)
from compiler_core.importers.pytorch.program import Body, Meta, Program, Ref, computed_as, type_name
from compiler_core.importers.pytorch.reader import read_program
from compiler_core.importers.pytorch.reference import PyTorchRunner, Wanted
from compiler_core.importers.pytorch.scope import Import, Scope
from compiler_core.importers.pytorch.sizes import Sizes
from compiler_core.importers.pytorch.training import refuse_training_mode
from compiler_core.importers.pytorch.weights import Weights
from compiler_core.importers.source import Source, unlisted_inputs, unsupported
from compiler_core.ir import Builder, DType, Graph, Module, Origin, Signature, TensorType, Value
from compiler_core.ops import compose
from compiler_core.settings import Settings
from compiler_core.uploads.limits import Limits

FORMAT, SIGNATURE = "pt2", "serving_default"

# TFLite counts a tensor's elements in int32.
_MAX_ELEMENTS = 2**31 - 1
_REMEDY = "Write those lines with other operators."


def load(archive: Archive, settings: Settings, limits: Limits) -> Source:
    torch.set_num_threads(1)  # Verification runs the artifact on the other cores.
    program = read_program(archive, limits)
    interface = choose_interface(program, settings.inputs, settings.outputs)
    sizes = Sizes(interface.inputs, program, settings.input_shapes)
    aliases = Aliases(interface.body, interface.inputs)
    needs = _screened_needs(program, interface, aliases)
    shared = Import(sizes, limits)
    for call in program.body.nested_calls():
        shared.nodes.mark(call.label, call.operator)
    graph = _MainGraph(program, interface, Weights(archive), shared).lower(aliases, needs)
    signature = Signature.of(SIGNATURE, graph)
    signature.size_ranges = sizes.ranges()
    signature.narrows_float64 = any(m.dtype is torch.float64 for m in interface.body.metas.values())
    module = Module([signature])
    module.drop_unused_nodes()
    wanted = {
        name: Wanted(interface.outputs[name].source, value.dtype.numpy)
        for name, value in signature.output_values.items()
    }
    example = checked_example(archive, program)
    return Source(
        FORMAT,
        module,
        PyTorchRunner(archive, wanted, sizes.check, example=example),
        reads_shapes=not needs.names.isdisjoint(interface.inputs),
        notes=[*interface.notes, *sizes.notes(), *_precision_notes(interface.body, needs)],
        example=example.inputs if example else None,
        nodes=shared.nodes,
        dataflow=partial(dataflow, program, interface, needs.calls),
    )


def outline(archive: Archive, limits: Limits) -> Outline:
    program = read_program(archive, limits)
    interface, metas = choose_interface(program), program.body.metas
    inputs = [stated(name, meta) for name, meta in interface.inputs.items()]
    outputs = [
        stated(name, metas.get(each.argument.name) if isinstance(each.argument, Ref) else None)
        for name, each in interface.outputs.items()
    ]
    operators = Counter(call.operator for call in program.body.nested_calls())
    return Outline(FORMAT, [SignatureOutline(SIGNATURE, inputs, outputs)], operators)


def _screened_needs(program: Program, interface: Interface, aliases: Aliases) -> Needs:
    arguments = (output.argument for output in interface.outputs.values())
    wanted = [argument.name for argument in arguments if isinstance(argument, Ref)]
    if not interface.outputs:
        raise CompileError(
            ErrorCode.UNSUPPORTED_MODEL, "The program returns no tensor. Make `forward` return one."
        )
    needs = needs_of(wanted, interface.body, aliases, interface.inputs, program.stored)
    if missing := [x for x in program.inputs if x in needs.names and x not in interface.inputs]:
        raise unlisted_inputs(interface.inputs, missing)
    refuse_training_mode(needs.calls)
    for name, meta in interface.body.metas.items():
        count = math.prod(size for size in meta.sizes if isinstance(size, int))
        if count > _MAX_ELEMENTS and (name in needs.names or name in interface.inputs):
            raise CompileError(
                ErrorCode.LIMIT_EXCEEDED,
                f"The tensor {name!r} has more than the {_MAX_ELEMENTS:,} elements that a TFLite "
                "tensor can hold. Export the model with smaller sizes.",
            )
    return needs


def _precision_notes(body: Body, needs: Needs) -> list[str]:
    dtypes = {meta.dtype for name, meta in body.metas.items() if name in needs.names}
    others = sorted(map(type_name, dtypes & {torch.float16, torch.bfloat16, torch.float64}))
    return [f"Its {' and '.join(others)} tensors are computed in float32."] if others else []


class _MainGraph:
    def __init__(
        self, program: Program, interface: Interface, weights: Weights, shared: Import
    ) -> None:
        self._program, self._interface = program, interface
        self._weights, self._shared = weights, shared
        self._build = Builder(Graph(SIGNATURE))
        self._metas = interface.body.metas
        # By the identity of their arrays, which tied weights share.
        self._constants: dict[int, Value] = {}

    def lower(self, aliases: Aliases, needs: Needs) -> Graph:
        build, interface = self._build, self._interface
        values = {name: self._input(name, meta) for name, meta in interface.inputs.items()}
        stored = [name for name in self._program.stored if name in needs.names]
        state = [name for name in stored if name in aliases.written_roots]
        values |= {name: self._constant(build, name) for name in stored if name not in state}
        values |= self._read_state(state)
        scope = Scope(build, interface.body, aliases, self._shared, needs.names, values)
        scope.lower_main(needs.calls)
        if self._shared.problems:
            refusal = unsupported(self._shared.problems, _REMEDY)
            refusal.dataflow = dataflow(self._program, interface, needs.calls, refusal.nodes)
            raise refusal
        for name, output in interface.outputs.items():
            build.origin = Origin(name)
            build.graph.add_output(name, self._output(output.argument, scope.read(output.argument)))
        for name in state:
            self._assign(build, name, scope.read(Ref(name)))
        return build.graph

    def _input(self, name: str, meta: Meta) -> Value:
        build = self._build
        build.origin = Origin(name)
        type = TensorType(interface_type(meta.dtype), self._shared.sizes.shape(name))
        value = build.graph.add_input(name, type)
        if name not in self._metas:  # A plain integer, which the program uses as it does sizes.
            return compose.int32(build, value)
        return (
            value if meta.dtype.is_complex else compose.cast(build, value, computed_as(meta.dtype))
        )

    def _output(self, argument: Any, result: Any) -> Value:
        value = result if isinstance(result, Value) else self._build.constant(result)
        if isinstance(argument, Ref) and argument.name in self._metas:
            return compose.cast(
                self._build, value, interface_type(self._metas[argument.name].dtype)
            )
        plain = DType.FLOAT32 if value.dtype.is_float else DType.INT64
        return value if value.dtype is DType.BOOL else compose.cast(self._build, value, plain)

    def _constant(self, build: Builder, name: str) -> Value:
        own_name = self._program.stored[name]
        array = self._weights.read(own_name, self._metas[name])
        if build is self._build and id(array) in self._constants:
            return self._constants[id(array)]
        build.origin = Origin(own_name)
        value = self._shared.constants.stored(build, array)
        value.name = own_name
        if build is self._build:
            self._constants[id(array)] = value
        return value

    def _read_state(self, names: list[str]) -> dict[str, Value]:
        """A buffer that the program writes is a variable, which starts with the saved value."""
        if not names:
            return {}
        first_call, build = Builder(Graph("initializer")), self._build
        initial = {name: self._constant(first_call, name) for name in names}
        for name, value in initial.items():
            self._assign(first_call, name, value)
        build.node(ops.CallOnce(first_call.graph), [])
        return {
            name: build(ops.ReadVariable(value.type), self._handle(build, name))
            for name, value in initial.items()
        }

    def _assign(self, build: Builder, name: str, value: Value) -> None:
        build.node(ops.AssignVariable(), [self._handle(build, name), value])

    def _handle(self, build: Builder, name: str) -> Value:
        build.origin = Origin(self._program.stored[name])
        return build(ops.VarHandle(self._program.stored[name]))
