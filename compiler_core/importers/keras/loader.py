"""Loads a Keras model, and traces it for inference."""

import time
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from compiler_core.errors import CompileError, ErrorCode, excerpt, listed
from compiler_core.importers.interface import Found
from compiler_core.importers.keras.eager import EagerRunner
from compiler_core.importers.keras.files import MALFORMED, Configuration, read_configuration
from compiler_core.importers.keras.libraries import KERAS_2, KERAS_3, Library
from compiler_core.importers.keras.open_flags import judge_open_flags
from compiler_core.importers.keras.open_sizes import deciding_at_run_time
from compiler_core.importers.keras.scopes import name_layers, recording_scopes
from compiler_core.importers.keras.screening import can_stand_in_for, screen
from compiler_core.importers.keras.stand_ins import replace_layers
from compiler_core.importers.keras.upgrades import assumptions, upgrade
from compiler_core.importers.outline import Outline
from compiler_core.importers.source import RefusedNodes, Source, input_shape
from compiler_core.importers.tensorflow.convert import Pins, convert
from compiler_core.importers.tensorflow.flatten import FlatGraph
from compiler_core.importers.tensorflow.nodes import Ref
from compiler_core.importers.tensorflow.program import Entry, Program, cut
from compiler_core.ir import Array
from compiler_core.settings import Settings
from compiler_core.uploads.limits import Limits


def load(found: Found, settings: Settings, limits: Limits, scratch: Path) -> Source:
    configuration = read_configuration(found)
    library = KERAS_2 if configuration.is_keras_2 else KERAS_3
    assumed = assumptions(configuration, library)
    upgrade(configuration, library, settings.unsaved_flags)
    if refusal := screen(configuration, library):
        source = _load_around(refusal, configuration, library, settings, limits, scratch)
    else:
        source = _load_screened(configuration, library, settings, limits, scratch)
    source.notes += assumed
    return source


def _load_around(
    refusal: RefusedNodes,
    configuration: Configuration,
    library: Library,
    settings: Settings,
    limits: Limits,
    scratch: Path,
) -> Source:
    """The settings may cut the refused layers off, and where to cut shows only in a trace."""
    layers = (layer for layer in configuration.layers() if can_stand_in_for(layer, library))
    replaced = refusal.nodes.intersection(layer.layer for layer in layers)
    try:
        guessed = replace_layers(configuration, replaced, settings.input_shapes)
    except MALFORMED:
        raise refusal from None
    if screen(configuration, library):
        raise refusal
    try:
        source = _load_screened(configuration, library, settings, limits, scratch, replaced)
    except RefusedNodes as error:
        if error.code is not ErrorCode.UNSAFE_MODEL:
            raise
        refusal.dataflow = error.dataflow
        raise refusal from None
    except _CannotLoad:
        if guessed:
            refusal.add_advice(
                "To cut off the layer, name it in `inputs`, with the shape of its result in "
                "`input_shapes`."
            )
        raise refusal from None
    if guessed and settings.inputs:
        source.notes.append(
            f"The file does not record the result of {listed(guessed, 3)}, so it is taken to be "
            "float32 in the shape of the layer's input. `input_shapes` can state another shape."
        )
    return source


def _load_screened(
    configuration: Configuration,
    library: Library,
    settings: Settings,
    limits: Limits,
    scratch: Path,
    stand_ins: Collection[str] = (),
) -> Source:
    is_cut = bool(settings.inputs or settings.outputs)
    layer_outputs: dict[str, Ref] = {}
    started = time.perf_counter()
    try:
        model = library.load(configuration, scratch)
        notes = judge_open_flags(_layers(model), configuration.open_flags, configuration.saved_by)
        widened = _compute_in_float32(model)
        interface = _Interface(model)
        with deciding_at_run_time(model):
            if is_cut or stand_ins:
                _record_outputs(model, layer_outputs)
            with recording_scopes(_layers(model)) as scopes:
                function, entry = _trace(interface, settings.input_shapes)
    except (CompileError, MemoryError):
        raise
    except Exception as error:  # Keras raises every kind for a file that it dislikes.
        raise _CannotLoad(error, configuration.saved_by) from error
    graph_def, variables = _with_captures(function.graph, add_shapes=is_cut)
    framework_seconds = time.perf_counter() - started
    graph = FlatGraph(graph_def, limits)
    entry = cut(graph, entry, settings, layer_outputs)
    program = Program("keras", graph, [entry], lambda v: variables[v.name], lambda _: variables)
    program.aliases = layer_outputs
    source = convert(program, settings)
    name_layers(source.nodes, scopes)
    source.framework_seconds = framework_seconds
    source.notes += notes
    if not (is_cut or stand_ins):  # Keras cannot run a part of a model.
        source.reference = EagerRunner(model, interface.call, source.reference)
    if widened:
        source.notes.append(
            f"The layers {listed(widened, 3)} have a mixed-precision policy. The artifact, and the "
            "reference that verified it, compute them in float32, as their weights are stored."
        )
    return source


def outline(found: Found, limits: Limits, scratch: Path) -> Outline:
    """The layers by class. Inputs and outputs are known only once the model has loaded."""
    return Outline("keras", [], Counter(layer.kind for layer in read_configuration(found).layers()))


