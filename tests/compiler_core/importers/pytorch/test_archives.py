"""Archives as users save them, damaged ones, and ones that carry code."""

import contextlib
import io
import pickle
import re
import shutil
import subprocess
import sys
import warnings
import zipfile

import pytest
import torch
from torch import nn

from compiler_core.importers.pytorch import importer
from compiler_core.importers.pytorch.allowed import DECOMPOSED, allowed_function
from compiler_core.importers.pytorch.lowerings import LOWERINGS
from compiler_core.inspection import inspect_model
from compiler_core.uploads.limits import Limits
from tests.helpers.compiling import compile_file, refusal
from tests.helpers.torch_models import (
    OPEN,
    Function,
    assert_like_eager,
    compile_on,
    edited,
    export,
    randn,
)

PROGRAM, WEIGHTS = "models/model.json", "data/weights/model_weights_config.json"
X = randn(3, 4)


@pytest.fixture(scope="module")
def module():
    torch.manual_seed(0)
    return Function(
        lambda m, x: nn.functional.gelu(m.dense(x), approximate="tanh")[: x.shape[0] - 1],
        dense=nn.Linear(4, 5),
    )


@pytest.fixture(scope="module")
def saved(module, tmp_path_factory):
    example = randn(6, 4)
    return export(tmp_path_factory.mktemp("saved"), module, example, open_axes=[{0: OPEN}])


@pytest.fixture
def path(saved, tmp_path):
    return shutil.copyfile(saved, tmp_path / "model.pt2")


def graph(files):
    return files[PROGRAM]["graph_module"]["graph"]


def node(files, name):
    return next(each for each in graph(files)["nodes"] if name in each["target"])


def weight(files):
    return files[WEIGHTS]["config"]["dense.weight"]


