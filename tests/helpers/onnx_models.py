"""Small ONNX models written as text, and a check of their artifacts against onnxruntime."""

import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from compiler_core.backends.tflite.emit import emit_tflite
from compiler_core.importers.loading import load_source
from compiler_core.importers.onnx.runner import onnxruntime
from compiler_core.reporting.passlog import PassLog
from compiler_core.rewrite import run_rules
from compiler_core.settings import parse_settings
from compiler_core.uploads.limits import Limits
from tests.helpers import litert
from tests.helpers.compiling import assert_close, compile_file


def model(text, inputs, constants=None, *, opset=21, outputs="y", functions=""):
    """`inputs` are arrays, or their declarations such as "float[N,3] x". `text` is the nodes."""
    if not isinstance(inputs, str):
        inputs = ", ".join(_declaration(name, array) for name, array in inputs.items())
    header = f'<ir_version: 10, opset_import: ["": {opset}, "local": 1, "com.microsoft": 1]>'
    proto = onnx.parser.parse_model(f"{header} g ({inputs}) => ({outputs}) {{{text}}} {functions}")
    for name, array in (constants or {}).items():
        array = np.asarray(array)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        proto.graph.initializer.append(numpy_helper.from_array(array, name))
    return proto


def _declaration(name, array):
    kind = onnx.TensorProto.DataType.Name(helper.np_dtype_to_tensor_dtype(array.dtype)).lower()
    return f"{kind}{list(array.shape) if array.ndim else ''} {name}"


def opened(inputs, *axes):
    """Declarations for these arrays, in which these axes of the first are open."""
    (name, first), *rest = inputs.items()
    sizes = [f"d{axis}" if axis in axes else str(size) for axis, size in enumerate(first.shape)]
    kind = _declaration(name, first).partition("[")[0]
    return ", ".join([f"{kind}[{','.join(sizes)}] {name}", *(_declaration(*pair) for pair in rest)])


def call(operator, inputs="x", outputs="y", **attributes):
    """One node as text."""
    stated = [f"{k} = {v!r}".replace("'", '"') for k, v in attributes.items() if v is not None]
    return f"{outputs} = {operator} {'<' + ', '.join(stated) + '>' if stated else ''} ({inputs})"


def saved(proto, folder):
    path = Path(tempfile.mkdtemp(dir=folder), "model.onnx")
    onnx.save(proto, path)
    return path


def source_outputs(proto, inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options)
    names = [slot.name for slot in proto.graph.output]
    return dict(zip(names, session.run(names, inputs), strict=True))


def check(folder, proto, *calls, tolerance=1e-4, **settings):
    """Compile with the first call as the sample. Every call must then agree with onnxruntime."""
    samples = {f"0/{name}": array for name, array in calls[0].items()}
    compiled = compile_file(saved(proto, folder), samples, **settings)
    for inputs in calls:
        expected = source_outputs(proto, inputs)
        for xnnpack in (False, True):
            actual = litert.run(compiled.model, inputs, xnnpack=xnnpack)
            assert actual.keys() == expected.keys()
            for name, array in expected.items():
                assert_close(actual[name], array, tolerance)
    return compiled


def converted(folder, proto):
    return converted_file(saved(proto, folder))


def converted_file(path):
    """The path of the artifact, after the default passes but with no verification."""
    settings, artifact = parse_settings({}), path.with_name(f"{path.name}.tflite")
    module = load_source(path, settings, Limits(), path.parent).module
    passes = settings.passes
    run_rules(module, passes, PassLog())
    emit_tflite(module, artifact, PassLog())
    return artifact
