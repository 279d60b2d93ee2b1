import shutil
import zipfile

import numpy as np
import pytest
import tifffile
from PIL import Image

from compiler_core.errors import CompileError
from compiler_core.ir import DType, Quantization
from compiler_core.pictures import finding
from compiler_core.pictures.samples import read_samples
from compiler_core.settings import parse_settings
from compiler_core.uploads.limits import Limits
from graphkiln import picture_folders
from graphkiln.sources import samples_path
from tests.helpers.nets import BATCH, Net

RAMP = np.linspace(0, 1, 16).reshape(4, 4)


@pytest.fixture
def read(tmp_path_factory):
    def read(path, shape=(1, 4, 4, 3), images=None, limits=None, more=(), **input_type):
        net = Net()
        module = net.module(net.input(*shape, **input_type), *(net.input(*s) for s in more))
        settings = parse_settings({"images": {"x0": images}} if images is not None else {})
        scratch = tmp_path_factory.mktemp("scratch")
        samples, read.notes = read_samples(
            path, module, settings.images, limits or Limits(), scratch
        )
        read.sets = list(samples.sets(module.signatures[0]))
        return np.stack([each["x0"] for each in read.sets])

    return read


@pytest.fixture
def folder(tmp_path):
    photos = tmp_path / "my photos"
    for name in ("cats", "__MACOSX", ".thumbnails"):
        (photos / name).mkdir(parents=True)
    Image.new("RGB", (20, 10), (10, 20, 30)).save(photos / "a.PNG")
    Image.new("L", (9, 7), 200).save(photos / "cats" / "b.JPG", "PNG")
    for litter in ("labels.txt", "._a.png", "__MACOSX/a.png", ".thumbnails/a.png"):
        (photos / litter).write_text("no picture")
    return photos


@pytest.mark.parametrize("packing", [None, "zip", "gztar", "client"])
def test_a_folder_or_an_archive(read, folder, tmp_path, packing):
    path = folder
    if packing in ("zip", "gztar"):
        path = tmp_path / shutil.make_archive(tmp_path / "up", packing, tmp_path, folder.name)
    elif packing:
        path = picture_folders.pack_pictures(folder, tmp_path)
    assert read(path)[:, 0, 0, 0].tolist() == [[10, 20, 30], [200, 200, 200]]
    assert "pixels from 0 to 255" in read.notes[-1]


def test_pixels_are_scaled_for_each_channel(read, folder):
    scaled = read(folder, (1, 3, 5, 6), {"mean": [10, 10, 0], "scale": 3, "std": [1, 2, 3]})
    assert scaled[:, 0, :, 0, 0].tolist() == [[0, 15, 30], [570, 285, 200]]
    swapped = read(folder, images={"bgr": True, "mean": [1, 2, 3]})
    assert swapped[0, 0, 0, 0].tolist() == [29, 18, 7]


def test_uint8_arrays_are_pixels_and_floats_are_not(read, tmp_path):
    for dtype, expected in ((np.uint8, 4), (np.float32, 10)):
        np.savez(tmp_path / "any.npz", np.full((2, 4, 4, 3), 10, dtype))
        assert (read(tmp_path / "any.npz", images={"mean": 2, "std": 2}) == expected).all()
    assert "taken as they are" in read.notes[0]


def test_a_quantized_input_gets_its_levels(read, folder):
    int8 = {"dtype": DType.INT8, "quantization": Quantization((0.5,), (-100,))}
    assert read(folder, **int8)[0, 0, 0, 0].tolist() == [-118, -108, -98]
    assert read(folder, images={"mean": 10}, **int8)[0, 0, 0, 0].tolist() == [-100, -80, -60]


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ((BATCH, 5, 6, 1), (2, 1, 5, 6, 1)),
        ((1, BATCH, BATCH * 2, 3), (2, 1, 10, 20, 3)),
        ((3, 8, 5), (2, 3, 8, 5)),
        ((BATCH, 8, 5), (2, 1, 8, 5)),
        ((5, 8, 6, 4), (1, 5, 8, 6, 4)),
    ],
)
def test_pictures_fit_the_input(read, folder, shape, expected):
    pictures = read(folder, shape)
    assert pictures.shape == expected and pictures.min() > 0


