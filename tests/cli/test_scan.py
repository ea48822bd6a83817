"""`moirekit scan`: its files, its PDF and its messages."""

from pathlib import Path

import numpy as np
import pikepdf
import pytest
from PIL import ExifTags, Image

from ..core.pages import photos
from . import video_helpers


def save_slide_photo(name):
    photo = photos.photograph_slide(photos.draw_slide(), photos.project_corners(16 / 9))
    photos.convert_to_image(photo).save(name)


def save_flat_photo(name, level, capture_time=None, size=(40, 30)):
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSMapDatum] = "private-location"
    if capture_time:
        exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = capture_time
    Path(name).parent.mkdir(exist_ok=True)
    Image.new("RGB", size, (level,) * 3).save(name, exif=exif)


def read_pdf_images(name):
    with pikepdf.open(name) as pdf:
        return [np.array(pikepdf.PdfImage(page.Resources.XObject.Photo).as_pil_image()) for page in pdf.pages]


def read_pdf_levels(name):
    return [round(image.mean()) for image in read_pdf_images(name)]


def test_photo_becomes_white_page_in_image_and_in_pdf(run_cli):
    save_slide_photo("a.png")
    assert run_cli("scan", "a.png").err == []
    assert run_cli("scan", ".", "-o", "notes.pdf").out == ["1 page -> notes.pdf"]
    page, (pdf_page,) = np.array(Image.open("a-scan.png")), read_pdf_images("notes.pdf")
    assert page.shape[1] / page.shape[0] == pytest.approx(16 / 9, rel=0.01) and np.median(page) == 255
    assert np.abs(pdf_page.astype(int) - page).mean() < 3
    with pikepdf.open("notes.pdf") as pdf:
        assert pdf.check_pdf_syntax() == []
        assert float(pdf.pages[0].MediaBox[2] / pdf.pages[0].MediaBox[3]) == pytest.approx(16 / 9, rel=0.01)


def test_pdf_follows_capture_time_and_omits_metadata(run_cli):
    for name, level, time in (("a", 30, "10:00:00"), ("b", 10, "09:00:00"), ("c", 20, "09:30:00")):
        save_flat_photo(f"in/{name}.jpg", level, f"2026:05:04 {time}")
    run_cli("scan", "in", "-o", "out/notes.pdf", "--enhance", "none")
    assert read_pdf_levels("out/notes.pdf") == [10, 20, 30]
    assert b"private-location" not in Path("out/notes.pdf").read_bytes()


def test_undated_photos_follow_arguments_and_numbers_in_names(run_cli):
    for name, level in (("z.png", 10), ("in/9.png", 20), ("in/10.png", 30)):
        save_flat_photo(name, level)
    video_helpers.write_clip("in/9.mov")
    run_cli("scan", "z.png", "in", "-o", "in/notes.pdf", "--enhance", "none")
    run_cli("scan", "z.png", "in", "-o", "in/notes.pdf", "--enhance", "none", "--overwrite")
    assert read_pdf_levels("in/notes.pdf") == [10, 20, 30]


def test_pdf_limits_resolution(run_cli):
    save_flat_photo("a.png", 90, size=(5120, 40))
    run_cli("scan", "a.png", "-o", "a.pdf")
    assert read_pdf_images("a.pdf")[0].shape == (20, 2560, 3)


def test_pdf_omits_and_reports_invalid_input(run_cli):
    save_flat_photo("a.png", 90)
    Path("b.png").write_text("text")
    errors = run_cli("scan", "a.png", "b.png", "-o", "a.pdf", "--enhance", "none", status=1).err
    assert "b.png: not an image" in errors[0] and read_pdf_levels("a.pdf") == [90]


@pytest.mark.parametrize("mode", ["L", "LA", "RGBA", "CMYK", "I;16"])
def test_any_color_mode_is_cropped_to_corners(run_cli, pixels, mode):
    Image.fromarray(pixels).convert("L").convert(mode).save("a.tif")
    for output in ("b.tif", "b.pdf"):
        run_cli("scan", "a.tif", "-o", output, "--corners", "10,5 40,5 40,35 10,35")
    assert Image.open("b.tif").size == (30, 30) and read_pdf_images("b.pdf")[0].shape == (30, 30, 3)


def test_photo_without_page_keeps_its_size_with_notice(run_cli, save_images):
    save_images("a.png")
    (line,) = run_cli("scan", "a.png").err
    assert "a.png: no page was found" in line and "--corners" in line
    assert Image.open("a-scan.png").size == Image.open("a.png").size


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("a.png -o a.png --overwrite", "never replaces"),
        ("a.png -o . --overwrite", "never replaces"),
        ("a.png -o old.pdf", "already exists"),
        ("a.png -o new.pdf --format png", "omit --format"),
        ("a.png --corners 1,2,3", "eight numbers"),
        ("a.png -o new.pdf --corners 0,0,0,9,9,9,9,0", "clockwise"),
        ("a.mp4", "expected a photo, not a video"),
    ],
)
def test_invalid_command_changes_no_file(run_cli_expecting_error, save_images, arguments, message):
    save_images("a.png", "old.pdf")
    video_helpers.write_clip("a.mp4")
    assert message in run_cli_expecting_error("scan", *arguments.split())
