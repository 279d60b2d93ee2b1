"""A picture's file to upright 8-bit pixels of a given size."""

import struct
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO
from zipfile import BadZipFile

import numpy as np
import tifffile
from PIL import ExifTags, Image, ImageOps, TiffImagePlugin, UnidentifiedImageError

from compiler_core.errors import CompileError, ErrorCode, excerpt
from compiler_core.ir import Array

# Told by content. Pillow has many more, some of which start other programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF")
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
MOST_PIXELS = 2**27
_BIT_DEPTHS = (8, 10, 12, 14, 16)
_PHOTOMETRIC = TiffImagePlugin.PHOTOMETRIC_INTERPRETATION
_TIFFFILE_COMPRESSIONS = ("raw", "packbits", "tiff_adobe_deflate", "tiff_deflate")
# Resampling overshoots: a float picture may pass its white by this factor.
_OVERSHOOT = 1.5
# RuntimeError is zipfile's word for an encrypted member, and SyntaxError Pillow's for a broken PNG.
_DAMAGE = (
    *(OSError, ValueError, KeyError, IndexError, EOFError, RuntimeError, SyntaxError),
    *(BadZipFile, struct.error, zlib.error, Image.DecompressionBombError),
)


@dataclass(frozen=True)
class PictureFile:
    name: str
    open: Callable[[], IO[bytes]]


@dataclass(frozen=True)
class _DeepPicture:
    """One of more than 8 bits, as it is stored."""

    numbers: Array
    # TIFF's tags: whether 0 is white, and how to turn it upright.
    is_negative: bool = False
    orientation: int = 1


@dataclass(frozen=True)
class _Ranges:
    """Of all the deep pictures. The brightest one tells, so a dark one stays dark."""

    integer_white: int = 255
    # Black and white.
    floats: tuple[float, float] = (0, 1)


def is_picture(file: PictureFile) -> bool:
    try:
        with _opened(file):
            return True
    except CompileError:
        return False


def upright_size(file: PictureFile) -> tuple[int, int]:
    with _opened(file) as picture:
        return _in_8_bits(picture, _Ranges()).size


def read_pixels(
    files: Sequence[PictureFile], size: tuple[int, int], channels: int
) -> Iterator[Array]:
    """[height, width, channels] for each: resized to cover `size`, and cropped in the middle."""
    ranges = _ranges_of(files)
    for file in files:
        with _opened(file) as picture:
            if isinstance(picture, Image.Image):  # A JPEG decodes faster at a fraction of its size.
                picture.draft(None, (2 * max(size), 2 * max(size)))
            image = _in_mode(_in_8_bits(picture, ranges), _MODES[channels])
            fitted = ImageOps.fit(image, size, Image.Resampling.BILINEAR)
        yield np.asarray(fitted).reshape(size[1], size[0], channels)


@contextmanager
def _opened(file: PictureFile) -> Iterator[Image.Image | _DeepPicture]:
    """An image of 8 bits a channel is yet to be decoded."""
    try:
        with file.open() as content:
            yield _open(content)
    except _DAMAGE as error:
        is_unknown = isinstance(error, UnidentifiedImageError)
        cause = f"it is none of {', '.join(_FORMATS)}" if is_unknown else excerpt(error, 200)
        raise CompileError(
            ErrorCode.INVALID_SAMPLES,
            f"The picture {file.name!r} cannot be read ({cause}). Remove it, or save it again as "
            "JPEG or PNG.",
        ) from error


def _open(content: IO[bytes]) -> Image.Image | _DeepPicture:
    is_tiff = content.read(4) in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
    content.seek(0)
    try:
        Image.init()
        image = Image.open(content, formats=[name for name in _FORMATS if name in Image.OPEN])
    except UnidentifiedImageError:
        if not is_tiff:
            raise
        return _read_tiff(content)
    _check_size(image.width * image.height)
    is_negative = False
    if isinstance(image, TiffImagePlugin.TiffImageFile):
        if _pillow_misreads(image):
            return _read_tiff(content)
        is_negative = image.tag_v2.get(_PHOTOMETRIC) == tifffile.PHOTOMETRIC.MINISWHITE
    if not image.mode.startswith(("I", "F")):  # Pillow inverts only these by itself.
        return image
    return _DeepPicture(np.asarray(ImageOps.exif_transpose(image)), is_negative)


