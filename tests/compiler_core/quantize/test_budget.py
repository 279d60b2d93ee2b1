import json
import re

import numpy as np
import pytest

from compiler_core import ops
from compiler_core.errors import CompileError
from compiler_core.ir import Origin
from compiler_core.ir.subgraphs import build_subgraph
from compiler_core.quantize import debias
from compiler_core.quantize.accuracy import Output
from compiler_core.quantize.classifiers import weigh_evidence
from compiler_core.quantize.promotion import Cost
from compiler_core.settings.quantization import QuantizationSettings
from tests.helpers import litert
from tests.helpers.nets import BATCH, Net
from tests.helpers.quantizing import NO_BUDGET, noise, quantize


def layer(net, name, x, width=24):
    net.origin = Origin(name)
    weights = net.weights(width, x.shape[1]).data / np.float32(x.shape[1] ** 0.5)
    return net(ops.FullyConnected(), x, weights, net.weights(width))


def fragile(offset=1000):
    """Of several layers, one tensor rides on an offset that eats its steps."""
    net = Net()
    x = layer(net, "second", layer(net, "first", net.input(BATCH, 24)))
    net.origin = Origin("up")
    x = net(ops.Add(), x, net.scalar(offset))
    net.origin = Origin("down")
    x = net(ops.Sub(), x, net.scalar(offset))
    return net.module(layer(net, "last", x, 4))


def test_only_the_sensitive_tensor_is_promoted(tmp_path):
    module = fragile()
    plain = quantize(module, tmp_path, noise(module, 60), mode="int8", **NO_BUDGET)
    assert plain.snr(noise(module)) < 12 and not plain.report["lifted"]

    result = quantize(module, tmp_path, noise(module, 60), mode="int8")
    assert result.snr(noise(module)) > 26
    assert result.report["lifted"] == result.report["sensitive"][0]["tensors"] == ["up/Add"]
    assert result.precisions == ["int8", "int8", "float32", "float32", "int8"]
    assert result.report["int8_mac_share"] == 1
    first, _, up, *_ = result.report["layers"]
    assert first["snr_db"] > 30 and first["reason"] is None and "'up/Add' is sens" in up["reason"]


def test_integer_only_promotes_to_int16(tmp_path):
    module = fragile()
    result = quantize(module, tmp_path, noise(module, 60), mode="int8", integer_only=True)
    assert result.precisions == ["int8", "int8", "int16", "int16", "int8"]
    assert result.snr(noise(module)) > 24 and result.operators.count("DEQUANTIZE") == 1


@pytest.mark.parametrize(("offset", "for_nnapi"), [(1e6, False), (1000, True)])
def test_a_missed_floor_names_the_tensor(tmp_path, offset, for_nnapi):
    module = fragile(offset)
    with pytest.raises(
        CompileError, match=r"floor of 20 dB.*from 'up/Add'.*integer_only"
    ) as caught:
        quantize(module, tmp_path, noise(module, 60), for_nnapi, mode="int8", integer_only=True)
    report = caught.value.sections["quantization"].to_json()
    assert caught.value.code == "accuracy_not_met" and report["status"] == "failed"
    assert report["sensitive"][0]["noise_share"] > 0.9 and not report["outputs"][0]["within_budget"]


def test_the_user_sets_the_floor(tmp_path):
    module = fragile(0)
    with pytest.raises(CompileError, match="floor of 70 dB"):
        quantize(module, tmp_path, noise(module, 20), mode="int8", min_snr_db=70)


def test_a_missed_floor_names_nodes_that_exclude_takes(tmp_path):
    module = fragile(1000)
    samples = noise(module, 20)
    with pytest.raises(CompileError) as caught:
        quantize(module, tmp_path, samples, mode="int8", min_snr_db=70)
    names = json.loads(re.findall(r"add (\[.*\]) to `exclude`", caught.value.message)[0])
    result = quantize(module, tmp_path, samples, mode="int8", exclude=names[:2])
    excluded = [x for x in result.report["layers"] if x["reason"] == "excluded by the settings"]
    assert [x["name"] for x in excluded] == names[:2] and names[0] == "up"


