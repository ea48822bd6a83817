"""Camera raw files, as synthetic DNGs."""

from pathlib import Path

import numpy as np
import pytest
import pyvips
import rawpy
from PIL import ExifTags, Image, ImageCms, TiffImagePlugin, TiffTags

from moirekit.core.io.images import read_header, read_image
from moirekit.training.data.content.collection import decode_image

TAGS = ExifTags.Base
BAYER_PATTERNS = {
    "RGGB": [[0, 1], [1, 2]],
    "GRBG": [[1, 0], [2, 1]],
    "GBRG": [[1, 2], [0, 1]],
    "BGGR": [[2, 1], [1, 0]],
}
X_TRANS_PATTERN = [
    ["RGB".index(color) for color in row] for row in ("GGRGGB", "GGBGGR", "BRGRBG", "GGBGGR", "GGRGGB", "RBGBRG")
]
XYZ_TO_SRGB = np.array([[3.2406, -1.5372, -0.4986], [-0.9689, 1.8758, 0.0415], [0.0557, -0.204, 1.057]])
CHANNEL_CROSSTALK = np.array([[0.7, 0.25, 0.05], [0.1, 0.75, 0.15], [0.03, 0.27, 0.7]])
NEUTRAL_RESPONSE = np.array([0.5, 1, 0.7])
SRGB_TO_CAMERA = NEUTRAL_RESPONSE[:, None] * CHANNEL_CROSSTALK
BLACK_LEVEL = 512
WHITE_LEVEL = 16383


def write_dng(name, scene, pattern=BAYER_PATTERNS["RGGB"], orientation=1):
    """Write the sensor samples of `scene`, an (H, W, 3) sRGB array in [0, 1]."""
    linear = np.where(scene <= 0.04045, scene / 12.92, ((scene + 0.055) / 1.055) ** 2.4)
    y, x = np.indices(scene.shape[:2])
    pattern = np.array(pattern)
    samples = (linear @ SRGB_TO_CAMERA.T)[y, x, pattern[y % len(pattern), x % len(pattern)]]
    data = np.rint(BLACK_LEVEL + samples * (WHITE_LEVEL - BLACK_LEVEL)).astype("<u2").tobytes()
    tags = {
        TAGS.ImageWidth: (TiffTags.LONG, scene.shape[1]),
        TAGS.ImageLength: (TiffTags.LONG, scene.shape[0]),
        TAGS.BitsPerSample: (TiffTags.SHORT, 16),
        TAGS.Compression: (TiffTags.SHORT, 1),
        TAGS.PhotometricInterpretation: (TiffTags.SHORT, 32803),
        TAGS.Make: (TiffTags.ASCII, "Acme"),
        TAGS.Model: (TiffTags.ASCII, "One"),
        TAGS.StripOffsets: (TiffTags.LONG, 0),  # Pillow adds the size of the directory.
        TAGS.Orientation: (TiffTags.SHORT, orientation),
        TAGS.StripByteCounts: (TiffTags.LONG, len(data)),
        TAGS.CFARepeatPatternDim: (TiffTags.SHORT, pattern.shape),
        33422: (TiffTags.BYTE, bytes(pattern.flatten().tolist())),  # The CFA pattern.
        TAGS.DNGVersion: (TiffTags.BYTE, bytes([1, 4, 0, 0])),
        TAGS.BlackLevel: (TiffTags.SHORT, BLACK_LEVEL),
        TAGS.WhiteLevel: (TiffTags.SHORT, WHITE_LEVEL),
        TAGS.ColorMatrix1: (
            TiffTags.SIGNED_RATIONAL,
            tuple((SRGB_TO_CAMERA @ XYZ_TO_SRGB).round(4).flatten().tolist()),
        ),
        TAGS.AsShotNeutral: (TiffTags.RATIONAL, tuple(NEUTRAL_RESPONSE.tolist())),
        ExifTags.IFD.Exif: (TiffTags.LONG, {TAGS.DateTimeOriginal: "2020:01:02 03:04:05", TAGS.ColorSpace: 65535}),
    }
    directory = TiffImagePlugin.ImageFileDirectory_v2()
    for tag, (tag_type, value) in tags.items():
        directory.tagtype[tag] = tag_type
        directory[tag] = value
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    with Path(name).open("wb") as file:
        directory.save(file)
        file.write(data)


def read_result(name):
    image = pyvips.Image.new_from_buffer(Path(name).read_bytes(), "")
    assert image.format == "ushort"
    return image.numpy() / 65535


@pytest.fixture
def gradient():
    y, x = np.mgrid[:132, :180]
    return np.dstack([0.2 + x / 360, 0.3 + y / 360, 0.7 - x / 400])


@pytest.mark.parametrize("pattern", [*BAYER_PATTERNS.values(), X_TRANS_PATTERN], ids=[*BAYER_PATTERNS, "X-Trans"])
@pytest.mark.parametrize("subject", ["auto", "fabric"])
def test_raw_file_develops_to_scene_colors(run_cli, gradient, pattern, subject):
    if pattern is X_TRANS_PATTERN:  # LibRaw requires at least 512 pixels per side.
        gradient = gradient.repeat(4, 0).repeat(3, 1)
    write_dng("a.dng", gradient, pattern)
    run_cli("remove", "a.dng", "--subject", subject)
    assert np.abs(read_result("a-clean.tif") - gradient)[12:-12, 12:-12].mean() < 1 / 255


