"""Cases from the user's samples."""

from collections.abc import Iterator, Sequence

import numpy as np

from compiler_core.ir import Signature
from compiler_core.verify.cases import Case, Claim
from compiler_core.verify.inputs.plan import Plan, shapes_of
from compiler_core.verify.running import Tensors
from compiler_core.verify.samples import Samples

# The rest, up to 2**_MAX_CASES_LOG2, are used only while evidence is missing.
_USUAL_CASES, _MAX_CASES_LOG2 = 8, 6
# How much shorter a sample is cut; the first that the source takes will do.
_CUTS = (3, 2, 4, 8, 16)


def sampled_cases(plan: Plan, samples: Samples) -> Iterator[Case]:
    """Only cases that the source took: the samples, then variants that stay close to one."""
    taken: list[Case] = []
    for case in _spread_over_the_file(samples, plan.signature, plan.calls):
        if len(taken) >= _USUAL_CASES and not plan.lacks_evidence():
            break
        if plan.source_takes(case):
            taken.append(case)
            yield case
        else:
            plan.note(f"The source refused the case {case.label!r}.")
    if not taken:
        return
    first = taken[0]
    if plan.calls > 1:
        count, calls = samples.count(plan.signature), plan.long_run_calls(shapes_of(first))
        sets = list(samples.sets(plan.signature, [call % count for call in range(calls)]))
        yield from plan.first_taken([Case(f"{calls} calls", sets, is_generated=False)])
    yield from plan.first_taken(_shortened(plan, first))
    yield from plan.first_taken(_with_other_rows(plan, first))


def _spread_over_the_file(samples: Samples, signature: Signature, calls: int) -> Iterator[Case]:
    """The file may be sorted by class. The second case is a larger batch."""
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


def _shortened(plan: Plan, sample: Case) -> Iterator[Case]:
    """Samples tend to have round sizes, and the model's open sizes promise more."""
    inputs = plan.signature.input_values

    def shortened(name: str, shape: Sequence[int], cut: int) -> tuple[slice, ...]:
        is_open = [axis > 0 and not isinstance(d, int) for axis, d in enumerate(inputs[name].shape)]
        pairs = zip(shape, is_open, strict=True)
        return tuple(slice(size - cut if opens and size > cut else size) for size, opens in pairs)

    for cut in _CUTS:
        calls = [
            {name: np.array(x[shortened(name, x.shape, cut)]) for name, x in call.items()}
            for call in sample.calls
        ]
        case = Case(f"{sample.label}, cut short by {cut}", calls, claim=Claim.MAY_BE_REFUSED)
        shapes = shapes_of(case)
        if shapes != shapes_of(sample) and plan.maker.sizer.fit(shapes).misfit is None:
            yield case


def _with_other_rows(plan: Plan, sample: Case) -> Iterator[Case]:
    """A text uses few rows of a table. These include its first and its last."""
    shapes = shapes_of(sample)
    indices = {
        name: plan.maker.indices(name, role.index_bound, shapes[name])
        for name, role in plan.maker.roles(shapes).items()
        if role.looks_up_rows and role.index_bound and not role.is_mask
    }
    if indices:
        calls = [call | indices for call in sample.calls]
        yield Case(f"{sample.label}, with other indices", calls, claim=Claim.MAY_BE_REFUSED)