def test_scores_do_not_die_beside_boxes(tmp_path):
    net = Net()
    x = layer(net, "body", net.input(BATCH, 24))
    boxes = net(ops.Mul(), layer(net, "boxes", x, 4), net.scalar(300))
    module = net.module(net(ops.Concat(1), boxes, net(ops.Logistic(), layer(net, "scores", x, 2))))
    inputs, scores = noise(module), (..., slice(4, None))
    plain = quantize(module, tmp_path, noise(module, 60), mode="int8", **NO_BUDGET)
    assert plain.snr(inputs) > 25 and plain.snr(inputs, part=scores) < 3
    assert plain.report["outputs"][0]["worst_slice"] == "indices 4-5 of axis 1"
    result = quantize(module, tmp_path, noise(module, 60), mode="int8")
    assert result.snr(inputs, part=scores) > 24 and result.report["int8_mac_share"] == 1


def test_the_verdict_comes_from_samples_that_calibration_never_saw(tmp_path):
    module = fragile(0)
    samples = noise(module, 20)
    samples["x0"][np.random.default_rng(0).permutation(20)[:6]] *= 50
    with pytest.raises(CompileError, match="loses too much"):
        quantize(module, tmp_path, samples, mode="int8")


def test_excluded_nodes(tmp_path):
    module = fragile(0)
    result = quantize(
        module, tmp_path, noise(module, 20), mode="int8", exclude=["fir*"], **NO_BUDGET
    )
    assert result.precisions == ["float32", *["int8"] * 4]
    assert result.operators[:2] == ["FULLY_CONNECTED", "QUANTIZE"]
    assert result.report["int8_mac_share"] == pytest.approx(28 / 52, abs=1e-3)
    with pytest.raises(CompileError, match="Did you mean 'first'"):
        quantize(module, tmp_path, noise(module, 20), mode="int8", exclude=["frist"])


def test_the_same_job_gives_the_same_bytes(tmp_path):
    results = [quantize(m := fragile(), tmp_path, noise(m, 20), mode="int8") for _ in range(2)]
    assert results[0].model.read_bytes() == results[1].model.read_bytes()


@pytest.mark.parametrize(("count", "words"), [(1, "none is held back"), (20, "1 input in 15")])
def test_few_samples_are_warned_of(tmp_path, count, words):
    module = fragile(0)
    result = quantize(module, tmp_path, noise(module, count), mode="int8", **NO_BUDGET)
    assert words in result.report["warnings"][0]


@pytest.mark.parametrize(("mode", "most", "least"), [("float16", 0.53, 60), ("dynamic", 0.3, 30)])
def test_weight_modes_need_no_samples(tmp_path, mode, most, least):
    net = Net()
    x = net(ops.Conv2D(), net.input(BATCH, 5, 5, 32), net.weights(128, 3, 3, 32))
    x = net(ops.Mean((1, 2)), net(ops.DepthwiseConv2D(), x, net.weights(1, 3, 3, 128)))
    x = net(ops.BatchMatMul(), layer(net, "dense", x, 200), net.weights(200, 30))
    module = net.module(layer(net, "small", x, 2))
    result = quantize(module, tmp_path, mode=mode)
    assert result.model.stat().st_size < most * result.exact.stat().st_size
    assert result.snr(noise(module)) > least and result.precisions[-1] == "float32"
    assert result.report["samples"]["source"] == "generated"
    assert ("FULLY_CONNECTED", 12) in litert.versions(result.model) or mode == "float16"


def classes(rows, softmax=False, **settings):
    net = Net()
    value = net.input(BATCH, *rows.shape[1:])
    value = net(ops.Softmax(), value) if softmax else value
    expected = dict(enumerate(rows[:, None]))
    return Output("main", "y", value, expected, QuantizationSettings(**settings), typical=True)


def logits(count=40, width=12):
    """One class stands out in each row."""
    return (
        np.random.default_rng(0).normal(size=(count, width))
        + 6 * np.eye(width)[np.arange(count) % width]
    )


def test_what_counts_as_a_classifier():
    rows = logits()
    assert classes(rows).is_classifier and classes(rows[:, :3], softmax=True).is_classifier
    assert classes(np.exp(rows) / np.exp(rows).sum(1, keepdims=True)).is_classifier
    assert classes(logits(5, 100)).is_classifier
    assert not classes(rows[:, :3]).is_classifier
    assert not classes(rows[..., None]).is_classifier
    # A model that ignored its input would agree on these.
    assert not classes(rows + 19 * np.eye(12)[0], softmax=True).is_classifier
    # Regressions: no value stands out, the values differ in scale, or they lie far apart.
    assert not classes(np.random.default_rng(0).normal(size=(40, 12))).is_classifier
    assert not classes(rows * np.repeat([100, 1], 6)).is_classifier
    assert not classes(rows - 1000 * np.eye(12)[0]).is_classifier
    assert not classes(np.abs(rows)).is_classifier


