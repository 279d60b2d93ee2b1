"""Files as earlier Keras releases wrote them: today's, edited in the ways in which those differ."""

import gzip
import io
import json
import zipfile

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

from compiler_core.importers.detection import find_model
from compiler_core.importers.keras.files import read_configuration
from compiler_core.importers.keras.libraries import KERAS_2, KERAS_3
from compiler_core.importers.keras.screening import screen
from compiler_core.importers.keras.upgrades import upgrade
from compiler_core.uploads.limits import Limits
from tests.helpers.compiling import assert_close, compile_file, normal, refusal

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore:You are saving your model as an HDF5"),
]
OLD = tf_keras.layers


def build(package, shape, *layers):
    x = y = package.Input(shape, name="x")
    for layer in layers:
        y = layer(y)
    model = package.Model(x, y)
    weights = enumerate(model.get_weights())
    model.set_weights([normal(*w.shape, seed=seed) / 2 for seed, w in weights])
    return model


def save(model, path, version=None, edit=lambda layers: None, edit_weights=lambda file: None):
    model.save(path)
    if path.suffix == ".h5":
        with h5py.File(path, "a") as file:
            config = json.loads(file.attrs["model_config"])
            edit(config["config"]["layers"])
            file.attrs["model_config"] = json.dumps(config)
            file.attrs["keras_version"] = version or file["model_weights"].attrs["keras_version"]
            edit_weights(file["model_weights"])
        return path
    with zipfile.ZipFile(path) as archive:
        config, metadata = (json.loads(archive.read(f"{n}.json")) for n in ("config", "metadata"))
        weights = io.BytesIO(archive.read("model.weights.h5"))
    edit(config["config"]["layers"])
    with h5py.File(weights, "a") as file:
        edit_weights(file)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("config.json", json.dumps(config))
        archive.writestr(
            "metadata.json", json.dumps({"keras_version": version or metadata["keras_version"]})
        )
        archive.writestr("model.weights.h5", weights.getvalue())
    return path


def loaded(path, **flags):
    """The model as a job loads it."""
    configuration = read_configuration(find_model(path, path.parent, Limits()))
    library = KERAS_2 if configuration.is_keras_2 else KERAS_3
    upgrade(configuration, library, flags)
    assert screen(configuration, library) is None
    return library.load(configuration, path.parent)


def assert_loads_as(path, model, **flags):
    x = normal(2, *model.input_shape[1:])
    assert_close(np.asarray(loaded(path, **flags)(x, training=False)), model(x, training=False))


def renamed(kind, position=1, without=(), **arguments):
    def edit(layers):
        layers[position]["class_name"] = kind
        layers[position]["config"].update(arguments)
        for key in without:
            del layers[position]["config"][key]

    return edit


ARRAY = {"type": "ndarray", "value": 0.5}
USERS_OWN = {"class_name": "Mine", "config": {}}


@pytest.mark.parametrize(
    ("layer", "edit"),
    [
        (lambda: OLD.GRU(3, reset_after=False), renamed("GRU", without=["reset_after"])),
        (lambda: OLD.LSTM(3), renamed("UnifiedLSTM")),
        (lambda: OLD.BatchNormalization(epsilon=9), renamed("BatchNormalizationV1")),
        (lambda: OLD.ReLU(0.5), renamed("ReLU", max_value=ARRAY)),
        (lambda: OLD.Dense(3, tf.nn.relu6), renamed("Dense")),
        (lambda: OLD.Dense(3, tf.nn.log_softmax), renamed("Dense")),
        (
            lambda: OLD.Dense(3),
            renamed("Dense", kernel_initializer=USERS_OWN, bias_regularizer=USERS_OWN),
        ),
        (
            lambda: lambda x: OLD.Concatenate(1)([x, x * 2]),
            renamed("Merge", 2, mode="concat", concat_axis=1),
        ),
        (
            lambda: lambda x: OLD.MultiHeadAttention(2, 3)(x, x),
            renamed("MultiHeadAttention", without=["query_shape", "key_shape", "value_shape"]),
        ),
    ],
)
def test_keras_2_layers_under_other_names_or_arguments(tmp_path, layer, edit):
    model = build(tf_keras, (3, 4), layer())
    assert_loads_as(save(model, tmp_path / "m.h5", "2.1.4", edit), model)


