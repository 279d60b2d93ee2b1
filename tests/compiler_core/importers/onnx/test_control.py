"""Branches, loops, functions and recurrent layers."""

import os
import random

import numpy as np
import pytest

from tests.helpers.compiling import compile_file, normal, refusal
from tests.helpers.onnx_models import call, check, model, opened, saved

SEEDS = range(int(os.environ.get("GRAPHKILN_TEST_SEEDS", "6")))
YES, NO = np.array(True), np.array(False)


def branches(condition, then, otherwise, result="y"):
    return f"""{result} = If ({condition}) <
        then_branch = a () => ({result}_a) {{ {result}_a = {then} }},
        else_branch = b () => ({result}_b) {{ {result}_b = {otherwise} }}>"""


def test_nested_branches_read_what_surrounds_them(tmp_path):
    inner = branches("d", "MatMul (t, w)", "Neg (x)", "r")
    text = f"""t = Relu (x)
        y = If (c) <then_branch = a () => (r) {{ {inner} }},
                    else_branch = b () => (s) {{ s = Concat <axis = 0> (t, x) }}>"""
    proto = model(text, "float[N,40] x, bool c, bool d", {"w": normal(40, 40)})
    flags = (YES, YES), (YES, NO), (NO, YES)
    compiled = check(tmp_path, proto, *({"x": normal(2, 40), "c": c, "d": d} for c, d in flags))
    assert compiled.operators.count("IF") == 2


def test_a_pinned_shape_chooses_between_branches_of_different_rank(tmp_path):
    text = "n = Shape <end = 1> (x)  c = Equal (n, one)  "
    text += branches("c", "Squeeze (x, zero)", "Identity (x)")
    proto = model(text, "float[N,3] x", {"one": [1], "zero": [0]})
    assert "`input_shapes`" in refusal(saved(proto, tmp_path), "unsupported_operator").error.message
    assert (
        "IF"
        not in check(tmp_path, proto, {"x": normal(1, 3)}, input_shapes={"x": [1, 3]}).operators
    )


def test_a_branch_that_does_not_suit_the_pinned_shape_fails_when_taken(tmp_path):
    text = branches("c", "MatMul (x, w)", "MatMul (x, v)")
    proto = model(text, "float[1,N] x, bool c", {"w": normal(3, 2), "v": normal(5, 2)})
    compiled = check(tmp_path, proto, {"x": normal(1, 3), "c": YES}, input_shapes={"x": [1, 3]})
    assert "else branch" in compiled.report["notes"][0]
    with pytest.raises(RuntimeError, match="out of bounds"):
        compiled.run(x=normal(1, 3), c=NO)


def test_a_loop_ends_by_its_count_or_by_its_condition(tmp_path):
    text = """y, rows = Loop (count, yes, x) <body = b (int64 i, bool c, s) => (go, next, row) {
        f = Cast <to = 1> (i)  scaled = Mul (s, two)  next = Add (scaled, f)
        peak = ReduceMax <keepdims = 0> (next)  go = Less (peak, limit)  row = Neg (next) }>"""
    constants = {"yes": True, "two": 2.0, "limit": 100.0}
    proto = model(text, "float[N] x, int64 count", constants, outputs="y, rows")
    trials = (3, 2), (50, 3), (1, 1)
    calls = ({"x": np.abs(normal(size)), "count": np.array(count)} for count, size in trials)
    assert "WHILE" in check(tmp_path, proto, *calls).operators


def test_a_carried_tensor_grows_from_no_rows(tmp_path):
    text = """y = Loop (count, , nothing) <body = b (int64 i, bool c, s) => (go, next) {
        go = Identity (c)  f = Cast <to = 1> (i)  row = Add (x, f)
        next = Concat <axis = 0> (s, row) }>"""
    proto = model(text, "float[1,2] x, int64 count", {"nothing": np.zeros((0, 2))})
    check(tmp_path, proto, *({"x": normal(1, 2), "count": np.array(n)} for n in (4, 1)))


def test_a_loop_that_ends_when_a_shape_has_grown(tmp_path):
    text = """all, y = Loop (count, yes, x) <body = b (int64 i, bool c, s) => (go, next, row) {
        next = Concat <axis = 0> (s, x)  n = Size (next)  go = Less (n, most)
        row = ReduceSum (next) }>"""
    inputs = {"x": normal(2)}
    check(tmp_path, model(text, inputs, {"count": 9, "yes": True, "most": 7}), inputs)


def test_a_loop_that_fills_a_sequence_is_unrolled(tmp_path):
    text = """empty = SequenceEmpty ()
        all = Loop (count, yes, empty) <body = b (int64 i, bool c, s) => (go, next) {
            go = Identity (c)  row = Gather (x, i)  e = Exp (row)  next = SequenceInsert (s, e) }>
        y = ConcatFromSequence <axis = 1, new_axis = 1> (all)"""
    inputs = {"x": normal(3, 2)}
    check(tmp_path, model(text, inputs, {"count": 3, "yes": True}), inputs)