@pytest.mark.parametrize(
    ("name", "numbers"),
    [
        ("a.png", (RAMP * 65535).astype(np.uint16)),
        ("a.tif", (RAMP * 4095).astype(np.uint16)),
        ("a.tif", (RAMP * 255).astype(np.int32)),
        ("a.tif", (RAMP * 3000 - 1000).astype(np.float32)),
        ("a.tif", (RAMP * 255).astype(np.float32)),
        ("a.tif", (RAMP / 1000).astype(np.float32)),
        ("a.tif", RAMP.astype(np.float32)),
        ("a.tif", RAMP),
        ("a.tif", np.stack([RAMP] * 3, -1).astype(np.float32)),
    ],
)
def test_deep_pictures_span_black_to_white(read, tmp_path, name, numbers):
    if name.endswith("png"):
        Image.fromarray(numbers).save(tmp_path / name)
    else:
        photometric = "rgb" if numbers.ndim == 3 else "minisblack"
        tifffile.imwrite(tmp_path / name, numbers, photometric=photometric)
    np.testing.assert_allclose(read(tmp_path)[0, 0, ..., 1], RAMP * 255, atol=1)


@pytest.mark.parametrize(
    ("numbers", "options"),
    [
        (RAMP.astype(np.float32), {"byteorder": ">", "compression": "zlib"}),
        ((RAMP * 4e9).astype(np.uint32), {}),
        (np.stack([RAMP * 4095] * 3, -1).astype(np.uint16), {"photometric": "rgb"}),
    ],
)
def test_tiffs_that_pillow_misreads(read, tmp_path, numbers, options):
    tifffile.imwrite(tmp_path / "a.tif", numbers, **options)
    np.testing.assert_allclose(read(tmp_path)[0, 0, ..., 1], RAMP * 255, atol=1)


@pytest.mark.parametrize("byteorder", "<>")
@pytest.mark.parametrize("photometric", ["miniswhite", "minisblack"])
@pytest.mark.parametrize(
    ("top", "dtype"), [(255, "u1"), (4095, "u2"), (65535, "i4"), (1, "f2"), (1, "f4"), (1, "f8")]
)
def test_a_tiff_says_what_is_white_and_what_is_up(
    read, tmp_path, top, dtype, photometric, byteorder
):
    stored = np.rot90(1 - RAMP if photometric == "miniswhite" else RAMP) * top
    options = {"photometric": photometric, "byteorder": byteorder}
    turned = [(0x0112, "H", 1, 6)]
    tifffile.imwrite(tmp_path / "a.tif", stored.astype(dtype), extratags=turned, **options)
    np.testing.assert_allclose(read(tmp_path)[0, 0, ..., 1], RAMP * 255, atol=1)


def test_alpha_is_not_inverted_with_the_shades(read, tmp_path):
    numbers = (np.stack([1 - RAMP, np.ones_like(RAMP)], -1) * 65535).astype(np.uint16)
    options = {"photometric": "miniswhite", "extrasamples": ["unassalpha"]}
    tifffile.imwrite(tmp_path / "a.tif", numbers, **options)
    np.testing.assert_allclose(read(tmp_path)[0, 0, ..., 1], RAMP * 255, atol=1)


def test_the_negative_numbers_of_a_signed_tiff_are_dark(read, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", (RAMP * 200 - 100).astype(np.int8))
    assert (np.diff(read(tmp_path)[0, 0, ..., 1].ravel()) > 0).all()


def test_deep_inks_are_not_taken_for_colours(read, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.ones((4, 4, 4), np.float32), photometric="separated")
    with pytest.raises(CompileError, match="its colours are SEPARATED"):
        read(tmp_path)


@pytest.mark.parametrize("white", [1, 255, 60000])
def test_a_dark_float_picture_stays_dark(read, tmp_path, white):
    for level in (5, 255):
        Image.new("F", (4, 4), white * level / 255).save(tmp_path / f"{level:03}.tif")
    assert read(tmp_path)[:, 0, 0, 0, 0].tolist() == [5, 255]


def test_a_dark_deep_picture_stays_dark(read, tmp_path):
    for level in (10, 200):
        Image.fromarray(np.full((4, 4), level * 257, np.uint16)).save(tmp_path / f"{level}.png")
    assert read(tmp_path)[:, 0, 0, 0, 0].tolist() == [10, 200]


def test_a_picture_is_turned_upright_and_cropped_in_the_middle(read, tmp_path):
    upright = np.repeat(np.arange(8, dtype=np.uint8) * 30, 4).reshape(8, 4)
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(upright)).save(tmp_path / "a.png", exif=exif)
    assert read(tmp_path)[0, 0, :, 0, 0].tolist() == [60, 90, 120, 150]


