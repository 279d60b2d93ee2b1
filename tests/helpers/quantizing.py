"""Quantizes graphs built in the IR, and checks the files without any of the quantizer's code."""

import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from ai_edge_litert.schema_py_generated import TensorType

from compiler_core.backends.capabilities import UNRESTRICTED
from compiler_core.backends.nnapi.backend import NnapiBackend
from compiler_core.devices.knobs import enabled_passes
from compiler_core.quantize import stage
from compiler_core.quantize.calibration import calibrate
from compiler_core.quantize.prepare import prepare
from compiler_core.quantize.trials import Bench, Data
from compiler_core.reporting.passlog import PassLog, describe
from compiler_core.settings.quantization import QuantizationSettings
from compiler_core.uploads.limits import Limits
from compiler_core.verify.samples import Samples
from tests.helpers import litert
from tests.helpers.nets import write_module

NO_BUDGET = {"min_snr_db": 0, "min_top1_agreement": 0}

_LAYERS = {"CONV_2D": (0, 1, 2), "DEPTHWISE_CONV_2D": (0, 1, 2), "FULLY_CONNECTED": (0, 1, 2)}
_LAYERS["TRANSPOSE_CONV"] = (2, 1, 3)
_FIXED = {"LOGISTIC": (1 / 256, -128), "SOFTMAX": (1 / 256, -128), "TANH": (1 / 128, 0)}
_FIXED |= {"L2_NORMALIZATION": (1 / 128, 0), "LOG_SOFTMAX": (16 / 256, 127)}
_SAME_SCALE = {"AVERAGE_POOL_2D", "MAX_POOL_2D", "CONCATENATION", "RESHAPE", "RESIZE_BILINEAR"}
_SAME_SCALE |= {"SPACE_TO_DEPTH", "PAD", "PADV2", "GATHER", "TRANSPOSE", "SLICE", "SQUEEZE"}
_SAME_SCALE |= {"MAXIMUM", "MINIMUM", "BATCH_TO_SPACE_ND", "SPACE_TO_BATCH_ND", "PACK", "SPLIT"}


@dataclass
class Quantized:
    exact: Path
    model: Path
    report: dict
    log: PassLog

    @property
    def operators(self):
        return litert.operators(self.model)

    @property
    def precisions(self):
        return [layer["precision"] for layer in self.report["layers"]]

    def snr(self, inputs, output="y0", part=...):
        """The worse of the two sets of kernels, in dB."""
        want = litert.run(self.exact, inputs)[output][part]
        gots = (litert.run(self.model, inputs, xnnpack=x)[output][part] for x in (False, True))
        return min(snr(want, got) for got in gots)


def snr(want, got):
    assert want.shape == got.shape
    return 10 * np.log10(np.square(want).sum() / (np.square(want - got).sum() + 1e-30))


def noise(module, count=None, seed=0):
    """`count` samples for each input; or one set of inputs, with a batch of 16 if it is open."""
    random = np.random.default_rng([seed, count or 0])

    def array(value):
        shape = [dim if isinstance(dim, int) else 1 if count else 16 for dim in value.shape]
        return random.normal(size=[count, *shape] if count else shape).astype(np.float32)

    return {name: array(value) for s in module.signatures for name, value in s.input_values.items()}


def calibrated(module, tmp_path, samples=None):
    samples = samples or noise(module, 60)
    data = Data.split(
        lambda indices: ({name: array[i] for name, array in samples.items()} for i in indices),
        len(samples["x0"]),
        module.signatures[0],
    )
    bench = Bench(module, {"main": data}, tmp_path)
    prepared, rules = prepare(bench, QuantizationSettings(mode="int8"), [], UNRESTRICTED, PassLog())
    return calibrate(prepared, bench), rules


def quantize(
    module, tmp_path, samples=None, for_nnapi=False, imported=None, device=None, **settings
):
    folder, log = Path(tempfile.mkdtemp(dir=tmp_path)), PassLog()
    if samples is not None:
        np.savez(folder / "samples.npz", **samples)
        samples = Samples(folder / "samples.npz", module, Limits(), folder)
    asked, passes = QuantizationSettings(**settings), enabled_passes({})
    stage.check_request(module, asked, samples)
    assert stage.is_wanted(module, asked)
    target = NnapiBackend.capabilities if for_nnapi else UNRESTRICTED
    result, section = stage.quantize(
        module, asked, samples, log, folder, passes, target, imported, device=device
    )
    assert_the_log_explains(module, result, log)
    exact = write_module(module, folder / "exact.tflite")
    assert_follows_the_specification(model := write_module(result, folder / "model.tflite"))
    return Quantized(exact, model, section.to_json(), log)


def assert_the_log_explains(before, after, log):
    """Taking away the nodes that the log removes, and adding those it adds, gives the result."""

    def kind(node):
        dtypes = (type.split("[")[0] for type in node["outputs"])
        return node["op"], str(node["attributes"]), *dtypes

    if after is before:
        return
    nodes = Counter(kind(describe(node)) for node in before.nodes())
    for event in (event for event in log.events if event["event"] == "rewrote"):
        nodes.subtract(kind(node) for node in event["before"] if node["op"] != "Return")
        nodes.update(kind(node) for node in event["after"])
    assert nodes == Counter(kind(describe(node)) for node in after.nodes())


def assert_follows_the_specification(path):
    model, names = litert.tables(path), iter(litert.operators(path))
    for graph in model.subgraphs:
        for operator, name in zip(graph.operators, names, strict=False):
            inputs = [graph.tensors[index] for index in operator.inputs]
            output = graph.tensors[operator.outputs[0]]
            if output.type not in (TensorType.INT8, TensorType.INT16):
                continue
            (scale,), (zero,) = _parameters(output)
            assert scale > 0 and (
                -128 <= zero <= 127 if output.type == TensorType.INT8 else not zero
            )
            if name in _FIXED:
                assert (scale, zero) == (
                    _FIXED[name] if output.type == TensorType.INT8 else (2**-15, 0)
                )
            if name in _SAME_SCALE:
                assert all(
                    _parameters(x) == ([scale], [zero]) for x in inputs if x.type == output.type
                )
            if name in _LAYERS:
                x, weights, bias = (inputs[at] for at in _LAYERS[name])
                assert weights.type == TensorType.INT8 and not any(_parameters(weights)[1])
                assert model.buffers[weights.buffer].data.view(np.int8).min() >= -127
                wide = TensorType.INT32 if x.type == TensorType.INT8 else TensorType.INT64
                assert bias.type == wide and not any(_parameters(bias)[1])
                product = x.quantization.scale * weights.quantization.scale
                np.testing.assert_allclose(bias.quantization.scale, product, rtol=1e-6)


def _parameters(tensor):
    return tensor.quantization.scale.tolist(), tensor.quantization.zeroPoint.tolist()
