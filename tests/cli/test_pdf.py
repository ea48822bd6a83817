"""Descreening the images inside a PDF."""

import weakref
import zlib
from io import BytesIO
from pathlib import Path
from random import Random

import numpy as np
import pikepdf
import pytest
import pyvips
from pikepdf import Dictionary, Name
from PIL import Image, ImageDraw, ImageFont

from moirekit.cli import main
from moirekit.core.removal.pipeline import RemovalPipeline

PRINT_OPTIONS = ("--subject", "print")
PAGE_CONTENT = b"q 200 0 0 100 0 0 cm /Scan Do Q BT 3 Tr /Font 9 Tf (Hidden text) Tj ET 0 0 m 9 9 l S"
Y, X = np.mgrid[:160, :192]
TONE = 0.25 + 0.5 * X / 192
# Round dots at 45 degrees, with a pitch of 5.7 pixels.
HALFTONE = ((np.cos((X + Y) * np.pi / 4.03) + np.cos((X - Y) * np.pi / 4.03)) / 4 + 0.5 < TONE).astype(np.uint8)
SCAN = 40 + 170 * HALFTONE


def create_image(pdf, data, **entries):
    entries = {"Width": 192, "Height": 160, "BitsPerComponent": 8, "ColorSpace": Name.DeviceGray} | entries
    if "Filter" not in entries:
        data, entries["Filter"] = zlib.compress(bytes(data)), Name.FlateDecode
    return pdf.make_stream(data, Type=Name.XObject, Subtype=Name.Image, **entries)


def encode_image(samples, image_format, mode=None):
    stream = BytesIO()
    image = Image.frombytes(mode, samples.shape[1::-1], samples.tobytes()) if mode else Image.fromarray(samples)
    image.save(stream, image_format, **({"quality": 95} if image_format == "JPEG" else {}))
    return stream.getvalue()


def add_page(pdf, xobject):
    page = pdf.add_blank_page(page_size=(200, 100))
    page.Resources = Dictionary(XObject=Dictionary(Scan=xobject))
    page.Contents = pdf.make_stream(PAGE_CONTENT)
    return page


def write_pdf(name, page_count=1, **save_options):
    with pikepdf.new() as pdf:
        for _ in range(page_count):
            add_page(pdf, create_image(pdf, SCAN))
        pdf.save(name, **save_options)


def decode_luma(stream):
    """Return the displayed luma of an image, on a scale of 0 to 255."""
    if stream.BitsPerComponent == 16:
        return np.frombuffer(stream.read_bytes(), ">u2").reshape(160, 192, -1).mean(2) / 257
    return np.asarray(pikepdf.PdfImage(stream).as_pil_image(apply_mask=False).convert("L"), float)


def measure_dots(luma):
    return np.abs(np.diff(luma, axis=1)).mean()


CMYK_SCAN = np.dstack([np.zeros_like(SCAN)] * 3 + [255 - SCAN])
ENCODINGS = {
    "flate": (SCAN, {}),
    "inverted": (255 - SCAN, {"Decode": [1, 0]}),
    "rgb": (SCAN.repeat(3), {"ColorSpace": Name.DeviceRGB}),
    "16-bit": ((SCAN.repeat(3) * np.uint16(257)).astype(">u2"), {"ColorSpace": Name.DeviceRGB, "BitsPerComponent": 16}),
    "cmyk": (CMYK_SCAN, {"ColorSpace": Name.DeviceCMYK}),
    "indexed": (HALFTONE, {"ColorSpace": [Name.Indexed, Name.DeviceRGB, 1, bytes([40] * 3 + [210] * 3)]}),
    "one-bit": (np.packbits(HALFTONE, axis=1), {"BitsPerComponent": 1}),
    "jpeg": (encode_image(SCAN, "JPEG"), {"Filter": Name.DCTDecode}),
    "cmyk jpeg": (
        encode_image(CMYK_SCAN, "JPEG", "CMYK"),
        {"Filter": Name.DCTDecode, "ColorSpace": Name.DeviceCMYK, "Decode": [1, 0] * 4},
    ),
    "jpeg 2000": (encode_image(SCAN, "JPEG2000"), {"Filter": Name.JPXDecode}),
}


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_image_is_descreened_at_its_resolution_and_tone(run_cli, encoding):
    data, entries = ENCODINGS[encoding]
    with pikepdf.new() as pdf:
        add_page(pdf, image := create_image(pdf, data, **entries))
        before = decode_luma(image)
        pdf.save("a.pdf")
    run_cli("remove", "a.pdf", *PRINT_OPTIONS)
    with pikepdf.open("a-clean.pdf") as pdf:
        result = pdf.pages[0].Resources.XObject.Scan
        after = decode_luma(result)
        assert result.Filter == (Name.DCTDecode if "Filter" in entries or encoding == "one-bit" else Name.FlateDecode)
        assert result.BitsPerComponent == max(8, entries.get("BitsPerComponent", 8))
        assert not pdf.check_pdf_syntax()
    assert after.shape == before.shape and measure_dots(after) < measure_dots(before) / 5
    for columns in np.s_[:64], np.s_[-64:]:
        assert after[:, columns].mean() == pytest.approx(before[:, columns].mean(), abs=8)