def test_attention_that_was_causal_as_a_layer(tmp_path):
    plain = build(tf_keras, (3, 4), lambda x: OLD.Attention()([x, x]))
    causal = build(tf_keras, (3, 4), lambda x: OLD.Attention()([x, x], use_causal_mask=True))
    path = save(plain, tmp_path / "m.h5", "2.4.0", renamed("Attention", causal=True))
    assert_loads_as(path, causal)


def without(*keys):
    """As a release that did not save these arguments."""

    def edit(item):
        for key in keys if isinstance(item, dict) else ():
            item.pop(key, None)
        for inner in item.values() if isinstance(item, dict) else item:
            if isinstance(inner, dict | list):
                edit(inner)

    return edit


def attending(kind, name="flagged", **arguments):
    return lambda x: kind(name=name, **arguments)([OLD.Dense(4)(x), x])


POOL = OLD.GlobalAveragePooling1D


@pytest.mark.parametrize("is_on", [True, False])
@pytest.mark.parametrize(
    ("package", "version", "layers"),
    [
        (tf_keras, "2.12.0", lambda on: [attending(OLD.Attention, causal=on), OLD.Dense(2)]),
        (tf_keras, "2.15.0", lambda on: [attending(OLD.AdditiveAttention, causal=on)]),
        (
            tf_keras,
            "2.11.0",
            lambda on: [OLD.Dense(4), OLD.Normalization(-1, 2, 9, invert=on, name="flagged")],
        ),
        (
            keras,
            "3.3.3",
            lambda on: [
                keras.layers.LayerNormalization(center=False, rms_scaling=on, name="flagged")
            ],
        ),
    ],
)
@pytest.mark.filterwarnings("ignore:You passed `rms_scaling")
def test_a_flag_that_the_file_leaves_in_doubt_must_be_stated(
    tmp_path, package, version, layers, is_on
):
    model, x = build(package, (3, 4), *layers(is_on)), normal(2, 3, 4)
    path = save(model, tmp_path / "m.h5", version, without("invert", "rms_scaling"))
    message = refusal(path, "invalid_settings").error.message
    assert 'settings {"unsaved_flags": {"flagged": false}}' in message
    compiled = compile_file(path, unsaved_flags={"flagged": is_on})
    assert_close(*compiled.run(x=x).values(), model(x))
    assert not compiled.report["notes"]


def from_an_encoder(x):
    return OLD.Attention()([OLD.RepeatVector(3)(POOL()(x)), x])


@pytest.mark.parametrize(
    ("layers", "is_noted"),
    [
        (lambda: [attending(OLD.Attention), POOL()], True),
        (lambda: [from_an_encoder], True),
        (
            lambda: [
                attending(OLD.Attention),
                lambda x: OLD.Attention()([x, x], use_causal_mask=True),
            ],
            False,
        ),
        (lambda: [OLD.Normalization(-1, 2, 9), OLD.Dense(2)], False),
    ],
)
def test_a_flag_that_nothing_speaks_for_is_off(tmp_path, layers, is_noted):
    model, x = build(tf_keras, (3, 4), *layers()), normal(2, 3, 4)
    compiled = compile_file(save(model, tmp_path / "m.h5", "2.12.0", without("invert")))
    assert_close(*compiled.run(x=x).values(), model(x))
    assert ("`unsaved_flags`" in "".join(compiled.report["notes"])) == is_noted


def test_a_causal_attention_before_a_pool(tmp_path):
    layer = attending(OLD.Attention, "CausalAttention", causal=True)
    model = build(tf_keras, (3, 4), layer, POOL())
    path = save(model, tmp_path / "m.keras")
    assert "is named so" in refusal(path, "invalid_settings").error.message
    assert_loads_as(path, model, CausalAttention=True)
    mistyped = refusal(path, "unknown_tensor", unsaved_flags={"Causal": True})
    assert "Did you mean 'CausalAttention'" in mistyped.error.message


