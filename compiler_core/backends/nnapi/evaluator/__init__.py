"""NNAPI in NumPy, as strict as Android's runtime.

It is written from NNAPI's rules alone, and shares only the data classes with the appenders that it
checks.
"""

from collections.abc import Callable, Sequence

import numpy as np

from compiler_core.backends.nnapi.evaluator import arithmetic, arrays, windows  # noqa: F401
from compiler_core.backends.nnapi.evaluator.tensors import KERNELS, Rejected, Tensor, check
from compiler_core.backends.nnapi.evaluator.validation import validate
from compiler_core.backends.nnapi.model import Model, Operand
from compiler_core.ir import Array

__all__ = ["KERNELS", "Rejected", "compute", "validate"]

# Sees each operand as it is computed, and returns what its consumers read.
Intercept = Callable[[Operand, Array], Array]


def compute(
    model: Model, inputs: Sequence[Array], intercept: Intercept = lambda _, array: array
) -> list[Array]:
    """Run a validated model. Raises Rejected for what Android finds only at compute time."""
    operands = model.operands
    live = {index: o.value for index, o in enumerate(operands) if o.value is not None}
    for index, array in zip(model.inputs, inputs, strict=True):
        live[index] = array.reshape(operands[index].dims)
    last_read = {index: operation for operation in model.operations for index in operation.inputs}
    outputs = dict.fromkeys(model.outputs, np.empty(0))
    for operation in model.operations:
        given = [Tensor(operands[index], live[index]) for index in operation.inputs]
        wanted = [operands[index] for index in operation.outputs]
        try:
            with np.errstate(all="ignore"):
                results = KERNELS[operation.code](wanted[0], *given)
            results = results if isinstance(results, list) else [results]
            check(len(results) == len(wanted), "it has another number of outputs")
            for index, operand, result in zip(operation.outputs, wanted, results, strict=True):
                check(result.shape == operand.dims, f"it gives {result.shape}, not {operand.dims}")
                result = result.astype(operand.type.numpy, copy=False)
                if index in outputs:
                    outputs[index] = result
                live[index] = intercept(operand, result)
        except Rejected as error:
            raise Rejected(f"{operation.code} {operation.name!r}: {error}") from None
        for index in set(operation.inputs):
            if last_read[index] is operation:
                del live[index]
    return list(outputs.values())