def test_document_structure_is_preserved(run_cli, list_files):
    profile = pyvips.Operation.call("profile_load", "sgrey")
    with pikepdf.new() as pdf:
        color_space = pikepdf.Array([Name.ICCBased, pdf.make_stream(profile, N=1)])
        image = create_image(pdf, SCAN, ColorSpace=color_space, SMask=create_image(pdf, SCAN))
        form = pdf.make_stream(b"/Inner Do", Subtype=Name.Form, Resources=Dictionary(XObject=Dictionary(Inner=image)))
        add_page(pdf, form).Rotate = 90
        add_page(pdf, image).MediaBox = [0, 0, 300, 400]
        with pdf.open_outline() as outline:
            outline.root.append(pikepdf.OutlineItem("Chapter", 1))
        with pdf.open_metadata() as metadata:
            metadata["dc:title"] = "Moiré"
        pdf.save("a.pdf")
    run_cli("remove", "a.pdf", "-o", "né/b.pdf", *PRINT_OPTIONS)
    assert list_files() == {"a.pdf", "né/b.pdf"} and len(list(Path("né").iterdir())) == 1
    with pikepdf.open("a.pdf") as original, pikepdf.open("né/b.pdf") as pdf:
        first, second = pdf.pages
        assert (first.Rotate, first.MediaBox, second.MediaBox) == (90, [0, 0, 200, 100], [0, 0, 300, 400])
        assert first.Contents.read_bytes() == second.Contents.read_bytes() == PAGE_CONTENT
        (bookmark,) = pdf.open_outline().root
        assert bookmark.title == "Chapter" and bookmark.destination[0].objgen == second.objgen
        assert pdf.Root.Metadata.read_bytes() == original.Root.Metadata.read_bytes() and pdf.docinfo == original.docinfo
        image = second.Resources.XObject.Scan
        assert first.Resources.XObject.Scan.Resources.XObject.Inner.objgen == image.objgen
        assert image.SMask.read_bytes() == SCAN.tobytes() and image.ColorSpace[1].read_bytes() == profile
        assert measure_dots(decode_luma(image)) < measure_dots(SCAN.astype(float)) / 5


def test_one_bit_text_page_is_unchanged(run_cli):
    text = Image.new("1", (192, 160), 1)
    ImageDraw.Draw(text).multiline_text((4, 4), "A plain page of text, and\nanother line below it.\n" * 5, 0)
    with pikepdf.new() as pdf:
        add_page(pdf, create_image(pdf, text.tobytes(), BitsPerComponent=1))
        pdf.save("text.pdf")
        add_page(pdf, create_image(pdf, SCAN))
        pdf.save("mixed.pdf")
    run_cli("remove", "mixed.pdf", *PRINT_OPTIONS)
    with pikepdf.open("mixed-clean.pdf") as pdf:
        assert [page.Resources.XObject.Scan.read_bytes() == text.tobytes() for page in pdf.pages] == [True, False]
    assert main.run_cli(["remove", "text.pdf", *PRINT_OPTIONS]) == 0
    assert Path("text-clean.pdf").read_bytes() == Path("text.pdf").read_bytes()


@pytest.mark.parametrize("font_size", [16, 42, 50])
def test_one_bit_text_is_not_taken_for_halftone(font_size):
    text, words = Image.new("1", (1024, 1024), 1), (Path(__file__).parents[2] / "LICENSE").read_text().split()
    lines = (" ".join(Random(index).choices(words, k=30)) for index in range(40))
    ImageDraw.Draw(text).multiline_text((9, 9), "\n".join(lines), 0, ImageFont.load_default(font_size))
    with pikepdf.new() as pdf:
        add_page(pdf, create_image(pdf, text.tobytes(), BitsPerComponent=1, Width=1024, Height=1024))
        pdf.save("a.pdf")
    assert main.run_cli(["remove", "a.pdf", *PRINT_OPTIONS]) == 0
    assert Path("a-clean.pdf").read_bytes() == Path("a.pdf").read_bytes()