@pytest.mark.parametrize("suffix", ["keras", "h5"])
@pytest.mark.filterwarnings("ignore:You passed `rms_scaling")
def test_the_number_of_weights_tells_of_rms_scaling(tmp_path, suffix):
    def norms():
        return [
            keras.layers.LayerNormalization(center=both, scale=both, rms_scaling=is_rms)
            for both, is_rms in ((True, True), (True, False), (False, True), (False, False))
        ]

    wrapped = keras.layers.TimeDistributed(norms()[0])
    model = build(keras, (3, 4), build(keras, (3, 4), *norms()), wrapped, *norms()[::-1][1:])
    assert_loads_as(save(model, tmp_path / f"m.{suffix}", "3.3.3", without("rms_scaling")), model)


@pytest.mark.parametrize(("suffix", "is_sequential"), [("keras", 1), ("keras", 0), ("h5", 0)])
def test_the_next_layer_tells_of_an_output_padding(tmp_path, suffix, is_sequential):
    layers = [
        keras.layers.Conv2DTranspose(2, 3, 2, padding, output_padding=extra)
        for padding, extra in (("valid", (1, 0)), ("same", None), ("same", (0, 1)))
    ]
    model = build(keras, (2, 3, 1), *layers, last := keras.layers.Dense(1))
    if is_sequential:
        model = keras.Sequential([keras.Input((2, 3, 1)), *layers, last])
    path = save(model, tmp_path / f"m.{suffix}", "3.12.0", without("output_padding"))
    assert_loads_as(path, model)


def test_a_cudnn_layer(tmp_path):
    """cuDNN keeps each gate's matrix transposed, and a second bias."""
    model = build(tf_keras, (3, 4), OLD.LSTM(4, name="rnn"))

    def as_cudnn(file):
        names = file["rnn"].attrs["weight_names"]
        kernel, recurrent, bias = (file["rnn"].pop(name)[:] for name in names)
        for name, matrix in zip(names, (kernel, recurrent), strict=False):
            file["rnn"][name] = np.hstack([gate.T for gate in np.hsplit(matrix, 4)])
        file["rnn"][names[2]] = np.concatenate([bias / 4, bias * 3 / 4])

    edit = renamed("CuDNNLSTM", without=["activation", "recurrent_activation"])
    assert_loads_as(save(model, tmp_path / "m.h5", "2.2.4", edit, as_cudnn), model)


def test_kernels_from_theano_are_flipped(tmp_path):
    model = build(tf_keras, (4, 4, 2), OLD.Conv2D(3, (3, 2), use_bias=False))
    path = save(
        model, tmp_path / "m.h5", edit_weights=lambda f: f.attrs.create("backend", "theano")
    )
    model.set_weights([model.get_weights()[0][::-1, ::-1]])
    assert_loads_as(path, model)


@pytest.mark.parametrize(
    ("version", "row"),
    [("2.2.4", [0, 2, 4, 4]), ("2.2.4-tf", [0, 1, 3, 4]), ("2.4.0", [0, 1, 3, 4])],
)
def test_bilinear_upsampling_is_that_of_the_release(tmp_path, version, row):
    model = build(tf_keras, (1, 2, 1), OLD.UpSampling2D((1, 2), interpolation="bilinear"))
    y = loaded(save(model, tmp_path / "m.h5", version))(np.float32([0, 4]).reshape(1, 1, 2, 1))
    assert y.numpy().ravel().tolist() == row


@pytest.mark.parametrize(
    ("version", "activation", "words"),
    [("2.4.0", tf.nn.leaky_relu, "'leaky_relu'"), ("2.2.4-tf", "relu", "corners")],
)
def test_what_a_file_leaves_open_is_noted(tmp_path, version, activation, words):
    layers = OLD.Conv2D(2, 1, activation=activation), OLD.UpSampling2D(interpolation="bilinear")
    path = save(build(tf_keras, (2, 2, 1), *layers), tmp_path / "m.h5", version)
    (note,) = compile_file(path).report["notes"]
    assert words in note


