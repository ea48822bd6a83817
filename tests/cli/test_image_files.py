"""Real-world image files. Pillow and libheif create and verify them where possible, independently of libvips."""

import struct
import zlib
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
import pyvips
import torch
from PIL import ExifTags, Image, ImageCms, ImageOps, JpegImagePlugin, TiffImagePlugin

import moirekit
from moirekit.core.io.images.cmyk import convert_cmyk_to_rgb, convert_rgb_to_cmyk

TAGS = ExifTags.Base
PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


@pytest.fixture
def run_cli(run_cli):
    """Default to `--subject screen`, because these images have no screen and would be copied."""

    def run_command(subcommand, *arguments, **options):
        subject = ["--subject", "screen"] if subcommand == "remove" else []
        return run_cli(subcommand, *subject, *arguments, **options)

    return run_command


def read_upright(path, mode="RGB"):
    with Image.open(path) as image:
        return np.asarray(ImageOps.exif_transpose(image).convert(mode)).astype(int)


def read_samples(path):
    return np.atleast_3d(pyvips.Image.new_from_buffer(Path(path).read_bytes(), "").numpy())


def save_samples(path, values, **options):
    interpretations = {"uint8": ("b-w", "srgb"), "uint16": ("grey16", "rgb16"), "float32": ("b-w", "scrgb")}[
        values.dtype.name
    ]
    pyvips.Image.new_from_array(values, interpretation=interpretations[values.shape[2] > 2]).write_to_file(
        path, **options
    )


def remove_with_python_api(values, white_level=255):
    """Return the unrounded result of `moirekit.remove` for H×W×C samples."""
    images = torch.from_numpy(np.atleast_3d(values).astype(np.float32) / white_level).permute(2, 0, 1)[None]
    return moirekit.remove(images, subject="screen")[0].permute(1, 2, 0).numpy() * white_level


def create_camera_exif(orientation=1):
    exif = Image.Exif()
    exif.update({TAGS.Orientation: orientation, TAGS.Make: "Acme", TAGS.Artist: "Zoë".encode()})
    exif[ExifTags.IFD.Exif] = {TAGS.DateTimeOriginal: "2024:05:06 07:08:09", TAGS.ISOSpeedRatings: 320}
    exif[ExifTags.IFD.GPSInfo] = {ExifTags.GPS.GPSLatitudeRef: "N"}
    return exif


def assert_metadata_preserved(path, artist):
    with Image.open(path) as image:
        exif = image.getexif()
        assert image.info["icc_profile"] == PROFILE
        assert exif[TAGS.Make] == "Acme"
        assert exif[TAGS.Artist].encode("latin-1").decode() == artist
        assert exif.get_ifd(ExifTags.IFD.Exif)[TAGS.DateTimeOriginal] == "2024:05:06 07:08:09"
        assert exif.get_ifd(ExifTags.IFD.Exif)[TAGS.ISOSpeedRatings] == 320
        assert exif.get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSLatitudeRef] == "N"


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_bit_depth_and_channels_are_preserved(run_cli, pixels, suffix, dtype, channels):
    white_level = np.iinfo(dtype).max
    noise = np.random.default_rng(0).random((40, 56, 4))
    values = ((np.dstack([pixels, pixels[::-1, :, 0]]) + noise) / 255 * white_level).astype(dtype)[..., :channels]
    save_samples(f"a.{suffix}", values)
    run_cli("remove", f"a.{suffix}")
    result = read_samples(f"a-clean.{suffix}")
    assert (result.shape, result.dtype) == (values.shape, values.dtype)
    assert np.abs(result - remove_with_python_api(values, white_level)).max() < 0.51
    assert channels % 2 or np.array_equal(result[..., -1], values[..., -1])


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_float_tiff_stays_float_and_unclipped(run_cli, pixels, channels):
    values = (np.dstack([pixels / 150, pixels[..., 0] / 255]).astype(np.float32))[..., -channels:].copy()
    save_samples("a.tif", values)
    run_cli("remove", "a.tif")
    np.testing.assert_allclose(read_samples("a-clean.tif"), remove_with_python_api(values, 1), atol=1e-6)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "avif"])