def test_color_matrix_matches_libraw(gradient):
    write_dng("a.dng", gradient)
    with rawpy.imread("a.dng") as raw:
        expected = raw.postprocess(use_camera_wb=True, no_auto_bright=True, gamma=(2.4, 12.92), output_bps=16)
    assert np.abs(read_image(Path("a.dng")).pixels.astype(int) - expected).max() < 65535 / 1000


@pytest.mark.parametrize(("orientation", "quarter_turns"), [(3, 2), (6, -1), (8, 1)])
def test_result_is_upright_with_profile_and_exif(run_cli, gradient, orientation, quarter_turns):
    write_dng("a.DNG", gradient, orientation=orientation)
    run_cli("remove", "a.DNG")
    expected = np.rot90(gradient, quarter_turns)
    assert np.abs(read_result("a-clean.tif") - expected).mean() < 1 / 255
    header = read_header(Path("a.DNG"))
    assert (header.height, header.width) == expected.shape[:2]
    with Path("a-clean.tif").open("rb") as file, Image.open(file) as result:
        exif, profile = result.getexif(), ImageCms.core.profile_frombytes(result.info["icc_profile"])
        assert (exif[TAGS.Make], exif.get(TAGS.Orientation, 1)) == ("Acme", 1)
        assert exif.get_ifd(ExifTags.IFD.Exif) == {TAGS.DateTimeOriginal: "2020:01:02 03:04:05", TAGS.ColorSpace: 1}
    assert "sRGB" in profile.profile_description


@pytest.mark.parametrize(
    ("pattern", "orientation", "quarter_turns"),
    [("RGGB", 1, 0), ("GBRG", 1, 0), ("BGGR", 3, 2), ("GRBG", 6, -1), ("RGGB", 8, 1)],
)
def test_fabric_recovers_weave_from_sensor_samples(run_cli, pattern, orientation, quarter_turns):
    y, x = np.mgrid[:128, :131]
    weave = 0.5 + 0.12 * np.sin(2.6 * x + 0.5 * y + 0.002 * x * x) + np.random.default_rng(0).normal(0, 0.01, x.shape)
    scene = np.dstack([weave] * 3)
    write_dng("a.dng", scene, BAYER_PATTERNS[pattern], orientation)
    run_cli("remove", "a.dng", "--subject", "fabric")
    libraw_error, error = (
        np.abs(image - np.rot90(scene, quarter_turns))[8:-8, 8:-8].mean()
        for image in (read_image(Path("a.dng")).pixels / 65535, read_result("a-clean.tif"))
    )
    assert error < libraw_error / 4


def test_fabric_keeps_libraw_result_outside_mask(run_cli, gradient):
    write_dng("a.dng", gradient + np.random.default_rng(0).normal(0, 0.03, gradient.shape))
    Image.fromarray(np.indices(gradient.shape[:2])[1] < 90).save("mask.png")
    run_cli("remove", "a.dng", "--subject", "fabric", "--mask", "mask.png", "--compare")
    difference = np.abs(read_result("a-clean.tif") - read_image(Path("a.dng")).pixels / 65535)
    assert difference[:, 90:].max() == 0 and difference[:, :90].mean() > 1 / 255


def test_raw_and_jpeg_pair_get_separate_outputs_and_raw_is_never_replaced(
    run_cli, run_cli_expecting_error, save_images, list_files, gradient
):
    write_dng("in/a.dng", gradient)
    save_images("in/a.jpg")
    original = Path("in/a.dng").read_bytes()
    run_cli("remove", "in", "-o", "out", "--format", "jpg")
    assert [Image.open(f"out/{name}.jpg").width for name in ("a", "a-2")] == [56, 180]
    run_cli("remove", "in", "-o", "in", "--overwrite")
    assert list_files("in") == {"a.dng", "a.jpg", "a.tif"} and Path("in/a.dng").read_bytes() == original
    assert "must end in" in run_cli_expecting_error("remove", "in/a.dng", "-o", "in/a.dng", "--overwrite")


def test_add_and_training_read_raw_files(run_cli, gradient):
    write_dng("a.dng", gradient)
    run_cli("add", "a.dng")
    assert np.abs(read_result("a-moire.tif") - gradient).mean() > 1 / 255
    image = np.asarray(decode_image(Path("a.dng").read_bytes(), Path("a.dng"), 64)) / 255
    assert np.abs(image - gradient[::2, ::2]).mean() < 2 / 255


@pytest.mark.parametrize("length", [100, 20_000])
def test_truncated_raw_file_is_rejected(run_cli, list_files, gradient, length):
    write_dng("a.dng", gradient)
    Path("a.dng").write_bytes(Path("a.dng").read_bytes()[:length])
    assert "a.dng: the raw file is truncated" in run_cli("remove", "a.dng", status=1).err[-1]
    assert list_files() == {"a.dng"}
