import pytest

from compiler_core.reporting.deployment import Delegation, Deployment, Fallback
from compiler_core.reporting.model import Figures
from compiler_core.reporting.section import StageFailed
from compiler_core.settings.gates import Gates, check_gates


def refusing(*names):
    fallbacks = [Fallback(op="ADD", name=name, reason="it is odd") for name in names]
    return Delegation(method="predicted", fallbacks=fallbacks)


def test_fallbacks_are_counted_for_each_delegate_and_zero_is_a_limit():
    after = Figures(bytes=1, operators=2, operators_by_type={}, macs=0, peak_memory_bytes=0)
    delegates = {"gpu": refusing("a", "b"), "xnnpack": refusing("a")}
    deployment = Deployment(oldest_runtime=None, oldest_runtime_set_by=[], delegates=delegates)
    assert check_gates(Gates(max_fallbacks={"gpu": 2}), after, deployment)[0].passed
    message = r"^`gates.max_fallbacks.xnnpack` allows 0, .* has 1\."
    with pytest.raises(StageFailed, match=message) as failure:
        check_gates(Gates(max_fallbacks={"gpu": 2, "xnnpack": 0}), after, deployment)
    assert [gate.passed for gate in failure.value.sections["gates"]] == [True, False]