def test_a_sigmoid_gives_labels_or_fractions():
    net = Net()
    value = net(ops.Logistic(), net.input(BATCH, 12))
    labels = 1 / (1 + np.exp(4 - logits()))
    fractions = np.random.default_rng(0).uniform(0.3, 0.7, (40, 12)) * np.repeat([1, 1e-3], [4, 8])
    assert weigh_evidence(value, [labels]).is_classifier
    assert not weigh_evidence(value, [fractions]).is_classifier


def shortfall(rows, actual, **options):
    output = classes(rows, **options)
    return output.shortfall(output.score(dict(enumerate(actual[:, None]))))


@pytest.mark.parametrize(("wrong", "passes"), [(3, True), (4, False), (8, False)])
def test_a_floor_is_a_floor(wrong, passes):
    rows = np.eye(20) * 10
    rows[range(wrong), range(1, wrong + 1)] = 9.99  # Close calls.
    actual = rows.copy()
    actual[range(wrong), range(1, wrong + 1)] = 10.01
    assert (shortfall(rows, actual) is None) == passes


@pytest.mark.parametrize("options", [{"softmax": True}, {"min_top1_agreement": 0.9}])
def test_the_floor_on_agreement_holds_for_more_than_sure_classifiers(options):
    rows = np.tile([0.501, 0.499], (20, 1)) + np.linspace(-0.1, 0.1, 20)[:, None]
    actual = np.concatenate([rows[:4, ::-1], rows[4:]])
    assert not classes(rows, **options).is_classifier and shortfall(rows, actual) is None
    assert "agrees with the float model on 0.800" in shortfall(rows, actual, **options)


def test_nan_is_no_choice_of_the_first_class():
    rows = logits(48)
    assert "0.917" in shortfall(
        rows, np.where(rows.argmax(1)[:, None] == 0, np.nan, rows), min_top1_agreement=0.95
    )


def test_integers_agree_by_element():
    expected = {0: np.ones(1, int), 1: np.ones(1, int), 2: np.ones(98, int)}
    output = Output("main", "y", Net().input(BATCH), expected, QuantizationSettings(), True)
    assert output.score(expected | {2: np.arange(98) % 3}).agreement == 0.35


@pytest.mark.parametrize("width", [3, 12, 300])
def test_no_value_may_be_lost_whatever_the_scales_between(width):
    rows = np.random.default_rng(0).normal(size=(40, width)) * np.geomspace(100, 1, width)
    assert shortfall(rows, 1.01 * rows) is None
    assert f"{width - 1} of axis 1" in shortfall(rows, np.round(rows / 3) * 3)


def test_the_tail_of_many_like_values_is_no_slice():
    random = np.random.default_rng(0)
    rows = random.choice([-1.0, 1.0], (40, 100)) * np.append(np.ones(99), 0.4)
    assert shortfall(rows, rows + 0.25, min_snr_db=10) is None
    assert "indices 4 of" in shortfall(rows[:, -5:], rows[:, -5:] + 0.25, min_snr_db=10)


def test_the_quiet_half_of_an_embedding_is_aimed_at_but_has_no_floor():
    rows = np.random.default_rng(0).normal(size=(40, 200)) * np.geomspace(20, 1, 200)
    output = classes(rows)
    score = output.score(dict(enumerate(rows[:, None] + 0.3)))
    assert score.snr_db > 26 and output.shortfall(score) is None
    assert not output.is_comfortable(score)


@pytest.mark.parametrize(("error", "passes"), [(0.17, True), (0.18, False)])
def test_an_octave_has_a_floor_of_15_db(error, passes):
    rows = np.random.default_rng(0).choice([-1.0, 1.0], (40, 3)) * [6.25, 2.5, 1]
    assert (shortfall(rows, rows + error) is None) == passes


