"""Image metadata is either preserved, or reported as dropped and the input is not replaced."""

import struct
from io import BytesIO
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
import pyvips
from PIL import ExifTags, Image, ImageCms, ImageSequence, PngImagePlugin
from PIL.MpoImagePlugin import MpoImageFile

TAGS = ExifTags.Base
IN_PLACE = "-o", ".", "--overwrite"
PREFIXES = "x", "rdf", "xmp", "GCamera", "Container", "Item", "hdrgm", "xmpNote", "tiff"


@pytest.fixture
def reencode(run_cli):
    """Re-encode the input with unchanged pixels, and return the warnings."""
    return lambda *arguments: "\n".join(run_cli("remove", *arguments, "--subject", "screen", "--strength", 0).err)


def create_xmp(attributes, content=""):
    names = " ".join(f'xmlns:{name}="urn:{name}"' for name in PREFIXES)
    description = f'<rdf:Description xmp:Rating="4" {attributes}>{content}</rdf:Description>'
    return f"<x:xmpmeta {names}><rdf:RDF>{description}</rdf:RDF></x:xmpmeta>".encode()


def create_container_directory(*semantics):
    items = (f'<rdf:li><Container:Item Item:Semantic="{each}" Item:Length="9"/></rdf:li>' for each in semantics)
    return f"<Container:Directory><rdf:Seq>{''.join(items)}</rdf:Seq></Container:Directory>"


def create_orientation_exif(orientation):
    exif = Image.Exif()
    exif[TAGS.Orientation] = orientation
    return exif


def create_jpeg_segment(marker, content):
    return struct.pack(">HH", marker, len(content) + 2) + content


def append_bytes(name, data):
    Path(name).write_bytes(Path(name).read_bytes() + data)


def save_with_gain_map(pixels, orientation=1, *extra_semantics):
    gains = Image.fromarray(pixels[..., 0])
    gains.encoderinfo = {"xmp": b'<a xmlns:hdrgm="http://ns.adobe.com/hdr-gain-map/1.0/" hdrgm:GainMapMax="2"/>'}
    packet = create_xmp('hdrgm:Version="1.0"', create_container_directory("Primary", "GainMap", *extra_semantics))
    options = {"save_all": True, "append_images": [gains], "xmp": packet, "exif": create_orientation_exif(orientation)}
    Image.fromarray(pixels).save("a.jpg", "MPO", **options)


@pytest.mark.parametrize(("orientation", "quarter_turns"), [(1, 0), (6, -1)])
def test_gain_map_is_preserved_and_rotated_with_image(reencode, pixels, orientation, quarter_turns):
    save_with_gain_map(pixels, orientation)
    assert not reencode("a.jpg", *IN_PLACE)
    with MpoImageFile("a.jpg") as result:
        packet = result.info["xmp"]
        result.seek(1)
        assert np.abs(np.asarray(result, int) - np.rot90(pixels[..., 0], quarter_turns)).mean() < 4
        assert b'GainMapMax="2"' in result.info["xmp"]
        assert f'"GainMap" Item:Length="{Path("a.jpg").stat().st_size - result.offset}"'.encode() in packet


def test_ultra_hdr_output_decodes_with_libultrahdr(reencode, pixels):
    pyvips.Image.new_from_array(pixels.astype(np.float32) / 100, interpretation="scrgb").uhdrsave("a.jpg")
    assert not reencode("a.jpg")
    before, after = (pyvips.Image.uhdrload(name).uhdr2scRGB().numpy() for name in ("a.jpg", "a-clean.jpg"))
    assert after.max() > 1.5 and np.abs(after - before).mean() < 0.03


def test_dropped_gain_map_is_reported_and_removed_from_xmp(reencode, pixels):
    save_with_gain_map(pixels)
    assert "a-clean.png lacks the original's HDR gain map" in reencode("a.jpg", "--format", "png")
    packet = Image.open("a-clean.png").info["xmp"]
    assert b'Rating="4"' in packet and b"hdrgm:Version" not in packet and b"GainMap" not in packet


def save_motion_photo(save_images, _):
    save_images(
        "a.jpg", xmp=create_xmp('GCamera:MotionPhoto="1"', create_container_directory("Primary", "MotionPhoto"))
    )
    append_bytes("a.jpg", b"clip")


def save_with_undeclared_clip(save_images, _):
    save_images("a.jpg")
    append_bytes("a.jpg", b"ftypmp42" * 999)


def save_with_undeclared_image(save_images, _):
    save_images("a.jpg", "b.jpg", comment="ftyp", quality=100)
    save_images("a.jpg")
    append_bytes("a.jpg", Path("b.jpg").read_bytes())