@pytest.mark.parametrize("format", ["jpg", "png", "tif", "webp", "avif"])
def test_orientation_profile_and_exif_survive_every_conversion(run_cli, save_images, pixels, suffix, format):
    save_images(f"a.{suffix}", exif=create_camera_exif(6).tobytes(), icc_profile=PROFILE)
    run_cli("remove", f"a.{suffix}", "--strength", 0, "--format", format)
    assert np.abs(read_upright(f"a-clean.{format}") - np.rot90(pixels, -1)).mean() < 8
    # Pillow corrupts the non-ASCII name when it writes a TIFF or AVIF input.
    assert_metadata_preserved(f"a-clean.{format}", "Zo??" if suffix in ("tif", "avif") else "Zoë")


@pytest.mark.parametrize("orientation", range(1, 9))
def test_mask_follows_exif_orientation(run_cli, save_images, orientation):
    save_images("a.png", exif=create_camera_exif(orientation))
    photo = read_upright("a.png")
    mask = np.zeros(photo.shape[:2], np.uint8)
    mask[:20, :24] = 255
    Image.fromarray(mask).save("mask.png")
    run_cli("remove", "a.png", "--mask", "mask.png")
    assert (
        np.abs(read_upright("a-clean.png") - np.where(mask[..., None], remove_with_python_api(photo), photo)).max()
        < 0.51
    )


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
def test_resolution_is_preserved(run_cli, save_images, suffix):
    save_images(f"a.{suffix}", dpi=(300, 300))
    run_cli("remove", f"a.{suffix}")
    with Image.open(f"a-clean.{suffix}") as result:
        assert [float(resolution) for resolution in result.info["dpi"]] == pytest.approx([300, 300], abs=0.1)


def test_thumbnail_is_removed_and_xmp_orientation_is_reset(run_cli, save_images):
    save_images("thumbnail.jpg", comment="old thumbnail")
    save_images("plain.jpg", exif=create_camera_exif(6), xmp=b'<rdf:Description tiff:Orientation="6" xmp:Rating="4"/>')
    image = pyvips.Image.new_from_file("plain.jpg").copy()
    image.set_type(pyvips.GValue.blob_type, "jpeg-thumbnail-data", Path("thumbnail.jpg").read_bytes())
    image.write_to_file("a.jpg")
    assert b"old thumbnail" in Path("a.jpg").read_bytes()
    run_cli("remove", "a.jpg")
    result = Path("a-clean.jpg").read_bytes()
    assert b"old thumbnail" not in result and b'tiff:Orientation="1" xmp:Rating="4"' in result


def test_damaged_exif_fails_only_for_tiff_output(run_cli, run_cli_expecting_error, save_images):
    save_images("a.jpg", exif=b"Exif\0\0not a directory")
    assert "a-clean.tif: the image's EXIF is damaged" in run_cli_expecting_error("remove", "a.jpg", "--format", "tif")
    run_cli("remove", "a.jpg")


def test_ultra_hdr_input_is_written_as_jpeg(run_cli, pixels):
    pyvips.Image.new_from_array(pixels.astype(np.float32) / 100, interpretation="scrgb").uhdrsave("a.jpg")
    run_cli("remove", "a.jpg", "--strength", 0)
    assert np.abs(read_upright("a-clean.jpg") - read_upright("a.jpg")).mean() < 2
    assert pyvips.Image.jpegload("a-clean.jpg").get("jpeg-chroma-subsample") == "4:4:4"


def test_rotated_mask_is_rejected(run_cli_expecting_error, save_images):
    save_images("a.jpg", exif=create_camera_exif(6))
    Image.new("L", (56, 40), 255).save("mask.png")
    assert "40×56 when upright" in run_cli_expecting_error("remove", "a.jpg", "--mask", "mask.png")


def test_mask_alpha_is_applied(run_cli, run_cli_expecting_error, save_images, pixels):
    save_images("a.png")
    mask = np.full((40, 56, 4), 255, np.uint8)
    mask[:, 28:, 3] = 0
    Image.fromarray(mask).save("white.png")
    mask[..., :3] = 0
    Image.fromarray(mask).save("black.png")
    assert "black on transparent" in run_cli_expecting_error("remove", "a.png", "--mask", "black.png")
    run_cli("remove", "a.png", "--mask", "white.png")
    assert (
        np.abs(read_upright("a-clean.png") - np.where(mask[..., 3:], remove_with_python_api(pixels), pixels)).max()
        < 0.51
    )


