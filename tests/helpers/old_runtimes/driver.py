"""Runs files on the TFLite of this Python, which may be as old as 3.7: `driver.py FOLDER`.

FOLDER/calls lists a file and its inputs for each call. FOLDER/results gets, for each call, the
outputs of each set of kernels, or a string that says what went wrong.
"""

# Python 3.7 has no `zip(strict=...)`.
# ruff: noqa: B905

import os
import pickle
import signal
import sys

import numpy as np

try:
    from tflite_runtime import interpreter as lite
except ImportError:
    from tensorflow.lite.python import interpreter as lite

SECONDS_PER_CALL = 60


def kernel_sets():
    yield {}
    if hasattr(lite, "OpResolverType"):
        without_xnnpack = lite.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        yield {"experimental_op_resolver_type": without_xnnpack}


def run(path, inputs, options):
    """By position, since signatures came only in 2.5. Arrays travel as bytes, because NumPy's
    pickles differ between its versions."""
    interpreter = lite.Interpreter(model_path=path, **options)
    arrays = [np.frombuffer(data, dtype).reshape(shape) for data, dtype, shape in inputs]
    details = interpreter.get_input_details()
    for detail, array in zip(details, arrays):
        if tuple(detail["shape"]) != array.shape:
            interpreter.resize_tensor_input(detail["index"], np.int32(array.shape))
    interpreter.allocate_tensors()
    for detail, array in zip(details, arrays):
        interpreter.set_tensor(detail["index"], array)
    interpreter.invoke()
    outputs = [interpreter.get_tensor(d["index"]) for d in interpreter.get_output_details()]
    return [(array.tobytes(), array.dtype.str, array.shape) for array in outputs]


def work(calls, pipe):
    for path, inputs in calls:
        signal.alarm(SECONDS_PER_CALL)
        try:
            result = [run(path, inputs, options) for options in kernel_sets()]
        except Exception as error:
            result = "fails: " + " ".join(str(error).split())[:200]
        pickle.dump(result, pipe)
        pipe.flush()


def results_until_a_crash(calls):
    reading, writing = os.pipe()
    if not os.fork():
        work(calls, os.fdopen(writing, "wb"))
        os._exit(0)
    os.close(writing)
    with os.fdopen(reading, "rb") as pipe:
        results = []
        while pipe.peek(1):
            results.append(pickle.load(pipe))
    os.wait()
    return results


def main(folder):
    with open(os.path.join(folder, "calls"), "rb") as file:
        calls = pickle.load(file)
    results = []
    while len(results) < len(calls):
        # A crash counts against a call only if it is the first of its process.
        results += results_until_a_crash(calls[len(results) :]) or ["crashes"]
    with open(os.path.join(folder, "results"), "wb") as file:
        pickle.dump(results, file)


main(sys.argv[1])
