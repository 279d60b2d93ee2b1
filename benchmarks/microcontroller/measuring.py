"""Makes files with both converters, and measures them with none of Graphkiln's code."""

import csv
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema

from compiler_core.pipeline import compile_model
from compiler_core.settings import parse_settings

_RUN = """
import sys
from tflite_micro.python.tflite_micro import runtime
model = runtime.Interpreter.from_file(sys.argv[1], arena_size=2**26)
model.invoke()
model.print_allocations()
"""


def graphkiln_file(
    model: Path, samples: np.ndarray | None = None, **settings: Any
) -> tuple[Path, dict[str, Any]]:
    """The file and its report. It is written beside `model`."""
    out, given = Path(tempfile.mkdtemp(dir=model.parent)), None
    if samples is not None:
        np.save(given := out / "samples.npy", samples)
    asked = parse_settings({"device": "microcontroller", **settings})
    return out / "model.tflite", compile_model(model, out, asked, given)


def tensorflow_file(model: Any, folder: Path, samples: np.ndarray | None = None) -> Path:
    """With a batch of 1. Given samples, all of it is int8, its inputs and outputs too."""
    saved = Path(tempfile.mkdtemp(dir=folder))
    spec = tf.TensorSpec((1, *model.input_shape[1:]))
    if isinstance(model, keras.Model):
        model.export(saved, input_signature=[spec], verbose=False)
    else:  # It is Keras 2's.
        tf.saved_model.save(model, saved, tf.function(model).get_concrete_function(spec))
    converter = tf.lite.TFLiteConverter.from_saved_model(str(saved))
    if samples is not None:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = lambda: ([sample[None]] for sample in samples)
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
        converter.inference_input_type = converter.inference_output_type = tf.int8
    (path := saved / "model.tflite").write_bytes(converter.convert())
    return path


def arena_bytes(path: Path) -> int:
    """What the interpreter has allocated after one call."""
    ran = subprocess.run([sys.executable, "-c", _RUN, path], capture_output=True, check=True)
    (total,) = re.findall(rb"Arena allocation total (\d+) bytes", ran.stderr)
    return int(total)


@dataclass(frozen=True)
class OnNpu:
    cpu_operators: int
    cycles: int
    # Vela keeps a plan of the arena that it finds in its input, though that no longer fits.
    has_own_plan: bool


def vela(path: Path) -> OnNpu:
    """Vela's estimate for an Ethos-U55 with 128 MACs."""
    out = Path(tempfile.mkdtemp(dir=path.parent))
    options = ["--accelerator-config=ethos-u55-128", f"--output-dir={out}"]
    command = [sys.executable, "-m", "ethosu.vela", path, *options]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    (on_cpu,) = re.findall(r"CPU operators = (\d+)", printed)
    (summary,), (compiled,) = out.glob("*.csv"), out.glob("*.tflite")
    (row,) = csv.DictReader(summary.read_text().splitlines())
    model = schema.ModelT.InitFromPackedBuf(compiled.read_bytes(), 0)
    (plan,) = (entry for entry in model.metadata if entry.name == b"OfflineMemoryAllocation")
    _, _, planned, *_ = model.buffers[plan.buffer].data.view("<i4")
    has_own_plan = planned == sum(len(graph.tensors) for graph in model.subgraphs)
    return OnNpu(int(on_cpu), round(float(row["cycles_total"])), has_own_plan)