@pytest.mark.parametrize(("mode", "options"), [("P", {}), ("P", {"transparency": 3}), ("P", {"bits": 4}), ("1", {})])
@pytest.mark.parametrize("suffix", ["png", "gif", "tif"])
def test_palette_and_one_bit_images_are_not_requantized(run_cli, pixels, mode, options, suffix):
    image = Image.fromarray(pixels)
    (image.quantize(16) if mode == "P" else image.convert(mode)).save(f"a.{suffix}", **options)
    run_cli("remove", f"a.{suffix}")
    before, after = read_upright(f"a.{suffix}", "RGBA"), read_upright(next(Path().glob("a-clean.*")), "RGBA")
    assert np.array_equal(before[..., 3], after[..., 3])
    if suffix != "gif":  # A GIF has no grayscale mode, and stores no color for transparent pixels.
        assert np.abs(after[..., :3] - remove_with_python_api(before[..., : 3 if mode == "P" else 1])).max() < 0.51


def test_transparent_color_becomes_alpha(run_cli, save_images, pixels):
    save_images("a.png", transparency=tuple(pixels[0, 0].tolist()))
    run_cli("remove", "a.png")
    assert np.array_equal(read_upright("a-clean.png", "RGBA")[..., 3], read_upright("a.png", "RGBA")[..., 3])


@pytest.mark.parametrize("suffix", ["webp", "avif"])
def test_alpha_is_exact_in_lossy_formats(run_cli, pixels, suffix):
    Image.fromarray(np.dstack([pixels, pixels[..., 0]])).save(f"a.{suffix}")
    run_cli("remove", f"a.{suffix}")
    assert np.array_equal(
        read_upright(f"a-clean.{suffix}", "RGBA")[..., 3], read_upright(f"a.{suffix}", "RGBA")[..., 3]
    )


@pytest.mark.parametrize("bits", [10, 12])
def test_avif_bit_depth_is_preserved(run_cli, pixels, bits):
    save_samples("a.avif", pixels.astype(np.uint16) * 257, bitdepth=bits, effort=0)
    run_cli("remove", "a.avif", "--strength", 0)
    assert pyvips.Image.new_from_file("a-clean.avif").get("bits-per-sample") == bits
    assert np.abs(read_samples("a-clean.avif") / 257 - read_samples("a.avif") / 257).mean() < 2


def test_lossy_outputs_use_quality_95_and_full_chroma(run_cli, save_images):
    save_images("a.jpg", "b.webp", quality=60)
    save_images("reference.jpg", quality=95)
    run_cli("remove", "a.jpg", "b.webp")
    with Image.open("a-clean.jpg") as result, Image.open("reference.jpg") as reference:
        assert JpegImagePlugin.get_sampling(result) == 0
        assert result.quantization == reference.quantization
    assert np.abs(read_upright("b-clean.webp") - remove_with_python_api(read_samples("b.webp"))).max() < 0.51


@pytest.mark.parametrize("name", ["a.jpg", "a.mpo"])
def test_mpo_primary_image_is_used(run_cli, save_images, name):
    save_images(name, format="MPO", save_all=True, append_images=[Image.new("RGB", (8, 8))])
    run_cli("remove", name, "--strength", 0)
    assert np.abs(read_upright("a-clean.jpg") - read_upright(name)).mean() < 2


@pytest.mark.parametrize("suffix", ["jpg", "tif"])
def test_cmyk_samples_and_profile_are_preserved(run_cli, pixels, suffix):
    cmyk = pyvips.Image.new_from_array(pixels, interpretation="srgb").icc_transform("cmyk", input_profile="srgb")
    profile = cmyk.get("icc-profile-data")
    Image.frombytes("CMYK", (56, 40), cmyk.numpy().tobytes()).save(f"a.{suffix}", icc_profile=profile)
    run_cli("remove", f"a.{suffix}", "--strength", 0, "-o", "same.tif")
    assert np.abs(read_upright("same.tif", "CMYK") - read_upright(f"a.{suffix}", "CMYK")).max() == 0

    run_cli("add", f"a.{suffix}")
    Image.fromarray(read_upright(f"a.{suffix}").astype(np.uint8)).save("b.png")
    run_cli("add", "b.png")
    with Image.open(f"a-moire.{suffix}") as result:
        assert (result.mode, result.info["icc_profile"]) == ("CMYK", profile)
    assert np.abs(read_upright(f"a-moire.{suffix}") - read_upright("b-moire.png")).mean() < 2.5

    run_cli("remove", f"a.{suffix}", "--strength", 0, "-o", "screen.png")
    assert np.abs(read_upright("screen.png") - pixels).mean() < 12 < np.abs(read_upright(f"a.{suffix}") - pixels).mean()


