"""What to tell someone who uploads one of PyTorch's pickles. It is searched, never loaded."""

import re
import zipfile
from contextlib import suppress
from pathlib import Path

# What `torch.save` wrote before PyTorch 1.6 starts with this number.
_OLD_MAGIC = b"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19"
_SEARCHED_BYTES = 2**24
# Keys under which checkpoints keep the weights, as a pickle spells a string.
_SURE_KEY = re.compile(rb"X.\0\0\0((model_)?state_dict|model_state)[qr]", re.DOTALL)
_LIKELY_KEY = re.compile(rb"X.\0\0\0(model|network|net|weights)[qr]", re.DOTALL)
_EXAMPLE = "example = (torch.randn(1, 3, 224, 224),)"
_YOUR_MODEL = "model = MyModel()"
_SAVE = 'torch.export.save(torch.export.export(model.eval(), example), "model.pt2")'


def is_old_pickle(head: bytes) -> bool:
    return head.startswith(_OLD_MAGIC)


def is_zipped_pickle(archive: Path) -> bool:
    """As `torch.save` writes one."""
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(archive) as opened:
        return any(name.partition("/")[2] == "data.pkl" for name in opened.namelist())
    return False


def advice(pickle: Path) -> str:
    """What the file is, and the lines that make a .pt2 of it."""
    with pickle.open("rb") as file:
        content = file.read(_SEARCHED_BYTES)
    load = 'torch.load("model.pt", map_location="cpu"'
    if pickle.name == "data.pkl" and pickle.with_name("constants.pkl").exists():
        kind = "a TorchScript file, which holds code"
        lines = [
            "from torch._export.converter import TS2EPConverter",
            'model = torch.jit.load("model.pt", map_location="cpu").eval()',
            _EXAMPLE,
            'torch.export.save(TS2EPConverter(model, example).convert(), "model.pt2")',
        ]
    elif b"_forward_hooks" in content:
        kind = "a whole PyTorch module in a pickle, which can run code"
        lines = [f"model = {load}, weights_only=False)", _EXAMPLE, _SAVE]
    elif key := _weights_key(content):
        kind = "a PyTorch checkpoint, which holds weights and no graph"
        weights = f'{load})["{key}"]'
        lines = [_YOUR_MODEL, f"model.load_state_dict({weights})", _EXAMPLE, _SAVE]
    else:
        kind = "a PyTorch state dict, which holds weights and no graph"
        lines = [_YOUR_MODEL, f"model.load_state_dict({load}))", _EXAMPLE, _SAVE]
    return (
        f"It is {kind}, and is never loaded. Run this with your own names and input shapes, and "
        f"upload model.pt2: `import torch; {'; '.join(lines)}`"
    )


def _weights_key(content: bytes) -> str | None:
    """After its tensors, a plain state dict names its modules, of which one may be "model"."""
    before_tensors = content.partition(b"_rebuild_tensor")[0]
    found = _SURE_KEY.search(content) or _LIKELY_KEY.search(before_tensors)
    return found[1].decode() if found else None