def test_spot_color_image_is_unchanged_and_reported(capfd):
    with pikepdf.new() as pdf:
        add_page(pdf, create_image(pdf, SCAN))
        add_page(pdf, create_image(pdf, SCAN, ColorSpace=[Name.Separation, Name.Gold, Name.DeviceGray, Dictionary()]))
        pdf.save("a.pdf")
    assert main.run_cli(["remove", "a.pdf", "-o", "a.pdf", "--overwrite", *PRINT_OPTIONS]) == 0
    assert "1 of its images use spot colors" in capfd.readouterr().err
    with pikepdf.open("a.pdf") as pdf:
        assert [page.Resources.XObject.Scan.read_bytes() == SCAN.tobytes() for page in pdf.pages] == [False, True]


def test_previous_page_is_freed_before_next_is_processed(run_cli, monkeypatch):
    write_pdf("a.pdf", page_count=3)
    references, live_counts, process_batch = [], [], RemovalPipeline.process_batch

    def record_tensors(pipeline, images, *arguments, **options):
        live_counts.append(sum(reference() is not None for reference in references))
        result = process_batch(pipeline, images, *arguments, **options)
        references.extend([weakref.ref(images), weakref.ref(result.images)])
        return result

    monkeypatch.setattr(RemovalPipeline, "process_batch", record_tensors)
    run_cli("remove", "a.pdf", *PRINT_OPTIONS)
    assert live_counts == [0, 0, 0]


@pytest.mark.parametrize("user_password", ["", "secret"])
def test_encrypted_pdf_is_rejected(run_cli_expecting_error, user_password):
    write_pdf("a.pdf", encryption=pikepdf.Encryption(owner="owner", user=user_password))
    assert "a.pdf: the PDF is encrypted" in run_cli_expecting_error("remove", "a.pdf", "-o", ".", "--overwrite")


def test_signed_pdf_is_rejected_but_empty_signature_field_is_not(run_cli, run_cli_expecting_error):
    with pikepdf.new() as pdf:
        add_page(pdf, create_image(pdf, SCAN))
        field = pdf.make_indirect(Dictionary(FT=Name.Sig, T="Signature"))
        pdf.Root.AcroForm = Dictionary(Fields=[field])
        pdf.save("unsigned.pdf")
        field.V = Dictionary(Type=Name.Sig, ByteRange=[0, 1, 2, 3], Contents=b"signature")
        pdf.save("a.pdf")
    assert "a.pdf: the PDF is signed" in run_cli_expecting_error("remove", "a.pdf", "-o", ".", "--overwrite")
    run_cli("remove", "unsigned.pdf", *PRINT_OPTIONS)


def test_reconstructed_pdf_is_never_replaced(run_cli, run_cli_expecting_error):
    write_pdf("a.pdf")
    Path("a.pdf").write_bytes(Path("a.pdf").read_bytes().partition(b"startxref")[0])
    assert "not replaced" in run_cli_expecting_error("remove", "a.pdf", "-o", ".", "--overwrite", *PRINT_OPTIONS)
    assert "damaged parts" in run_cli("remove", "a.pdf", *PRINT_OPTIONS).err[0]


def test_invalid_input_and_options_are_rejected(run_cli_expecting_error, save_images):
    write_pdf("a.pdf")
    save_images("b.png")
    with pikepdf.new() as pdf:
        pdf.add_blank_page()
        pdf.save("blank.pdf")
        add_page(pdf, create_image(pdf, b"not a JPEG", Filter=Name.DCTDecode))
        pdf.save("corrupt.pdf")
        add_page(pdf, create_image(pdf, b"", Width=20_000, Height=20_000))
        pdf.save("huge.pdf")
    Path("html.pdf").write_text("<html>Not found</html>")
    for arguments, expected in {
        ("remove", "blank.pdf"): "contains no gray, RGB or CMYK image",
        ("remove", "corrupt.pdf"): "corrupt.pdf: the PDF is damaged",
        ("remove", "html.pdf"): "html.pdf: the PDF is damaged",
        ("remove", "huge.pdf"): "more than the limit",
        ("remove", "a.pdf", "-o", "a.png"): "must be pdf",
        ("remove", "b.png", "-o", "b.pdf"): "must be one of jpg",
        ("add", "a.pdf", "--pairs", "-o", "pairs"): "not a PDF",
    }.items():
        assert expected in run_cli_expecting_error(*arguments)
