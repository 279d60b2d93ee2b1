import pytest

from compiler_core.errors import CompileError
from compiler_core.settings.gates import Gates, check_gates


def test_fallbacks_are_counted_for_each_delegate_and_zero_is_a_limit():
    fallbacks = {"gpu": {"fallbacks": ["a", "b"]}, "xnnpack": {"fallbacks": ["a"]}}
    report = {"deployment": {"delegates": fallbacks}}
    check_gates(Gates(max_fallbacks={"gpu": 2}), report)
    with pytest.raises(CompileError, match=r"^`gates.max_fallbacks.xnnpack` allows 0, .* has 1\."):
        check_gates(Gates(max_fallbacks={"gpu": 2, "xnnpack": 0}), report)
    assert [gate["passed"] for gate in report["gates"]] == [True, False]