def save_with_depth_map(_, pixels):
    save_with_gain_map(pixels, 1, "Depth")


def save_stereo_pair(save_images, _):
    save_images("a.jpg", format="MPO", save_all=True, append_images=[Image.new("RGB", (8, 8))])


def save_with_extended_xmp(save_images, _, orientation=6):
    extension = create_jpeg_segment(0xFFE1, b"http://ns.adobe.com/xmp/extension/\0more")
    save_images(
        "a.jpg",
        xmp=create_xmp('xmpNote:HasExtendedXMP="1"'),
        extra=extension,
        exif=create_orientation_exif(orientation),
    )


def save_with_maker_notes(save_images, _, maker=b"SONY DSC "):
    exif = Image.Exif()
    exif[ExifTags.IFD.Exif] = {TAGS.MakerNote: maker + bytes(40), TAGS.ISOSpeedRatings: 320}
    save_images("a.jpg", exif=exif)


@pytest.mark.parametrize(
    ("save_input", "item_name", "signature"),
    [
        (save_motion_photo, "motion clip", b"MotionPhoto"),
        (save_with_undeclared_clip, "appended data", b"ftyp"),
        (save_with_undeclared_image, "appended data", b"ftyp"),
        (save_with_depth_map, "depth map", b"Depth"),
        (save_stereo_pair, "other images", b"MPF"),
        (save_with_extended_xmp, "extended XMP", b"HasExtendedXMP"),
        (save_with_maker_notes, "maker notes", b"SONY"),
    ],
)
def test_dropped_item_is_reported_and_blocks_in_place_output(
    reencode, run_cli_expecting_error, save_images, pixels, save_input, item_name, signature
):
    save_input(save_images, pixels)
    assert f"not replaced, as the result would lack its {item_name}" in run_cli_expecting_error(
        "add", "a.jpg", *IN_PLACE
    )
    assert f"a-clean.jpg lacks the original's {item_name}" in reencode("a.jpg")
    assert signature in Path("a.jpg").read_bytes() and signature not in Path("a-clean.jpg").read_bytes()


@pytest.mark.parametrize(
    ("tag", "item_name"), [(37724, "layers"), (33550, "map coordinates"), (None, "private chunks")]
)
def test_private_tiff_and_png_data_blocks_in_place_output(run_cli_expecting_error, save_images, tag, item_name):
    info = PngImagePlugin.PngInfo()
    info.add(b"mkTS", b"layers")
    save_images(
        name := "a.tif" if tag else "a.png", pnginfo=info, tiffinfo={tag: b"layers" if tag == 37724 else (1.0, 1.0)}
    )
    assert f"would lack its {item_name}" in run_cli_expecting_error("add", name, *IN_PLACE)


def test_comments_extended_xmp_and_relocatable_maker_notes_are_preserved(reencode, save_images):
    save_with_extended_xmp(save_images, None, 1)
    assert not reencode("a.jpg", "-o", "xmp.jpg") and b"extension/\0more" in Path("xmp.jpg").read_bytes()
    save_with_maker_notes(save_images, None, b"Apple iOS\0")
    assert not reencode("a.jpg", "-o", "notes.jpg") and b"Apple iOS" in Path("notes.jpg").read_bytes()
    save_images("a.jpg", comment="猫 café")
    assert not reencode("a.jpg") and Image.open("a-clean.jpg").info["comment"].decode() == "猫 café"
    assert "comments" in reencode("a.jpg", "--format", "png")


def test_photoshop_and_xmp_thumbnails_are_removed(reencode, save_images):
    blocks = {0x040C: b"old thumbnail", 0x0404: b"\x1c\x02\x78\x00\x03sea"}
    resources = b"".join(
        b"8BIM" + struct.pack(">H2xI", resource_id, len(data)) + data + bytes(len(data) % 2)
        for resource_id, data in blocks.items()
    )
    save_images(
        "a.jpg",
        extra=create_jpeg_segment(0xFFED, b"Photoshop 3.0\0" + resources),
        xmp=create_xmp("", "<xmp:Thumbnails>old thumbnail</xmp:Thumbnails>"),
    )
    save_images("b.tif", tiffinfo={TAGS.ImageResources: resources})
    assert not reencode("a.jpg", "b.tif")
    for name in ("a-clean.jpg", "b-clean.tif"):
        assert b"old thumbnail" not in Path(name).read_bytes() and blocks[0x0404] in Path(name).read_bytes()
    assert Image.open("a-clean.jpg").info["photoshop"] == {0x0404: blocks[0x0404]}


