"""The inputs on which a model is calibrated and judged: its samples, or else generated ones."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import islice

import numpy as np

from compiler_core.errors import CompileError, ErrorCode
from compiler_core.ir import Signature, is_static
from compiler_core.ir.costs import byte_size, macs
from compiler_core.quantize.input_ranges import input_ranges
from compiler_core.quantize.trials import Data
from compiler_core.verify.inputs.generated import typical_inputs
from compiler_core.verify.running import CannotRun, Runner, Tensors
from compiler_core.verify.samples import Samples

_GENERATED_SAMPLES, _GENERATED_IF_SMALL = 12, 60
_SMALL_WORK = 10**6


def data_for(
    signature: Signature, imported: Signature, samples: Samples | None, runner: Runner | None
) -> Data:
    if samples and samples.covers(signature):
        read = partial(_finite_sets, samples, signature)
        return Data.split(read, samples.count(signature), signature)
    try:
        made = list(islice(typical_inputs(signature, runner), _generated_count(signature)))
    except CannotRun as error:
        raise CompileError(
            ErrorCode.UNVERIFIED,
            f"No valid inputs were found to measure the quantized model on ({error}). Upload "
            "`samples` that are typical of the model's use.",
        ) from error
    for name, expected in input_ranges(signature, imported).items():
        for inputs in made:
            inputs[name] = expected.denormalize(inputs[name])
    return Data.split(lambda indices: (made[index] for index in indices), len(made), signature)


def _generated_count(signature: Signature) -> int:
    """A small model has few output values for each input, and can afford more inputs."""
    work = sum(map(macs, signature.graph)) + sum(map(byte_size, signature.graph.inputs))
    is_fixed = all(is_static(value.shape[1:]) for value in signature.graph.inputs)
    return _GENERATED_IF_SMALL if is_fixed and work < _SMALL_WORK else _GENERATED_SAMPLES


def _finite_sets(
    samples: Samples, signature: Signature, indices: Iterable[int]
) -> Iterator[Tensors]:
    indices = list(indices)
    for index, inputs in zip(indices, samples.sets(signature, indices), strict=True):
        for name, array in inputs.items():
            if array.dtype.kind == "f" and np.isnan(array).any():
                raise CompileError(
                    ErrorCode.INVALID_SAMPLES,
                    f"Sample {index} of {name!r} holds NaN, which has no range. Remove it.",
                )
        yield inputs
