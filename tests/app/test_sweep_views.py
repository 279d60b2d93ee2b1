"""What a sweep says of its variants, and of its choice."""

import pickle

import pytest

from app.api.sweep_views import comparison_view
from graphkiln import JobFailed
from worker.db.tables import Job, Sweep, new_id
from worker.queue.sweeps import SweepState


def job(mode, error=None, figures=None, status=None, **quantization):
    return Job(
        id=new_id(),
        variant=mode,
        settings={"quantization": {"mode": mode, **quantization}},
        status=status or ("failed" if error else "succeeded"),
        error_code=error,
        error_message=error and "Why.",
        figures=figures,
        cached=False,
    )


def view(*jobs, objective="balanced"):
    return comparison_view(SweepState(Sweep(objective=objective, is_cancelled=False), jobs))


@pytest.mark.parametrize(
    ("failed", "outcome"),
    [
        (job("int8", "already_quantized"), "does not apply"),
        (job("int8", "invalid_settings"), "does not apply"),
        (job("int8", "invalid_settings", exclude=["misspelt"]), "invalid_settings"),
        (job("int8", "accuracy_not_met"), "accuracy_not_met"),
    ],
)
def test_only_a_mode_can_be_unsuitable_and_a_mistake_stays_one(failed, outcome):
    assert view(job("none"), failed).variants[1].outcome == outcome
    assert view(failed).variants[0].applies


def test_the_choice_says_when_variants_did_not_have_their_chance():
    judged = [job("none"), job("int4", "gate_failed")]
    assert "may be missing" not in str(view(*judged))
    sweep = view(*judged, job("dynamic", "timeout"), job("int8", status="cancelled"))
    assert [variant.interrupted for variant in sweep.variants] == [False, False, True, True]
    assert "2 of the 4 variants did not run to the end" in str(sweep)
    assert (sweep.status, sweep.best_variant.name, sweep.error) == ("succeeded", "none", None)


@pytest.mark.parametrize("fault", ["worker_lost", "disk_full", "quota_exceeded"])
def test_a_sweep_that_lost_a_variant_has_no_best(fault):
    sweep = view(job("none"), job("int4", "gate_failed"), job("int8", fault))
    assert (sweep.status, sweep.best, sweep.error.code) == ("failed", None, fault)
    assert "1 of the 3 variants could not run" in JobFailed.of_sweep(sweep).message
    assert view(job("none", status="running"), job("int8", fault)).status == "running"


def test_advice_for_a_mode_that_failed_too_says_so():
    int4 = job("int4", "accuracy_not_met")
    int4.error_message = "Choose 'dynamic'."
    for other, is_known in (
        (job("dynamic", "accuracy_not_met"), True),
        (job("dynamic", "accuracy_not_met", min_snr_db=90), False),
        (job("dynamic", "timeout"), False),
        (job("float16", "gate_failed"), False),
    ):
        assert ("failed too" in view(int4, other).variants[0].error.message) == is_known


@pytest.mark.parametrize(
    ("float_ms", "int8_ms", "merit", "is_a_tie"),
    [(2, 1, "fastest", False), (1, 1.01, "fastest", True), (None, None, "smallest", False)],
)
def test_the_choice_claims_no_more_than_was_timed(float_ms, int8_ms, merit, is_a_tie):
    large = job("none", figures={"bytes": 400, "latency_ms": float_ms})
    small = job("int8", figures={"bytes": 100, "latency_ms": int8_ms})
    text = str(view(large, small, objective="speed"))
    assert f"The {merit} that meets the floors and gates is int8." in text
    assert ("too close to tell apart" in text) == is_a_tie


def test_a_failed_sweep_comes_with_its_variants():
    sweep = view(job("none", "gate_failed"), job("int8", "accuracy_not_met"))
    failure = pickle.loads(pickle.dumps(JobFailed.of_sweep(sweep)))
    assert (failure.code, failure.sweep) == ("gate_failed", sweep)