def test_png_text_is_preserved(reencode, save_images, monkeypatch):
    texts, info = {"latin": "café", "猫".encode().hex(): "猫", "workflow": "x" * 2_000_000}, PngImagePlugin.PngInfo()
    for name, text in texts.items():
        info.add_text(name, text, zip=len(text) > 9)
    save_images("a.png", pnginfo=info)
    assert not reencode("a.png")
    assert "text fields" in reencode("a.png", "--format", "jpg")
    monkeypatch.setattr(PngImagePlugin, "MAX_TEXT_CHUNK", 10**7)
    assert Image.open("a-clean.png").text == texts


@pytest.mark.parametrize("format", ["webp", "png", "tif", "jpg"])
def test_large_exif_is_preserved_where_supported(reencode, save_images, format):
    exif = create_orientation_exif(6)
    exif.update({TAGS.Make: "workflow:" + "x" * 108_000, TAGS.Model: "prompt"})
    save_images("a.webp", exif=exif, lossless=True)
    warnings, output_exif = reencode("a.webp", "--format", format), Image.open(f"a-clean.{format}").getexif()
    assert output_exif[TAGS.Model] == "prompt" and output_exif.get(TAGS.Orientation, 1) == 1
    assert Image.open(f"a-clean.{format}").size == (40, 56)
    assert (
        ("longest EXIF" in warnings and TAGS.Make not in output_exif)
        if format == "jpg"
        else output_exif[TAGS.Make] == exif[TAGS.Make]
    )


@pytest.mark.parametrize("name", ["xmp.png", "xmp.tif", "raw.png"])
def test_xmp_and_raw_profile_orientation_is_applied(reencode, save_images, pixels, name):
    info, block = PngImagePlugin.PngInfo(), create_orientation_exif(6).tobytes()
    if name == "raw.png":
        info.add_text("Raw profile type exif", f"\nexif\n{len(block)}\n{block.hex()}\n")
    else:
        info.add_itxt("XML:com.adobe.xmp", create_xmp('tiff:Orientation="6"').decode())
    save_images(name, pnginfo=info, tiffinfo={TAGS.XMLPacket: create_xmp('tiff:Orientation="6"')})
    reencode(name, "-o", "b.png")
    assert np.array_equal(Image.open("b.png"), np.rot90(pixels, -1))
    assert Image.open("b.png").getexif().get(TAGS.Orientation, 1) == 1
    assert name == "raw.png" or b'Orientation="1"' in Image.open("b.png").info["xmp"]


@pytest.mark.parametrize(("name", "dpi"), [("a.webp", 300), ("a.heic", 350), ("a.webp", None), ("a.bmp", 200)])
def test_resolution_is_preserved_or_defaults_to_72_dpi(reencode, pixels, name, dpi):
    exif, image = Image.Exif(), Image.fromarray(pixels)
    exif.update({TAGS.XResolution: dpi, TAGS.YResolution: dpi, TAGS.ResolutionUnit: 2} if dpi else {})
    (pillow_heif.from_pillow(image) if name == "a.heic" else image).save(name, exif=exif.tobytes(), dpi=(dpi, dpi))
    reencode(name, "--format", "jpg")
    assert Image.open("a-clean.jpg").info["dpi"] == pytest.approx((dpi or 72,) * 2, abs=0.01)


def read_first_srgb_pixel(name):
    """Convert the first pixel to sRGB with Little CMS."""
    image = Image.open(name)
    profile = ImageCms.ImageCmsProfile(BytesIO(image.info["icc_profile"]))
    return ImageCms.profileToProfile(image, profile, ImageCms.createProfile("sRGB"), outputMode="RGB").getpixel((0, 0))


P3 = struct.pack(">8I", 31270, 32900, 68000, 32000, 26500, 69000, 15000, 6000)


@pytest.mark.parametrize(
    ("chunk", "stored", "expected"),
    [
        ((b"cHRM", P3), (200, 100, 50), (215, 93, 31)),
        ((b"cICP", bytes([12, 13, 0, 1])), (200, 100, 50), (215, 93, 31)),
        ((b"gAMA", struct.pack(">I", 100000)), 128, (188, 188, 188)),
        ((b"cICP", bytes([9, 16, 0, 1])), (112,) * 3, (133,) * 3),  # 48 nits, of a white of 203.
        ((b"cICP", bytes([9, 18, 0, 1])), (128,) * 3, (137,) * 3),  # 51 nits.
    ],
)
@pytest.mark.parametrize("format", ["jpg", "tif", "webp", "avif"])
def test_png_color_chunks_are_preserved_or_converted_to_icc(reencode, chunk, stored, expected, format):
    info = PngImagePlugin.PngInfo()
    info.add(*chunk)
    Image.new("L" if stored == 128 else "RGB", (16, 16), stored).save("a.png", pnginfo=info)
    assert not reencode("a.png") and b"".join(chunk) in Path("a-clean.png").read_bytes()
    assert not reencode("a.png", "--format", format)
    assert read_first_srgb_pixel(f"a-clean.{format}") == pytest.approx(expected, abs=3)


