"""Converts models with a peer, one for each line of JSON on standard input.

It is run as a script, by the Python that has the peer, and uses nothing else of this project.
"""

import json
import os
import sys
import tempfile
import time
from pathlib import Path
from typing import Any


def with_tensorflow(job: dict[str, Any]) -> bytes:
    import keras
    import tensorflow as tf
    import tf_keras

    model, settings = job["model"], job["settings"]
    if job["format"] == "graphdef":
        converter = tf.compat.v1.lite.TFLiteConverter.from_frozen_graph(
            model, settings["inputs"], settings["outputs"], settings["input_shapes"]
        )
    elif job["format"] == "savedmodel":
        converter = tf.lite.TFLiteConverter.from_saved_model(
            model, signature_keys=["serving_default"]
        )
    else:
        library = tf_keras if "tf_keras" in job["tool"] else keras
        loaded = library.models.load_model(model, compile=False)
        converter = tf.lite.TFLiteConverter.from_keras_model(loaded)
    return bytes(converter.convert())


def with_onnx2tf(job: dict[str, Any]) -> bytes:
    import onnx2tf

    shapes = job["settings"].get("input_shapes", {})
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "model.onnx")  # It simplifies the file in place.
        copy.write_bytes(Path(job["model"]).read_bytes())
        onnx2tf.convert(
            input_onnx_file_path=str(copy),
            output_folder_path=folder,
            keep_shape_absolutely_input_names=job["inputs"],
            overwrite_input_shape=[f"{k}:{','.join(map(str, v))}" for k, v in shapes.items()]
            or None,
            verbosity="error",
        )
        return Path(folder, "model_float32.tflite").read_bytes()


def main() -> None:
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # The peers print freely.
    for line in sys.stdin:
        job, started = json.loads(line), time.perf_counter()
        try:
            content = (with_onnx2tf if job["format"] == "onnx" else with_tensorflow)(job)
            Path(job["target"]).write_bytes(content)
            answer = {"seconds": time.perf_counter() - started}
        except (Exception, SystemExit) as error:
            answer = {"error": repr(error)[:200]}
        print(json.dumps(answer), file=answers)


if __name__ == "__main__":
    main()