def test_a_value_may_not_be_flattened_to_its_mean():
    rows = np.random.default_rng(0).normal(size=(40, 2)) * [100, 1] + 1000
    assert "varies by only" in shortfall(rows, np.round(rows / 8) * 8)
    assert shortfall(rows, np.round(rows / 8) * 8, min_snr_db=0) is None


def test_rare_classes_of_a_sigmoid_are_no_slices():
    net, random = Net(), np.random.default_rng(0)
    value = net(ops.Logistic(), net.input(1, 50, 12))
    scores = random.random((20, 1, 50, 12)) * np.geomspace(1, 1e-3, 12)
    output = Output("main", "y", value, dict(enumerate(scores)), QuantizationSettings(), True)
    assert output.shortfall(output.score(dict(enumerate(np.round(scores * 256) / 256)))) is None


def test_infinite_values_stay_in_float(tmp_path):
    net = Net()
    mask = np.where(np.arange(4) < 3, 0, -np.inf).astype(np.float32)
    x = net(ops.Add(), net(ops.Add(), net.linear("dense"), net.scalar(900)), mask)
    module = net.module(net(ops.Softmax(), x), x)
    result = quantize(module, tmp_path, noise(module, 40), mode="int8", min_top1_agreement=0.99)
    assert "infinite" in result.report["layers"][2]["reason"] and result.report["lifted"]
    assert (litert.run(result.model, noise(module))["y1"][:, 3] < -1e38).all()
    with pytest.raises(CompileError, match="infinite values on the samples"):
        quantize(module, tmp_path, noise(module, 40), mode="int8", io_type="int8")


def test_the_inside_of_a_branch_stays_in_float(tmp_path):
    net = Net()
    x = net.linear("dense")
    graphs = (
        build_subgraph(net, op.__name__, [x.type], lambda build, y, op=op: [build(op(), y)])
        for op in (ops.Abs, ops.Relu)
    )
    condition = net(ops.Greater(), net(ops.Sum((0, 1)), x), net.scalar(-1000))
    module = net.module(layer(net, "after", net(ops.If(*graphs), condition, x)))
    result = quantize(module, tmp_path, noise(module, 40), mode="int8")
    assert result.report["int8_mac_share"] == 1 and result.snr(noise(module)) > 24
    assert "inside a loop or branch" in result.report["layers"][-1]["reason"]


def test_entries_that_are_small_by_chance_are_no_slice():
    means = np.random.default_rng(0).normal(size=1000)
    rows = np.tile(np.append(means, 1e-6), (8, 1))
    output = classes(rows)
    score = output.score(dict(enumerate(rows[:, None] + 0.02)))
    assert score.worst_slice is None and output.shortfall(score) is None


def test_a_share_gets_dearer_as_it_runs_out():
    limit, spent = Cost(0.5, 0.5, 1), Cost(macs=0, weights=0.4, activations=0)
    assert Cost(0.1, 0, 0).price(spent, limit) == pytest.approx(0.1)
    assert Cost(0, 0.1, 0).price(spent, limit) == pytest.approx(0.5)


def test_a_correction_that_goes_astray_does_not_fail_the_job(tmp_path, monkeypatch):
    def astray_once_promoted(edit, node, inputs, exact_means):
        x, weights, bias = node.inputs
        return edit.rebuild(node, inputs=[x, weights, bias.data + 5]) if x.dtype.is_float else node

    monkeypatch.setattr(debias, "_correct", astray_once_promoted)
    net, random = Net(), np.random.default_rng(0)
    edges = np.tile(np.float32([1, -1]).reshape(1, 1, 2, 1), 4)
    x = net(ops.DepthwiseConv2D(), net.input(1, 8, 8, 4), edges, net.weights(4))
    module = net.module(net(ops.Conv2D(), x, net.weights(16, 3, 3, 4)))
    # A brightness that the edges cancel takes up the input's range.
    brightness = 40 * random.uniform(-1, 1, (20, 1, 8, 1, 1)).astype(np.float32)
    samples = {"x0": noise(module, 20)["x0"] + brightness}
    result = quantize(module, tmp_path, samples, mode="int8", min_snr_db=30)
    assert result.report["status"] == "passed" and result.report["lifted"]
    assert not result.report["techniques"]["depthwise_bias_correction"]["kept"]
    assert any(event.get("reason") == "it misses the floor" for event in result.log.events)
