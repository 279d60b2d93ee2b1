import numpy as np
import pytest

from compiler_core import ops
from tests.helpers import litert
from tests.helpers.compiling import assert_close, normal
from tests.helpers.nets import Net, write_module


@pytest.mark.parametrize("reads_later", [True, False])
def test_a_tensor_is_not_overwritten_through_its_reshape(tmp_path, reads_later):
    net, x = Net(), normal(4, 4)
    middle = net(ops.Mul(), net(ops.Tanh(), net.input(4, 4)), net.scalar(2))
    early = None if reads_later else net(ops.Sin(), middle)
    shifted = net(ops.Add(), net(ops.Reshape(), middle, net.ints([16])), net.scalar(5))
    module = net.module(net(ops.Cos(), shifted), early or net(ops.Sin(), middle))
    path = write_module(module, tmp_path / "model.tflite")
    assert_close(litert.run(path, {"x0": x})["y1"], np.sin(2 * np.tanh(x)))
    assert ("STRIDED_SLICE" in litert.operators(path)) == reads_later