def create_black_halftone():
    y, x = np.mgrid[:96, :160]
    samples = np.zeros((96, 160, 4), np.uint8)
    samples[..., 3] = 255 * (np.cos(x + 0.6 * y) + np.cos(y - 0.6 * x)).clip(0, 1)
    return samples


def test_descreened_black_only_cmyk_stays_black_only(run_cli):
    Image.frombytes("CMYK", (160, 96), create_black_halftone().tobytes()).save("a.tif")
    run_cli("remove", "a.tif", "--subject", "print")
    result = read_upright("a-clean.tif", "CMYK")
    assert result[..., :3].max() == 0 and result[8:-8, 8:-8, 3].std() < 10


def test_gray_between_black_dots_of_color_page_is_printed_in_black():
    samples = create_black_halftone()
    samples[:, 128:] = 200, 40, 0, 0
    rgb = convert_cmyk_to_rgb(samples)
    rgb[:, :128] = 175
    result = convert_rgb_to_cmyk(rgb, samples)
    assert np.abs(result[:, :96] - np.array([0, 0, 0, 80])).max() <= 1
    assert np.array_equal(result[:, 128:], samples[:, 128:])


def test_heic_is_written_as_jpeg(run_cli, pixels):
    image = pillow_heif.from_pillow(Image.fromarray(pixels))
    image.save("IMG.HEIC", exif=create_camera_exif(6).tobytes(), icc_profile=PROFILE, quality=90, chroma=444)
    run_cli("remove", "IMG.HEIC", "--strength", 0)
    assert np.abs(read_upright("IMG-clean.jpg") - np.rot90(pixels, -1)).mean() < 3
    assert_metadata_preserved("IMG-clean.jpg", "Zoë")


@pytest.mark.parametrize(
    ("mode", "result"),
    [("RGB;16", "a-clean.jpg"), ("L", "a-clean.jpg"), ("RGBA", "a-clean.png"), ("RGBA;16", "a-clean.png")],
)
def test_high_bit_depth_gray_and_transparent_heic_are_decoded(run_cli, pixels, mode, result):
    base_mode = mode.removesuffix(";16")
    values = np.dstack([pixels, pixels[..., 1]])[:, :55, : len(base_mode)]
    stored = values.astype(np.uint16) * 257 if mode != base_mode else values
    pillow_heif.from_bytes(mode, (55, 40), stored.tobytes()).save("a.heic", quality=90, chroma=444)
    run_cli("remove", "a.heic", "--strength", 0)
    assert np.abs(np.atleast_3d(read_upright(result, base_mode)) - values).mean() < 3


@pytest.mark.parametrize("size", [(1, 1), (1, 70), (70, 1), (3, 2)])
@pytest.mark.parametrize("subcommand", ["remove", "add"])
def test_minimum_sizes_are_supported(run_cli, size, subcommand):
    names = [f"a.{suffix}" for suffix in ("jpg", "png", "tif", "webp", "avif")]
    for name in names:
        Image.new("RGB", size, "teal").save(name)
    run_cli(subcommand, *names, "-o", "out")
    assert {read_upright(f"out/{name}").shape for name in names} == {(*size[::-1], 3)}


def test_format_is_detected_by_content(run_cli, save_images, pixels):
    save_images("in/jpeg.png", format="JPEG")
    save_images("in/webp.jpg", format="WEBP")
    Image.fromarray(np.dstack([pixels, pixels[..., 0]])).save("in/alpha.jpg", "PNG")
    pillow_heif.from_pillow(Image.fromarray(pixels)).save("in/heic.jpg")
    save_images("bare", format="PNG")
    run_cli("remove", "in", "bare", "-o", "out")
    formats = {path.name: Image.open(path).format for path in Path("out").iterdir()}
    assert formats == {"jpeg.png": "PNG", "webp.jpg": "JPEG", "alpha.png": "PNG", "heic.jpg": "JPEG", "bare.png": "PNG"}


