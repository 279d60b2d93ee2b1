"""Exports small PyTorch programs, and compares their artifacts with eager PyTorch."""

import json
import warnings
import zipfile

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

from tests.helpers import litert
from tests.helpers.compiling import compile_file

OPEN = torch.export.Dim.DYNAMIC


class Function(torch.nn.Module):
    """`function(self, *inputs)`, with these layers and buffers as attributes."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            is_buffer = isinstance(part, torch.Tensor)
            self.register_buffer(name, part) if is_buffer else self.add_module(name, part)
        self.eval()

    def forward(self, *inputs):
        return self.function(self, *inputs)


def randn(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed + sum(shape)))


def export(folder, module, *inputs, open_axes=None, core_aten=False):
    """`open_axes` has an entry for each input. The inputs are named inputs_0, inputs_1, ..."""
    with warnings.catch_warnings(action="ignore"):
        shapes = open_axes and (tuple(open_axes),)
        program = torch.export.export(module, inputs, dynamic_shapes=shapes)
        path = folder / f"model-{len(list(folder.iterdir()))}.pt2"
        torch.export.save(program.run_decompositions() if core_aten else program, path)
    return path


def feeds(*inputs):
    return {f"inputs_{at}": torch.as_tensor(x).numpy() for at, x in enumerate(inputs)}


def compile_on(path, *inputs, **settings):
    """With these inputs as the one sample, which is quicker than generated ones."""
    samples = {f"0/{name}": x for name, x in feeds(*inputs).items()}
    compiled = compile_file(path, samples, **settings)
    assert compiled.report["verification"]["status"] == "passed"
    return compiled


def assert_like_eager(compiled, module, *inputs, tolerance=1e-4):
    with torch.no_grad():
        expected = tree_leaves(module(*(torch.as_tensor(x).clone() for x in inputs)))
    names = [output["name"] for output in compiled.report["interface"][0]["outputs"]]
    for xnnpack in (False, True):
        results = litert.run(compiled.model, feeds(*inputs), xnnpack=xnnpack)
        for name, wanted in zip(names, expected, strict=True):
            wanted, got = torch.as_tensor(wanted).numpy(force=True), results[name]
            assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype), name
            finite = np.abs(wanted[np.isfinite(wanted)])
            allowed = tolerance * finite.max(initial=0) if wanted.dtype.kind in "fc" else 0
            np.testing.assert_allclose(got, wanted, rtol=0, atol=allowed, err_msg=name)


def edited(path, edit):
    """A copy of an archive. `edit` gets its files by their names below the top folder, with JSON
    parsed, and changes them in place."""
    with zipfile.ZipFile(path) as archive:
        files = {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}
    files |= {name: json.loads(files[name]) for name in files if name.endswith(".json")}
    edit(files)
    copy = path.with_name(f"edited-{len(list(path.parent.iterdir()))}.pt2")
    with zipfile.ZipFile(copy, "w") as archive:
        for name, content in files.items():
            is_raw = isinstance(content, bytes)
            archive.writestr(f"model/{name}", content if is_raw else json.dumps(content))
    return copy