def test_what_is_transparent_is_white(read, tmp_path):
    Image.new("RGBA", (4, 4), (0, 0, 0, 0)).save(tmp_path / "a.png")
    Image.new("LA", (4, 4), (7, 255)).save(tmp_path / "b.png")
    assert read(tmp_path)[:, 0, 0, 0, 0].tolist() == [255, 7]


def test_other_inputs_come_from_arrays_beside_the_pictures(read, folder):
    with pytest.raises(CompileError, match="lack the inputs 'x1'"):
        read(folder, more=[(1, 2)])
    np.save(folder / "x1.npy", [[3, 4]])
    read(folder, more=[(1, 2)])
    assert [each["x1"].tolist() for each in read.sets] == [[[3, 4]]] * 2


@pytest.mark.parametrize("packing", [None, "zip", "gztar"])
def test_a_folder_or_an_archive_of_one_array(read, tmp_path, packing):
    (path := tmp_path / "arrays").mkdir()
    np.save(path / "inputs.npy", np.full((2, 4, 4, 3), 7, np.float32))
    if packing:
        path = tmp_path / shutil.make_archive(tmp_path / "up", packing, tmp_path, path.name)
    assert read(path)[:, 0, 0, 0, 0].tolist() == [7, 7]


def test_many_pictures_are_thinned_evenly(read, tmp_path, monkeypatch):
    assert picture_folders.SUFFIXES == finding.SUFFIXES
    assert picture_folders.MOST_PICTURES == finding.MOST_PICTURES
    for level in range(6):
        Image.new("L", (4, 4), level).save(tmp_path / f"{level}.bmp")
    monkeypatch.setattr(picture_folders, "MOST_PICTURES", 3)
    with samples_path(tmp_path) as packed:
        assert zipfile.ZipFile(packed).namelist() == ["0.bmp", "2.bmp", "4.bmp"]
    monkeypatch.setattr(finding, "MOST_PICTURES", 2)
    assert read(tmp_path)[:, 0, 0, 0, 0].tolist() == [0, 3]
    assert "2 of the 6" in read.notes[0]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"shape": (1, 40)}, "is no picture"),
        ({"images": {"mean": [1, 2]}}, "1 for each of its 3"),
        ({"images": {"std": 0}}, "must not be 0"),
        ({"images": {"mean": 0.5, "std": 0.25}}, r"`mean` \[127.5\] and the `std` \[63.75\]"),
        ({"more": [(1, 4, 4, 3)]}, "Name just that one"),
        ({"limits": Limits(max_unpacked_bytes=50)}, "unpack to more than 50"),
        ({"shape": (1, 50000, 50000, 3)}, "2 pictures of 50000×50000"),
    ],
)
def test_mistakes_in_the_request(read, folder, arguments, words):
    with pytest.raises(CompileError, match=words):
        read(folder, **arguments)


def test_mistakes_in_the_files(read, folder, tmp_path):
    whole = (folder / "a.PNG").read_bytes()
    for content in (b"no picture", whole[:50], b"II*\0 damaged", b"P5 20000 10000 255 "):
        (folder / "broken.jpg").write_bytes(content)
        with pytest.raises(CompileError, match=r"'broken\.jpg' cannot be read"):
            read(folder)
    with zipfile.ZipFile(path := tmp_path / "phone.zip", "w") as archive:
        archive.writestr("IMG_1.HEIC", "")
    with pytest.raises(CompileError, match=r"only 'IMG_1\.HEIC'\. Give pictures"):
        read(path)
    path.write_bytes(path.read_bytes()[:40])
    with pytest.raises(CompileError, match="cut short"):
        read(path)