def test_requested_format_may_reduce_bit_depth_but_not_drop_alpha(run_cli, run_cli_expecting_error, pixels):
    values = np.dstack([pixels, np.full((40, 56), 255)]).astype(np.uint16) * 257
    save_samples("opaque.png", values)
    run_cli("remove", "opaque.png", "--strength", 0, "--format", "jpg")
    assert np.abs(read_upright("opaque-clean.jpg") - pixels).mean() < 2
    values[0, 0, 3] = 0
    save_samples("clear.png", values)
    assert "JPEG cannot store the image's transparency" in run_cli_expecting_error(
        "remove", "clear.png", "--format", "jpg"
    )


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "avif", "heic", "gif"])
@pytest.mark.parametrize("fraction", [0.1, 0.6, 0.95])
def test_truncated_files_are_rejected(run_cli_expecting_error, suffix, fraction):
    path, image = Path(f"cut.{suffix}"), Image.effect_noise((64, 64), 60).convert("RGB")
    (pillow_heif.from_pillow(image) if suffix == "heic" else image).save(path)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * fraction)])
    assert f"{path}: the file is truncated" in run_cli_expecting_error("remove", path)


@pytest.mark.parametrize("suffix", ["png", "avif"])
def test_animated_png_and_avif_are_rejected(run_cli_expecting_error, pixels, suffix):
    first, second = Image.fromarray(pixels), Image.fromarray(255 - pixels)
    first.save(f"two.{suffix}", save_all=True, append_images=[second])
    line = run_cli_expecting_error("remove", f"two.{suffix}")
    assert f"two.{suffix}" in line and "several frames" in line


def test_tiff_preview_is_skipped_or_rejected(run_cli, run_cli_expecting_error, pixels):
    def write_tiff(name, *pages):
        with TiffImagePlugin.AppendingTiffWriter(name, new=True) as file:
            for values, reduced in pages:
                Image.fromarray(values).save(file, "TIFF", tiffinfo={TAGS.NewSubfileType: reduced})
                file.newFrame()

    write_tiff("scan.tif", (pixels, 0), (pixels[::4, ::4], 1))
    run_cli("remove", "scan.tif", "--strength", 0)
    assert np.array_equal(read_upright("scan-clean.tif"), pixels)
    write_tiff("raw.dng", (pixels[::4, ::4], 1))
    assert "raw file" in run_cli_expecting_error("remove", "raw.dng")


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (b"", "the file is empty"),
        (b"<html>Not found</html>", "not an image"),
        (b"2 2\n1 2\n3 4\n", "not an image"),
        (b'<svg xmlns="http://www.w3.org/2000/svg" width="8" height="8"></svg>', "not an image"),
    ],
)
def test_non_image_content_is_rejected(run_cli_expecting_error, content, expected_message):
    Path("a.jpg").write_bytes(content)
    assert f"a.jpg: {expected_message}" in run_cli_expecting_error("remove", "a.jpg")


@pytest.mark.parametrize(
    ("mode", "expected_message"),
    [("LAB", "its color space is Lab"), ("YCbCr", "YCbCr"), ("I", "its samples are of type int")],
)
def test_unsupported_sample_types_are_rejected(run_cli_expecting_error, mode, expected_message):
    Image.new(mode, (8, 8)).save("a.tif")
    assert expected_message in run_cli_expecting_error("remove", "a.tif")


def test_jpeg_compressed_tiff_preserves_colors(run_cli):
    Image.new("RGB", (16, 16), (200, 60, 30)).convert("YCbCr").save("a.tif", compression="jpeg")
    run_cli("remove", "a.tif", "--strength", 0)
    assert np.abs(read_upright("a-clean.tif") - np.array([200, 60, 30])).max() <= 3


def test_oversized_image_is_rejected_from_header(run_cli_expecting_error, save_images):
    save_images("a.png")
    png = Path("a.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", 20_000, 12_501) + png[24:29]
    Path("a.png").write_bytes(png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:])
    assert "a.png: 20000×12501 is more than the limit of 250 megapixels" in run_cli_expecting_error("remove", "a.png")
