import numpy as np
import pytest

from compiler_core.ir import ShapeError, Symbol
from compiler_core.nn.einsum import einsum
from tests.helpers.compiling import assert_close, normal
from tests.helpers.nets import Net, run_module

CASES = {
    "ij,jk": [(2, 3), (3, 4)],
    "ba": [(2, 3)],
    "ij->": [(2, 3)],
    "i,i": [(3,), (3,)],
    "i,j->ji": [(2,), (3,)],
    "ij,j": [(2, 3), (3,)],
    ",ij->ij": [(), (2, 3)],
    "ii": [(3, 3)],
    "iji->ji": [(3, 2, 3)],
    "bqhd, bkhd -> bhqk": [(2, 3, 4, 5), (2, 6, 4, 5)],
    "abc,cde->abde": [(2, 3, 4), (4, 5, 6)],
    "abcd,ecd->abe": [(2, 3, 4, 5), (6, 4, 5)],
    "...ij,...jk->...ik": [(2, 1, 3, 4), (5, 4, 6)],
    "i...,i...": [(3, 2), (3, 2)],
    "ij,jk,kl,m->li": [(2, 3), (3, 4), (4, 5), (6,)],
    "ij,ij->i": [(2, 1), (2, 3)],
    "abcdij,abcdjk->abcdik": [(2, 2, 3, 2, 3, 4), (2, 2, 3, 2, 4, 2)],
}


@pytest.mark.parametrize("is_open", [False, True])
@pytest.mark.parametrize("equation", CASES)
def test_agrees_with_numpy(equation, is_open):
    net, shapes = Net(), CASES[equation]
    operands = [
        net.input(*(Symbol.named(f"n{n}") if is_open and n > 1 else n for n in shape))
        for shape in shapes
    ]
    arrays = {x.name: normal(*shapes[at], seed=at) for at, x in enumerate(operands)}
    actual = run_module(net.module(einsum(net, equation, operands)), arrays)["y0"]
    assert_close(actual, np.einsum(equation, *arrays.values()))


@pytest.mark.parametrize("equation", ["ijk", "i", "ij,jk", "ij->k", "ij->ii", "i.j", "ii"])
def test_an_equation_that_does_not_suit_its_input(equation):
    net = Net()
    with pytest.raises(ShapeError):
        einsum(net, equation, [net.input(2, 3)])