def as_in_2_13(file):
    for old, new in (("dense_2", "dense_4"), ("dense_1", "dense_2")):
        file["layers"].move(old, new)
    for group in (file["layers/functional"], file):
        group.move("layers", "_layer_checkpoint_dependencies")


def as_on_windows(file):
    paths = []
    file.visit(paths.append)
    for path in (path for path in paths if path.endswith("/vars")):
        file.move(path, path.removesuffix("/vars").replace("/", "\\") + "/vars")
    for name in {path.partition("/")[0] for path in paths if "/" in path}:
        del file[name]


@pytest.mark.parametrize("edits", [[as_in_2_13], [as_on_windows], [as_in_2_13, as_on_windows]])
def test_weight_groups_of_keras_2(tmp_path, edits):
    inner = build(tf_keras, (4,), OLD.Dense(4))
    model = build(tf_keras, (4,), OLD.Dense(4), inner, OLD.Dense(4), OLD.Dense(4))
    path = tmp_path / "m.keras"
    save(model, path, "2.13.1", edit_weights=lambda file: [edit(file) for edit in edits])
    assert_loads_as(path, model)


def test_layers_of_keras_3_0(tmp_path):
    layers = keras.layers
    attention = layers.MultiHeadAttention(2, 3)
    model = build(keras, (3, 3, 2), layers.RandomRotation(0.3), lambda x: attention(x, x))

    def edit(layers):
        layers[1]["module"] = "keras.src.layers.preprocessing.random_rotation"
        layers[1]["config"]["value_range"] = [0, 255]
        layers[1]["inbound_nodes"][0]["kwargs"]["training"] = True
        layers[2]["config"]["kernel_initializer"]["class_name"] = "OrthogonalInitializer"

    def edit_weights(file):
        for name in ("query", "key", "value", "output"):
            file["layers/multi_head_attention"].move(f"{name}_dense", f"_{name}_dense")

    assert_loads_as(save(model, tmp_path / "m.keras", "3.0.0", edit, edit_weights), model)


def test_a_random_crop_resized_up_to_keras_3_5(tmp_path):
    path = save(
        build(keras, (4, 6, 1), keras.layers.RandomCrop(2, 2)), tmp_path / "m.keras", "3.5.0"
    )
    resizing = keras.layers.Resizing(2, 2, crop_to_aspect_ratio=True)
    assert_loads_as(path, build(keras, (4, 6, 1), resizing))


@pytest.mark.parametrize("suffix", ["keras", "h5"])
def test_keras_3_operations_and_tensorflow_activations(tmp_path, suffix):
    layers = keras.layers
    model = build(
        keras,
        (3, 4),
        lambda x: x[..., ::-1] / 127.5 - 1,
        lambda x: layers.Subtract()([x, keras.ops.square(x)]),
        lambda x: layers.Attention()([x, x]),
        *(layers.Dense(4, f) for f in (tf.nn.leaky_relu, tf.sin, tf.nn.silu, tf.nn.softmax)),
    )
    assert_loads_as(save(model, tmp_path / f"m.{suffix}"), model)


@pytest.mark.parametrize(
    "activation",
    [
        "mine",
        {"module": "tensorflow.io", "class_name": "function", "config": "read_file"},
        {"module": "mine", "class_name": "function", "config": "relu"},
        {
            "module": "keras.src.utils.file_utils",
            "class_name": "Dense",
            "registered_name": "get_file",
            "config": {},
        },
    ],
)
def test_no_other_function_is_an_activation(tmp_path, activation):
    model = build(tf_keras, (4,), OLD.Dense(2))
    path = save(model, tmp_path / "m.keras", edit=renamed("Dense", activation=activation))
    refusal(path, "unsupported_operator")


@pytest.mark.parametrize(
    ("package", "weights"), [(tf_keras, "NET.HDF5.h5"), (keras, "net.weights.h5")]
)
def test_an_architecture_beside_its_weights(tmp_path, package, weights):
    model, x = build(package, (4,), package.layers.Dense(3, "tanh", name="y")), normal(2, 4)
    (folder := tmp_path / "saved").mkdir()
    model.save_weights(folder / weights)
    assert "`model.to_json()`" in refusal(folder, "weights_only").error.message
    (alone := tmp_path / "alone" / "net.json").parent.mkdir()
    alone.write_text(model.to_json())
    assert "with the .h5" in refusal(alone, "unrecognized_format").error.message
    (folder / "net.json").write_text(model.to_json(indent=2), "utf-8-sig", newline="\r\n")
    assert_close(compile_file(folder).run(x=x)["y"], model(x))
    model.save_weights(folder / f"best.{weights}")
    assert "'best." in refusal(folder, "ambiguous_archive").error.message


