"""Cases from the user's samples."""

from collections.abc import Iterator

import numpy as np

from compiler_core.ir import Signature
from compiler_core.running import Tensors
from compiler_core.samples import Samples
from compiler_core.verify.judge import Case

# Past the first few, they are used only while evidence is missing.
_MAX_CASES_LOG2 = 6


def sample_cases(samples: Samples, signature: Signature, calls: int) -> Iterator[Case]:
    """From all over the file, which may be sorted by class; the second is a larger batch."""
    count = samples.count(signature)
    # Reversing the bits of 0, 1, 2... gives 0, 1/2, 1/4, 3/4...
    shares = (int(f"{i:0{_MAX_CASES_LOG2}b}"[::-1], 2) for i in range(2**_MAX_CASES_LOG2))
    for position, start in enumerate(dict.fromkeys(s * count >> _MAX_CASES_LOG2 for s in shares)):
        sets = list(samples.sets(signature, [(start + call) % count for call in range(calls)]))
        yield Case(f"sample {start}", sets, is_generated=False)
        if position == 0:
            (last,) = samples.sets(signature, [count - 1])
            batched = [_batched(signature, first, last) for first in sets]
            if any(batched[0][name].shape != array.shape for name, array in sets[0].items()):
                yield Case(f"samples 0 and {count - 1} in one batch", batched, is_generated=False)


def _batched(signature: Signature, first: Tensors, second: Tensors) -> Tensors:
    joined = dict(first)
    for name, value in signature.input_values.items():
        fits = first[name].shape[1:] == second[name].shape[1:]
        if value.rank and not isinstance(value.shape[0], int):
            joined[name] = np.concatenate([first[name], (second if fits else first)[name]])
    return joined