class _CannotLoad(CompileError):
    def __init__(self, error: BaseException, saved_by: str) -> None:
        while error.__context__:  # The outer errors only repeat the whole configuration.
            error = error.__context__
        super().__init__(
            ErrorCode.INVALID_MODEL,
            f"Keras cannot load or call this model, saved by version {saved_by!r} "
            f"({excerpt(error, 300)}). Check `input_shapes`, and that the model starts with an "
            "Input layer. Or export a SavedModel with the Keras that saved it, and upload that.",
        )


class _Interface:
    """Calls a model with named inputs, for named outputs."""

    def __init__(self, model: Any) -> None:
        self.model = model
        is_sequential = isinstance(model, keras.Sequential)
        is_single = is_sequential and len(model.inputs) == 1
        self._structure = model.inputs[0] if is_single else model.input
        names = _names(self._structure, [tensor.name for tensor in model.inputs])
        self.inputs = dict(zip(names, model.inputs, strict=True))
        self._layer_names = (
            [model.layers[-1].name] * len(model.outputs) if is_sequential else model.output_names
        )

    def call(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        tensors = [tf.convert_to_tensor(inputs[name]) for name in self.inputs]
        outputs = self.model(keras.tree.pack_sequence_as(self._structure, tensors), training=False)
        declared = zip(keras.tree.flatten(outputs), self.model.outputs, strict=True)
        results = [tf.cast(y, tf.float16) if spec.dtype == "float16" else y for y, spec in declared]
        return dict(zip(_names(outputs, self._layer_names), results, strict=True))


def _trace(interface: _Interface, pins: Pins) -> tuple[Any, Entry]:
    """At the pinned sizes, since a layer may do something else where it knows a size."""
    output_names: list[str] = []

    def call(*inputs: Any) -> Any:
        outputs = interface.call(dict(zip(interface.inputs, inputs, strict=True)))
        output_names[:] = outputs
        return list(outputs.values())

    specs = []
    for name, tensor in interface.inputs.items():
        declared = [-1 if size is None else size for size in tensor.shape]
        shape = input_shape(name, declared, pins.get(name))
        specs.append(
            tf.TensorSpec([d if isinstance(d, int) else None for d in shape], tensor.dtype)
        )
    function = tf.function(call, autograph=False).get_concrete_function(*specs)
    sides = (list(interface.inputs), function.inputs), (output_names, function.outputs)
    inputs, outputs = (
        {name: Ref.parse(tensor.name) for name, tensor in zip(names, tensors, strict=False)}
        for names, tensors in sides
    )
    return function, Entry("serving_default", inputs, outputs)


def _names(structure: Any, defaults: list[str]) -> list[str]:
    """A dictionary's keys, else the layers' names, numbered where they repeat."""
    paths = [path for path, _ in keras.tree.flatten_with_path(structure)]
    names: dict[str, None] = {}
    for position, (path, default) in enumerate(zip(paths, defaults, strict=True)):
        name = "_".join(map(str, path)) if isinstance(structure, dict) else default
        while name in names:
            name += f"_{position}"
        names[name] = None
    return list(names)


def _layers(model: Any) -> Iterator[Any]:
    for layer in getattr(model, "layers", ()):
        yield layer
        yield from _layers(layer)


def _compute_in_float32(model: Any) -> list[str]:
    """Mixed precision speeds up training on a GPU; LiteRT's CPU kernels have no half precision."""
    mixed = [x for x in (model, *_layers(model)) if x.dtype_policy.name.startswith("mixed_")]
    for layer in mixed:
        for part in layer._flatten_layers():
            if isinstance(part, keras.Layer):
                part.dtype_policy = "float32"
            else:
                part._set_dtype_policy("float32")
    return [layer.name for layer in mixed if layer is not model]


def _record_outputs(model: Any, outputs: dict[str, Ref]) -> None:
    """Have each layer note the tensor that it gives, so that users can cut at a layer's name."""

    def record(layer: Any, call: Any, *args: Any, **kwargs: Any) -> Any:
        result = call(*args, **kwargs)
        for port, tensor in enumerate(keras.tree.flatten(result)):
            if tf.is_symbolic_tensor(tensor):
                outputs[str(Ref(layer.name, port))] = Ref.parse(tensor.name)
        return result

    for layer in dict.fromkeys(_layers(model)):
        layer.call = partial(record, layer, layer.call)


def _with_captures(graph: Any, add_shapes: bool) -> tuple[Any, dict[str, Array]]:
    """The traced GraphDef, with variables and constants where it had placeholders for them."""
    graph_def, variables = graph.as_graph_def(add_shapes=add_shapes), {}
    by_handle = {id(variable.handle): variable for variable in graph.variables}
    protos = {proto.name: proto for proto in graph_def.node}
    for outside, placeholder in graph.captures:
        proto = protos[placeholder.op.name]
        if (variable := by_handle.get(id(outside))) is not None:
            # A view of the variable's memory, which the reference too takes without a copy.
            proto.op, variables[proto.name] = "VarHandleOp", np.asarray(variable.value())
            proto.attr["dtype"].type = variable.dtype.as_datatype_enum
            proto.attr["shape"].shape.CopyFrom(variable.shape.as_proto())
        elif proto.op == "Placeholder" and outside.dtype != tf.resource:
            proto.op = "Const"
            proto.attr.pop("shape", None)
            proto.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(outside.numpy()))
    return graph_def, variables