def test_every_way_of_packing_gives_the_same_file(path, tmp_path):
    wanted = compile_on(path, X).model.read_bytes()
    with zipfile.ZipFile(tmp_path / "wrapped.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(path, "export/Model.PT2")
        archive.writestr("export/README.md", "Our model")
    shutil.unpack_archive(path, tmp_path / "unpacked" / "folder", "zip")
    renamed = shutil.copyfile(path, tmp_path / "model.pth")
    (run := tmp_path / "run").mkdir()
    shutil.copy(path, run)
    torch.save({"weight": X}, run / "weights.pth")
    for packed in (renamed, tmp_path / "wrapped.zip", tmp_path / "unpacked", run):
        assert compile_on(packed, X).model.read_bytes() == wanted


def test_a_truncated_archive_is_called_so(path):
    path.write_bytes(path.read_bytes()[:-700])
    assert "cut short" in refusal(path, "invalid_model").error.message


def resized(files, sizes):
    stated = [{"as_int": size} for size in sizes]
    weight(files)["tensor_meta"]["sizes"] = stated
    graph(files)["tensor_values"]["p_dense_weight"]["sizes"] = stated


@pytest.mark.parametrize(
    ("edit", "code", "words"),
    [
        (lambda f: f.update({"data/weights/weight_0": b"1234"}), "invalid_model", "needs 80 bytes"),
        (lambda f: f.update({"data/weights/weight_0": b""}), "invalid_model", "meta device"),
        (lambda f: f.pop("data/weights/weight_0"), "invalid_model", "no file 'weight_0'"),
        (lambda f: f.pop(WEIGHTS), "invalid_model", "lacks the tensor 'dense.weight'"),
        (lambda f: weight(f).update(path_name="../../byteorder"), "invalid_model", "no file"),
        (lambda f: f.update({"../../escape": b"x"}), "unsafe_archive", "outside"),
        (lambda f: resized(f, [5, 4000]), "invalid_model", "but has 80"),
        (lambda f: resized(f, [2**40, 2**40]), "limit_exceeded", "2,147,483,647 elements"),
        (lambda f: resized(f, [-5, 4]), "invalid_model", "sizes that no tensor can have"),
        (lambda f: resized(f, [5, 3]), "invalid_model", "aten.linear.default' at 'dense/linear"),
        (
            lambda f: weight(f)["tensor_meta"]["strides"][0].update(as_int=-4),
            "invalid_model",
            "negative",
        ),
        (lambda f: weight(f)["tensor_meta"].update(dtype=6), "invalid_model", "another type"),
        (lambda f: weight(f)["tensor_meta"].update(dtype=29), "unsupported_model", "float8"),
        (lambda f: f.update({PROGRAM: b'{"graph_module": '}), "invalid_model", "JSON"),
        (lambda f: f.update({PROGRAM: b"[" * 10**5}), "invalid_model", "JSON"),
        (lambda f: graph(f).pop("nodes"), "invalid_model", "'nodes' is missing"),
        (lambda f: graph(f).update(nodes=7), "invalid_model", "does not follow the schema"),
        (lambda f: graph(f)["nodes"].reverse(), "invalid_model", "nothing computes"),
        (lambda f: graph(f)["nodes"].append(node(f, "gelu")), "invalid_model", "computed twice"),
        (lambda f: node(f, "gelu")["inputs"][1].update(name="mode"), "invalid_model", "'mode'"),
        (lambda f: f.pop(PROGRAM), "invalid_model", "holds no program"),
        (lambda f: f.update({"models/b.json": f[PROGRAM]}), "ambiguous_archive", "'b', 'model'"),
        (
            lambda f: f[PROGRAM].update(schema_version={"major": 9}, torch_version="3.1"),
            "unsupported_model",
            "by PyTorch '3.1', with the schema 9. Graphkiln reads those of PyTorch 2.9 to 2.14",
        ),
        (lambda f: f.update(archive_version=b"1"), "unsupported_model", "2.9 to 2.14"),
        (lambda f: f.update(byteorder=b"big"), "unsupported_model", "big-endian"),
        (lambda f: f.update({"data/weights/model.pt": b""}), "unsupported_model", "pickles"),
        (
            lambda f: f.clear() or f.update({"serialized_exported_program.json": {}}),
            "unsupported_model",
            "2.7 or older",
        ),
        (
            lambda f: f.pop(PROGRAM) and f.update({"data/aotinductor/model/a.so": b"\x7fELF"}),
            "unsafe_model",
            "AOTInductor",
        ),
    ],
)
def test_a_damaged_or_foreign_archive_gets_its_cause(path, edit, code, words):
    assert words in refusal(edited(path, edit), code).error.message


def test_the_number_of_nodes_is_limited(path):
    refusal(path, "limit_exceeded", limits=Limits(max_nodes=2))


class Touches:
    """Loading it creates a file."""

    def __init__(self, marker):
        self.marker = str(marker)

    def __reduce__(self):
        return open, (self.marker, "w")


def torch_pickle(marker):
    torch.save(Touches(marker), content := io.BytesIO())
    return content.getvalue()


def test_a_pickled_weight_is_refused_where_pytorch_would_run_it(path, tmp_path):
    marker = tmp_path / "ran"

    def edit(files):
        weight(files)["use_pickle"] = True
        files[f"data/weights/{weight(files)['path_name']}"] = torch_pickle(marker)

    armed = edited(path, edit)
    assert "'dense.weight' is stored as a pickle" in refusal(armed, "unsafe_model").error.message
    assert inspect_model(armed, tmp_path / "inspection")["error"]["code"] == "unsafe_model"
    assert not marker.exists()
    with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
        torch.export.load(armed)
    assert marker.exists()


def test_pickles_that_the_program_does_not_need_are_ignored(path, module, tmp_path):
    marker = tmp_path / "ran"

    def edit(files):
        files["data/sample_inputs/model.pt"] = torch_pickle(marker)
        files["data/constants/opaque_obj_0"] = pickle.dumps(Touches(marker))
        unused = {"path_name": "opaque_obj_0", "use_pickle": True, "tensor_meta": None}
        files["data/constants/model_constants_config.json"]["config"]["unused"] = unused

    assert_like_eager(compile_on(edited(path, edit), X), module, X)
    assert not marker.exists()


def text_fields(tree, place=()):
    if isinstance(tree, str):
        yield place
    for key in tree if isinstance(tree, dict) else range(len(tree)) if type(tree) is list else ():
        yield from text_fields(tree[key], (*place, key))


def test_code_in_any_text_field_is_refused_or_ignored(path, module, tmp_path):
    marker = tmp_path / "ran"
    code = f"open({str(marker)!r}, 'w').close()"
    kinds = {}

    def survey(files):
        files[PROGRAM]["guards_code"] = ["True"]
        for place in text_fields(files):
            is_named = [part in graph(files)["tensor_values"] for part in place]
            kind = tuple(
                p for p, n in zip(place, is_named, strict=True) if not n and type(p) is str
            )
            kinds.setdefault((*kind, "inputs_0" in place), place)

    surveyed = edited(path, survey)
    outcomes = {}
    for *parents, last in kinds.values():

        def plant(files, parents=parents, last=last):
            for key in parents:
                files = files[key]
            files[last] = code

        try:
            assert_like_eager(compile_on(edited(surveyed, plant), X), module, X)
            outcomes.setdefault(last if isinstance(last, str) else parents[-1], set()).add(
                "ignored"
            )
        except importer.CompileError as error:
            assert error.code in ("invalid_model", "unsupported_operator", "unverified"), parents
            outcomes.setdefault(last, set()).add("refused")
        assert not marker.exists(), parents
    assert outcomes["expr_str"] == {"ignored", "refused"}
    assert (
        outcomes["guards_code"] == outcomes["stack_trace"] == outcomes["verifiers"] == {"ignored"}
    )
    assert outcomes["target"] == outcomes["path_name"] == outcomes["out_spec"] == {"refused"}


def test_code_as_every_name_stays_a_name(path, module, tmp_path):
    marker = tmp_path / "ran"
    code = f"x=open({str(marker)!r},'w')#"

    def rename(tree):
        if isinstance(tree, dict):
            return {rename(key): rename(value) for key, value in tree.items()}
        if isinstance(tree, list):
            return [rename(item) for item in tree]
        return code + tree if tree in ("linear", "p_dense_bias", "dense.bias") else tree

    assert_like_eager(compile_on(edited(path, lambda f: f.update(rename(f))), X), module, X)
    assert not marker.exists()


@pytest.mark.parametrize(
    "target",
    [
        "torch.ops.aten.from_file.default",
        "torch.ops.aten.save.default",
        "torch.ops.aten._print.default",
        "torch.ops.aten.add.t",
        "torch.ops.aten.gelu.__call__",
        "torch.ops.load_library",
        "torch.ops.higher_order.auto_functionalized",
        "torch.save",
        "_operator.attrgetter",
        "builtins.open",
    ],
)
def test_an_operator_that_is_not_listed_never_runs(path, tmp_path, module, target):
    marker = tmp_path / "ran"
    arguments = {"item": {"as_tensor": {"name": "linear"}}, "filename": {"as_string": str(marker)}}
    inputs = [{"name": name, "arg": argument} for name, argument in arguments.items()]
    needed = edited(path, lambda f: node(f, "gelu").update(target=target, inputs=inputs))
    message = refusal(needed, "unsupported_operator").error.message
    assert target.removeprefix("torch.ops.").removesuffix(".default") in message
    unneeded = {"target": target, "inputs": inputs, "outputs": [], "metadata": {}}
    compiled = compile_on(edited(path, lambda f: graph(f)["nodes"].append(unneeded)), X)
    assert_like_eager(compiled, module, X)
    assert not marker.exists()
    assert allowed_function(target.removeprefix("torch.ops.")) is None


def test_every_listed_operator_exists():
    names = {name.partition(":")[0] for name in LOWERINGS if "." not in name}
    assert names.isdisjoint(DECOMPOSED - {"conj_physical"})
    for name in names | DECOMPOSED:
        assert hasattr(torch.ops.aten, name) or hasattr(torch.ops.aten, f"{name}_"), name


class MyModel(nn.Module):
    def __init__(self):
        super().__init__()
        self.model = nn.Conv2d(3, 2, 16, 16)

    def forward(self, x):
        return self.model(x).relu()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("save", "words"),
    [
        (lambda m, f: torch.save(m.state_dict(), f), "state dict"),
        (lambda m, f: torch.save(m.state_dict(), f, _use_new_zipfile_serialization=False), "dict"),
        (lambda m, f: torch.save({"epoch": 3, "model": m.state_dict()}, f), "checkpoint"),
        (lambda m, f: torch.save({"loss": X, "state_dict": m.state_dict()}, f), "checkpoint"),
        (lambda m, f: torch.save(nn.Sequential(m.model, nn.ReLU()), f), "whole PyTorch module"),
        (lambda m, f: torch.jit.trace(m, randn(1, 3, 224, 224)).save(f), "TorchScript"),
    ],
)
def test_pytorchs_other_files_get_lines_that_work(tmp_path, monkeypatch, save, words):
    monkeypatch.chdir(tmp_path)
    save(module := MyModel(), "model.pt")
    message = refusal(tmp_path / "model.pt", "unrecognized_format").error.message
    assert words in message
    exec(re.search("`(.*)`", message)[1], {"MyModel": MyModel})
    compiled, x = compile_file(tmp_path / "model.pt2"), randn(1, 3, 224, 224)
    (name,) = (each["name"] for each in compiled.report["interface"][0]["inputs"])
    (result,) = compiled.run(**{name: x.numpy()}).values()
    torch.testing.assert_close(torch.from_numpy(result), module(x), atol=1e-4, rtol=0)


def test_without_pytorch_a_job_names_the_install_command(path, tmp_path):
    script = (
        "import sys; sys.modules['torch'] = None\n"
        "from pathlib import Path\n"
        "from compiler_core.importers.pytorch.importer import PyTorchImporter\n"
        "from compiler_core.pipeline import compile_model\n"
        "assert not PyTorchImporter.heavy_modules\n"
        "compile_model(*map(Path, sys.argv[1:]))"
    )
    command = [sys.executable, "-c", script, path, tmp_path / "out"]
    printed = subprocess.run(command, capture_output=True, text=True).stderr
    assert "pip install -c constraints.txt '.[torch]'" in printed.splitlines()[-1]
