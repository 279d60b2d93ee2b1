"""A folder of images as the samples of a job."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

if TYPE_CHECKING:
    from numpy.typing import NDArray

Command = TypeVar("Command", bound=Callable[..., Any])
Numbers = tuple[float, ...] | None

_SUFFIXES = {".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
# Quantization uses no more than this.
_MOST_IMAGES = 700


@dataclass(frozen=True)
class Pixels:
    """input = (pixel - mean) · scale / std, with pixels from 0 to 255."""

    mean: Numbers = None
    scale: Numbers = None
    std: Numbers = None
    bgr: bool = False


@dataclass(frozen=True)
class _Layout:
    channels: int
    # Width and height; None where the model leaves them open.
    size: tuple[int | None, int | None]
    channels_first: bool


def pixel_options(command: Command) -> Command:
    each = "One number, or one for each channel, separated by commas."
    command = click.option("--bgr", is_flag=True, help="Feed images as BGR, not RGB.")(command)
    for name, does in (
        ("--std", "Divides the pixels, after --mean."),
        ("--scale", "Multiplies the pixels, after --mean."),
        ("--mean", "Is subtracted from the pixels (0 to 255) of a --samples folder."),
    ):
        option = click.option(name, callback=_numbers, metavar="NUMBERS", help=f"{does} {each}")
        command = option(command)
    return command


def _numbers(_context: click.Context, _option: click.Parameter, text: str | None) -> Numbers:
    from fractions import Fraction

    if text is None:
        return None
    try:
        return tuple(float(Fraction(part)) for part in text.replace(",", " ").split())
    except (ValueError, ArithmeticError):
        raise click.BadParameter("write numbers such as 127.5, 1/255 or 124,116,104") from None


@contextmanager
def samples_file(
    samples: Path | None,
    pixels: Pixels,
    settings: dict[str, Any],
    inspect: Callable[[], dict[str, Any]],
) -> Iterator[Path | None]:
    """`samples` itself, unless it is a folder: then its images, fitted to the model's input."""
    if samples is None or not samples.is_dir():
        if pixels != Pixels():
            raise click.UsageError("--mean, --scale, --std and --bgr need a --samples folder.")
        yield samples
        return
    images = _find_images(samples)
    layout = _layout(_input_shape(settings, inspect))
    with tempfile.TemporaryDirectory(prefix="graphkiln-") as folder:
        path = Path(folder, "samples.npy")
        _stack(images, layout, pixels, path)
        yield path


def _find_images(folder: Path) -> list[Path]:
    images = sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in _SUFFIXES
        and path.is_file()
        and not any(part.startswith((".", "__MACOSX")) for part in path.relative_to(folder).parts)
    )
    if not images:
        raise click.BadParameter(
            f"{str(folder)!r} holds no image ({', '.join(sorted(_SUFFIXES))})",
            param_hint="--samples",
        )
    if len(images) > _MOST_IMAGES:
        click.echo(f"Using {_MOST_IMAGES} of {len(images)} images, evenly spread.", err=True)
        return [images[at * len(images) // _MOST_IMAGES] for at in range(_MOST_IMAGES)]
    return images


def _input_shape(settings: dict[str, Any], inspect: Callable[[], dict[str, Any]]) -> list[Any]:
    from compiler_core.errors import CompileError
    from compiler_core.settings import parse_settings

    try:
        asked = parse_settings(settings)
    except CompileError as error:
        raise click.ClickException(f"{error.message} [{error.code}]") from None
    found = [
        s
        for s in inspect()["signatures"]
        if s["signature"] in (asked.signatures or [s["signature"]])
    ]
    shapes = {tensor["name"]: tensor["shape"] for s in found for tensor in s["inputs"]}
    if len(names := asked.inputs or list(shapes)) != 1:
        raise click.UsageError(
            f"Images can feed one input, but the model has {len(names)}. Give an .npz file."
        )
    pinned = next(iter(asked.input_shapes.values()), [])
    own = shapes.get(names[0]) or [None] * len(pinned)
    shape = [
        pinned[axis] if axis < len(pinned) and pinned[axis] not in (None, -1) else size
        for axis, size in enumerate(own)
    ]
    if asked.layouts.get(names[0]) == "NHWC" and len(shape) == 4 and shape[1] in _MODES:
        return [shape[0], *shape[2:], shape[1]]
    return shape


def _layout(shape: list[Any]) -> _Layout:
    if len(shape) in (3, 4):
        first, middle, last = shape[-3:]
        if last in _MODES:
            return _Layout(last, (middle, first), channels_first=False)
        if first in _MODES:
            return _Layout(first, (last, middle), channels_first=True)
    raise click.UsageError(
        f"The model's input, of shape {shape}, is no image with 1, 3 or 4 channels. Pin it with "
        "`input_shapes`, or give an .npy or .npz file."
    )


def _stack(images: list[Path], layout: _Layout, pixels: Pixels, path: Path) -> None:
    import numpy as np

    for name in ("mean", "scale", "std"):
        if (numbers := getattr(pixels, name)) is not None and len(numbers) not in (
            1,
            layout.channels,
        ):
            raise click.UsageError(
                f"--{name} needs 1 number, or 1 for each of {layout.channels} channels."
            )
    if 0 in (pixels.std or ()):
        raise click.UsageError("--std must not be 0.")
    first = _read(images[0], layout.channels, layout.size)
    size, order = (
        (first.shape[1], first.shape[0]),
        (2, 0, 1) if layout.channels_first else (0, 1, 2),
    )
    stacked = np.lib.format.open_memmap(
        path, "w+", np.float32, (len(images), *first.transpose(order).shape)
    )
    for index, image in enumerate(images):
        array = _read(image, layout.channels, size)
        if pixels.bgr and layout.channels > 1:
            array[..., :3] = array[..., 2::-1]
        scaled = (array - (pixels.mean or 0)) * (pixels.scale or 1) / (pixels.std or 1)
        stacked[index] = scaled.transpose(order)
    stacked.flush()


def _read(path: Path, channels: int, size: tuple[int | None, int | None]) -> "NDArray[Any]":
    """[height, width, channels]: upright, resized to cover the size, and cropped in the middle."""
    import numpy as np
    from PIL import Image, ImageOps

    try:
        with Image.open(path) as file:
            image = ImageOps.exif_transpose(file)
            if image.mode.startswith("I"):  # 16 bits, which `convert` would clip.
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            wanted = size[0] or image.width, size[1] or image.height
            image = ImageOps.fit(image.convert(_MODES[channels]), wanted, Image.Resampling.BILINEAR)
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise click.ClickException(f"{str(path)!r} cannot be read ({error}). Remove it.") from None
    return np.array(image, np.float32).reshape(image.height, image.width, channels)