def test_hdr_heic_preserves_cicp_codes(reencode):
    codes = {"color_primaries": 9, "transfer_characteristics": 16, "matrix_coefficients": 9}
    pillow_heif.from_pillow(Image.new("RGB", (64, 64), (112,) * 3)).save("a.heic", **codes)
    for format in ("png", "avif", "jpg"):
        reencode("a.heic", "--format", format)
        assert read_first_srgb_pixel(f"a-clean.{format}") == pytest.approx((133,) * 3, abs=3)
        assert b"cicp\0\0\0\0\x09\x10" in Image.open(f"a-clean.{format}").info["icc_profile"]
    assert b"cICP\x09\x10" in Path("a-clean.png").read_bytes()
    assert "nclx_profile" not in pillow_heif.open_heif("a-clean.avif").info, "it would contradict the profile"


@pytest.mark.parametrize("name", ["tagged.avif", "untagged.avif", "full.avif", "a.heic"])
def test_limited_range_grayscale_is_expanded(reencode, name):
    ramp = np.arange(256, dtype=np.uint8)[None].repeat(64, 0)
    if name == "a.heic":
        stored = Image.fromarray(np.rint(16 + ramp / 255 * 219).astype(np.uint8))
        pillow_heif.from_pillow(stored).save(name, full_range_flag=0, quality=-1)
    else:
        Image.fromarray(ramp).save(
            name, range="full" if "full" in name else "limited", subsampling="4:0:0", quality=100
        )
        if name == "untagged.avif":
            Path(name).write_bytes(Path(name).read_bytes().replace(b"colrnclx", b"freenclx"))
    reencode(name, "-o", "b.png")
    assert np.abs(np.asarray(Image.open("b.png").convert("L"), int) - ramp).max() <= 2


def test_multi_image_heic_uses_primary_image_with_warning(reencode, pixels):
    heif = pillow_heif.from_pillow(Image.fromarray(255 - pixels))
    heif.add_from_pillow(Image.fromarray(pixels))
    heif.save("a.heic", primary_index=1, quality=90, chroma=444)
    assert "other images" in reencode("a.heic")
    assert np.abs(np.asarray(Image.open("a-clean.jpg"), int) - pixels).mean() < 3


@pytest.mark.parametrize("mode", ["RGB", "L", "P", "1"])
def test_bmp_is_written_as_png(reencode, pixels, mode):
    Image.fromarray(pixels).convert(mode).save("a.bmp")
    reencode(".")
    assert Image.open("a-clean.png").convert("RGB").tobytes() == Image.open("a.bmp").convert("RGB").tobytes()


def test_every_tiff_page_is_restored(run_cli, run_cli_expecting_error, screen_photo):
    pages = [Image.fromarray(screen_photo), Image.radial_gradient("L"), Image.fromarray(screen_photo[:300, ::-1])]
    exif = Image.Exif()
    exif[TAGS.Make] = "Acme"
    pages[0].save("a.tif", save_all=True, append_images=pages[1:], exif=exif)
    assert not run_cli("remove", "a.tif").err
    first, second, third = (np.asarray(page, float) for page in ImageSequence.Iterator(Image.open("a-clean.tif")))
    assert first.std(0).mean() < 2 and np.array_equal(second, pages[1])
    assert third.std(0).mean() < 2 and third.shape == (300, 512, 3)
    assert Image.open("a-clean.tif").getexif()[TAGS.Make] == "Acme"
    assert "PNG cannot store several pages" in run_cli_expecting_error("remove", "a.tif", "--format", "png")
    assert "it has 3 pages" in run_cli_expecting_error("remove", "a-clean.tif", "--mask", "a.tif")


def test_unsupported_formats_in_directory_are_each_reported(run_cli, save_images, list_files):
    save_images("in/a.png", "in/raw.nef", format="TIFF")
    Path("in/canon.tif").write_bytes(b"II*\0\x10\0\0\0CR\x02\0" + bytes(99))
    for name in ("b.jxl", "c.pdf", "d.exr", "e.CR3", "notes.txt"):
        Path("in", name).write_bytes(b"some bytes")
    lines = run_cli("remove", "in", "-o", "out", status=1).err
    expected_messages = ["JPEG XL", "PDF", "raw file", "EXR", "raw file", "raw file"]
    assert all(
        expected_message in line for expected_message, line in zip(expected_messages, lines, strict=False)
    ) and list_files("out") == {"a.png"}