def _pillow_misreads(image: TiffImagePlugin.TiffImageFile) -> bool:
    tags, compression = image.tag_v2, image.info["compression"]
    bits: int = max(tags.get(TiffImagePlugin.BITSPERSAMPLE, (1,)))
    if bits == 16 and image.mode == "RGB":  # It keeps the top 8 bits, of which 12 fill only 4.
        return compression in _TIFFFILE_COMPRESSIONS
    swaps_bytes = tags.prefix == b"MM" and compression != "raw"
    is_unsigned: bool = tags.get(TiffImagePlugin.SAMPLEFORMAT, (1,))[0] == 1
    if bits == 8 and not is_unsigned:
        return compression in _TIFFFILE_COMPRESSIONS
    return bits == 32 and (swaps_bytes or is_unsigned)


def _read_tiff(content: IO[bytes]) -> _DeepPicture:
    """For what Pillow misreads or lacks, such as floats in colour, or of 16 or 64 bits."""
    content.seek(0)
    with tifffile.TiffFile(content, name="picture") as tiff:
        page = tiff.pages.first
        _check_size(page.size // 4)
        if page.axes not in ("YX", "YXS", "SYX") or page.samplesperpixel > 4:
            raise ValueError(f"it has the shape {list(page.shape)}")
        colours = tifffile.PHOTOMETRIC(page.tags.valueof(_PHOTOMETRIC, 1)).name
        if colours not in ("MINISWHITE", "MINISBLACK", "RGB"):
            raise ValueError(f"its colours are {colours}, in {page.bitspersample} bits")
        numbers = np.moveaxis(page.asarray(), 0, -1) if page.axes == "SYX" else page.asarray()
        orientation = int(page.tags.valueof(ExifTags.Base.Orientation, 1))
        return _DeepPicture(numbers, colours == "MINISWHITE", orientation)


def _check_size(pixels: int) -> None:
    if pixels > MOST_PIXELS:
        raise ValueError(f"it has more than {MOST_PIXELS:,} pixels")


def _ranges_of(files: Sequence[PictureFile]) -> _Ranges:
    peak, low, high = 0, 0.0, 0.0
    for file in files:
        with _opened(file) as picture:
            if isinstance(picture, Image.Image):
                continue
            if picture.numbers.dtype.kind == "f":
                numbers = _finite(picture.numbers)
                low, high = min(low, float(numbers.min())), max(high, float(numbers.max()))
            else:
                peak = max(peak, int(picture.numbers.max()))
    # Cameras store 10 or 12 bits in 16.
    integer_white = next((2**bits - 1 for bits in _BIT_DEPTHS if peak < 2**bits), peak)
    stretched = (low, high if high > low else low + 1)
    return _Ranges(integer_white, _usual_float_range(low, high) or stretched)


def _in_8_bits(picture: Image.Image | _DeepPicture, ranges: _Ranges) -> Image.Image:
    if isinstance(picture, Image.Image):
        return ImageOps.exif_transpose(picture)
    numbers = _finite(picture.numbers)
    low, high = float(numbers.min()), float(numbers.max())
    if picture.numbers.dtype.kind == "f":
        black, white = _usual_float_range(low, high) or ranges.floats
    else:
        black, white = min(low, 0), ranges.integer_white
    levels = np.rint((numbers - black) * (255 / (white - black))).clip(0, 255).astype(np.uint8)
    if picture.is_negative:
        has_alpha = levels.ndim == 3 and levels.shape[2] in (2, 4)
        shades = levels[..., :-1] if has_alpha else levels
        np.invert(shades, out=shades)
    image = Image.fromarray(levels)
    image.getexif()[ExifTags.Base.Orientation] = picture.orientation
    return ImageOps.exif_transpose(image)


def _finite(picture: Array) -> Array:
    return np.nan_to_num(picture.astype(np.float32), posinf=0, neginf=0)


def _usual_float_range(low: float, high: float) -> tuple[float, float] | None:
    """Black and white. A file does not say whether its floats go up to 1, to 255 or elsewhere."""
    for white in (1, 255):
        is_within = -white * (_OVERSHOOT - 1) / 2 <= low and high <= white * _OVERSHOOT
        if is_within and high >= white / 32:
            return 0, white
    return None


def _in_mode(image: Image.Image, mode: str) -> Image.Image:
    """What is transparent becomes white, as in a viewer: beneath it there is often only black."""
    if image.has_transparency_data and mode != "RGBA":
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert(mode)