@pytest.mark.parametrize("is_open", [False, True])
def test_scan_along_other_axes_and_backwards(tmp_path, is_open):
    text = """y, rows = Scan (start, x) <num_scan_inputs = 1, scan_input_axes = [1],
        scan_input_directions = [1], scan_output_axes = [-1],
        body = b (s, item) => (next, row) {
            t = Tanh (s)  next = Add (t, item)  row = Mul (next, w) }>"""
    calls = [{"x": normal(2, 5)}, {"x": normal(2, 1)}][: 1 + is_open]
    inputs = opened(calls[0], 1) if is_open else calls[0]
    constants = {"start": normal(2), "w": normal(3, 1)}
    check(tmp_path, model(text, inputs, constants, outputs="y, rows"), *calls)


def function(name, signature, body):
    return f'<domain: "local", opset_import: ["": 21, "local": 1]> {name} {signature} {{ {body} }}'


def test_functions_pass_on_attributes_and_absent_inputs(tmp_path):
    functions = function(
        "Inner",
        "<slope: float = 0.5> (a, top) => (b)",
        "t = LeakyRelu <alpha: float = @slope> (a)  b = Clip (t, , top)",
    ) + function(
        "Outer",
        "<k> (a, top) => (b, c)",
        "b = local.Inner <slope: float = @k> (a, top)  c = local.Inner (a)",
    )
    inputs = {"x": normal(4, 5)}
    text = "y, z = local.Outer <k = 0.1> (x, top)"
    check(tmp_path, model(text, inputs, {"top": 0.3}, outputs="y, z", functions=functions), inputs)


def test_operators_are_screened_inside_functions_and_branches(tmp_path):
    functions = function("F", "(a, c) => (b)", branches("c", "Neg (a)", "Det (a)", "b"))
    proto = model("y = local.F (x, c)", "float[2,2] x, bool c", functions=functions)
    assert "Det at" in refusal(saved(proto, tmp_path), "unsupported_operator").error.message


def test_an_operator_that_no_output_needs_is_no_obstacle(tmp_path):
    proto = model("y = Neg (x)  z = local.Mystery (x)", "float[2,2] x", outputs="y, z")
    assert compile_file(saved(proto, tmp_path), outputs=["y"]).operators == ["NEG"]


def test_a_function_that_calls_itself(tmp_path):
    functions = function("F", "(a) => (b)", "b = local.F (a)")
    path = saved(model("y = local.F (x)", "float[2] x", functions=functions), tmp_path)
    assert "calls itself" in refusal(path, "invalid_model").error.message


def test_functions_that_multiply_past_the_node_limit(tmp_path):
    functions = function("F0", "(a) => (b)", "b = Neg (a)") + "".join(
        function(f"F{n + 1}", "(a) => (b)", f"t = local.F{n} (a)  b = local.F{n} (t)")
        for n in range(30)
    )
    path = saved(model("y = local.F30 (x)", "float[2] x", functions=functions), tmp_path)
    refusal(path, "limit_exceeded")


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("operator", "gates"), [("RNN", 1), ("GRU", 3), ("LSTM", 4)])
def test_recurrent(tmp_path, operator, gates, seed):
    draw = random.Random(seed)
    direction = draw.choice(["forward", "reverse", "bidirectional"])
    sides, is_lstm = 1 + (direction == "bidirectional"), operator == "LSTM"
    optional = ["b", "lengths", "h", "c", "p"][: 5 if is_lstm else 3]
    activations = ["HardSigmoid", "Softsign", "Tanh"][: {1: 1, 3: 2, 4: 3}[gates]] * sides
    is_custom = operator != "RNN" and draw.random() < 0.3
    outputs = "y, last, cell" if is_lstm else draw.choice(["y, last", "y, last", '"", last'])
    text = call(
        operator,
        ", ".join(["x, w, r", *(draw.choice([name, '""']) for name in optional)]),
        outputs,
        hidden_size=4,
        direction=direction,
        clip=draw.choice([None, None, 0.8]),
        activations=activations if is_custom else None,
        activation_alpha=[0.3] * sides if is_custom else None,
        activation_beta=[0.4] * sides if is_custom else None,
        linear_before_reset=draw.randint(0, 1) if operator == "GRU" else None,
        input_forget=draw.choice([0, 0, 1]) if is_lstm else None,
    )
    shapes = {"w": (4 * gates, 3), "r": (4 * gates, 4), "b": (8 * gates,), "p": (12,)}
    constants = {name: normal(sides, *shape) / 4 for name, shape in shapes.items()}

    def inputs(steps):
        states = {"h": normal(sides, 2, 4), "c": normal(sides, 2, 4, seed=1)}
        lengths = np.array([steps, draw.randint(0, steps)], np.int32)
        return {"x": normal(steps, 2, 3), "lengths": lengths, **states}

    steps, is_open = draw.choice([1, 3, 20, 300]), draw.random() < 0.4
    calls = [inputs(steps), inputs(7 if is_open else steps)]
    declared = opened(calls[0], 0) if is_open else calls[0]
    proto = model(text, declared, constants, outputs=outputs.removeprefix('"", '))
    assert ("WHILE" in check(tmp_path, proto, *calls).operators) == (is_open or steps >= 20)