def test_a_whole_model_beside_its_architecture_and_gzipped(tmp_path):
    model = build(tf_keras, (4,), OLD.Dense(3))
    (folder := tmp_path / "saved").mkdir()
    (folder / "net.json").write_text(model.to_json())
    content = save(model, folder / "net.h5").read_bytes()
    assert_loads_as(folder, model)
    (packed := tmp_path / "net.h5.gz").write_bytes(gzip.compress(content))
    assert_loads_as(packed, model)
    refusal(packed, "limit_exceeded", limits=Limits(max_unpacked_bytes=len(content) - 1))
    packed.write_bytes(gzip.compress(content)[:-40])
    refusal(packed, "invalid_model")


def wrapped(tmp_path, wrapper, arguments, weights):
    """A dense layer in one of tensorflow-model-optimization's wrappers, with these weights."""

    def edit(layers):
        inner = {"class_name": "Dense", "config": layers[1]["config"]}
        layers[1].update(class_name=wrapper, config={"name": "y", "layer": inner, **arguments})

    def edit_weights(file):
        del file["y"]
        group = file.create_group("y")
        group.attrs["weight_names"] = [f"w{index}" for index in range(len(weights))]
        group.update({f"w{index}": array for index, array in enumerate(weights)})

    model = build(tf_keras, (4,), OLD.Dense(3, "relu", name="y"))
    return save(model, tmp_path / "m.h5", edit=edit, edit_weights=edit_weights)


KERNEL, BIAS, X = normal(4, 3), normal(3), normal(5, 4)
SCHEME = {"weight_attrs": ["kernel"], "activation_attrs": ["activation"], "quantize_output": False}


@pytest.mark.parametrize("wrapper", ["QuantizeWrapper", "QuantizeWrapperV2"])
def test_a_quantization_aware_layer(tmp_path, wrapper):
    own = [KERNEL, BIAS] if wrapper.endswith("V2") else [BIAS, KERNEL]
    scheme = {"quantize_config": {"class_name": "Default8BitQuantizeConfig", "config": SCHEME}}
    path = wrapped(tmp_path, wrapper, scheme, [*own, -1, -1.0, 1.0, 0.0, 2.0])
    fake_quant = tf.quantization.fake_quant_with_min_max_args
    kernel = fake_quant(KERNEL, -1, 1, narrow_range=True)
    assert_close(loaded(path)(X).numpy(), fake_quant(tf.nn.relu(X @ kernel + BIAS), 0, 2))


def test_a_quantization_scheme_of_the_user_is_refused(tmp_path):
    path = wrapped(tmp_path, "QuantizeWrapperV2", {"quantize_config": USERS_OWN}, [KERNEL, BIAS])
    assert "'Mine'" in refusal(path, "unsupported_operator").error.message


def test_a_pruned_layer(tmp_path):
    mask, schedule = np.float32(KERNEL > -0.5), {"class_name": "PolynomialDecay", "config": {}}
    weights = [KERNEL, BIAS, mask, 0.5, 100]
    path = wrapped(tmp_path, "PruneLowMagnitude", {"pruning_schedule": schedule}, weights)
    assert_close(compile_file(path).run(x=X)["y"], np.maximum(X @ (KERNEL * mask) + BIAS, 0))


def test_a_clustered_layer(tmp_path):
    weights = [BIAS, KERNEL, np.float32([1, -1, 0]), np.zeros((4, 3), np.int64)]
    path = wrapped(tmp_path, "ClusterWeights", {"number_of_clusters": 3}, weights)
    assert_close(loaded(path)(X).numpy(), np.maximum(X @ KERNEL.round().clip(-1, 1) + BIAS, 0))
