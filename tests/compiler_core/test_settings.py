import pytest

from compiler_core.errors import CompileError
from compiler_core.settings import parse_settings


def test_the_spellings_of_one():
    spellings = "UseFuseBiasAddPass UseFuseReluPass FuseBinaryIntoPreceding "
    spellings += "ConvertTensorBroadcast ConvertTensorTranspose"
    assert list(parse_settings({"knobs": dict.fromkeys(spellings.split(), False)}).knobs) == [
        "fuse_bias_add",
        "fuse_relu",
        "fuse_binary_into_preceding",
        "convert_tensor_broadcast",
        "convert_tensor_transpose",
    ]


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"input_shape": {}}, "Did you mean 'input_shapes'"),
        ({"knobs": {"fuse_rellu": True}}, "Did you mean 'fuse_relu'"),
        ({"fuse_relu": True}, "belongs under 'knobs'"),
        ({"quantization": {"mod": "none"}}, "Did you mean 'mode'"),
        ({"knobs": {"fuse_relu": True, "UseFuseReluPass": False}}, "both on and off"),
        ({"knobs": {"fuse_relu": "no"}}, "valid boolean"),
        ({"outputs": ["y", "y"]}, "twice"),
        ({"timeout_seconds": 0}, "greater than 0"),
        ("{nope", "Invalid JSON"),
    ],
)
def test_faults(given, words):
    with pytest.raises(CompileError, match=words):
        parse_settings(given)
