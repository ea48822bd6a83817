import json
import os
import shutil
import subprocess
import zipfile
from io import BytesIO
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageFont

from moirekit.training.data.content import download, github, packages
from moirekit.training.data.content.bank import load_bank
from moirekit.training.data.content.collection import open_collection
from moirekit.training.data.content.download import write_pack


def create_image(seed, size=(320, 272)):
    blocks = np.random.default_rng(seed).integers(0, 256, (6, 6, 3), np.uint8)
    return Image.fromarray(blocks).resize(size, Image.Resampling.BICUBIC)


def encode_image(image, format_name):
    image.save(stream := BytesIO(), format_name)
    return stream.getvalue()


@pytest.fixture
def image_directory():
    Path("own/trip").mkdir(parents=True)
    create_image(1).save("own/a.png")
    create_image(2).save("own/trip/été.JPG", quality=95)
    return Path("own")


def test_own_images_are_filtered_credited_and_packed(run_cli, image_directory):
    create_image(1, (400, 340)).save(image_directory / "copy of a.jpg")
    create_image(3, (300, 40)).save(image_directory / "banner.png")
    Image.new("RGB", (300, 300), "teal").save(image_directory / "blank.png")
    (image_directory / "._a.png").write_bytes(b"resource fork")
    lines = run_cli("pictures", "-o", "clean", "--pack", "clean.zip", "--from", image_directory, "--licence", "CC0").out
    assert lines[0] == "clean: 2 kept, 1 too small, 1 nearly empty, 1 duplicate"
    rows = json.loads(zipfile.ZipFile("clean.zip").read("sources.json"))["pictures"]
    assert {(row["source"], row["licence"]) for row in rows} == {("a.png", "CC0"), ("trip/été.JPG", "CC0")}
    directory, pack = (load_bank(Path(name), size=48, count=4, seed=0, device="cpu") for name in ("clean", "clean.zip"))
    assert directory.shape == pack.shape == (4, 3, 48, 48)
    (packed,) = (open_collection(Path("clean.zip")).read(row["file"], 768) for row in rows if row["source"] == "a.png")
    assert np.abs(np.asarray(packed, float) - np.asarray(create_image(1))).mean() < 1.5


def test_images_are_oriented_and_stripped_of_exif(run_cli):
    Path("own").mkdir()
    exif = Image.Exif()
    exif[0x0112], exif[0x013B] = 6, "A. Photographer"
    expected = [create_image(0), create_image(1).convert("L").convert("RGB"), create_image(2), create_image(3)]
    expected[0].transpose(Image.Transpose.ROTATE_90).save("own/0.jpg", exif=exif, quality=95)
    Image.fromarray(np.asarray(expected[1])[..., 0].astype(np.uint16) * 257).save("own/1.png")
    expected[2].convert("CMYK").save("own/2.tif")
    pillow_heif.from_pillow(expected[3]).save("own/3.HEIC", quality=90, enc_params={"preset": "ultrafast"})
    run_cli("pictures", "-o", "clean", "--from", "own")
    for path, expected_image in zip(sorted(Path("clean/pictures").iterdir()), expected, strict=True):
        assert np.abs(np.asarray(Image.open(path), float) - np.asarray(expected_image)).mean() < 2
        assert b"Photographer" not in path.read_bytes()


def test_pack_respects_size_limit(run_cli, image_directory):
    run_cli("pictures", "-o", "clean", "--pack", "whole.zip", "--from", image_directory)
    limit = Path("whole.zip").stat().st_size - 1
    assert write_pack(Path("clean"), Path("less.zip"), progress=lambda *_: None, max_bytes=limit) == 1
    assert Path("less.zip").stat().st_size < limit
    assert len(open_collection(Path("less.zip")).names) == 1


def test_errors_leave_no_output(run_cli_expecting_error, image_directory, monkeypatch):
    assert "already exists" in run_cli_expecting_error("pictures", "-o", image_directory, "--from", image_directory)
    assert "already exists" in run_cli_expecting_error(
        "pictures", "-o", "clean", "--pack", image_directory / "a.png", "--from", image_directory
    )
    assert "nowhere: No such file" in run_cli_expecting_error("pictures", "-o", "clean", "--from", "nowhere")
    (image_directory / "cut.png").write_bytes(encode_image(create_image(4), "PNG")[:999])
    assert "cut.png is damaged" in run_cli_expecting_error("pictures", "-o", "clean", "--from", image_directory)
    monkeypatch.setenv("PATH", "")
    assert "apt-get is missing" in run_cli_expecting_error("pictures", "-o", "clean")


@pytest.mark.skipif(not shutil.which("dpkg-deb"), reason="needs dpkg-deb")
def test_debian_packages_provide_images_fonts_and_credits(run_cli, run_cli_expecting_error, monkeypatch, tmp_path):
    contents = {
        "DEBIAN/control": b"Package: art\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: art\n",
        "usr/share/doc/art/copyright": b"Painted by many",
        "usr/share/art/one.jpg": encode_image(create_image(1), "JPEG"),
        "usr/share/art/excluded.png": encode_image(create_image(2), "PNG"),
        "usr/share/art/two.rcc": b"qres"
        + encode_image(create_image(3), "WEBP")
        + b"\0"
        + encode_image(create_image(4), "WEBP"),
        "usr/share/art/font.ttf": ImageFont.load_default(10).font_bytes,
    }
    for name, data in contents.items():
        Path("art", name).parent.mkdir(parents=True, exist_ok=True)
        Path("art", name).write_bytes(data)
    subprocess.run(["dpkg-deb", "--nocheck", "-Znone", "-b", "art", "art.deb"], check=True, capture_output=True)
    Path("apt-get").write_text('#!/bin/sh\ncp "$(dirname "$0")/$2.deb" .\n')
    Path("apt-get").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr(packages, "FONT_SOURCES", {"text": packages.DebianPackageSource("art", r"\.ttf", "OFL")})
    monkeypatch.setattr(
        packages,
        "IMAGE_SOURCES",
        [packages.DebianPackageSource("art", r"\.(jpg|rcc)", "CC0", weight=2, downscale_factor=1)],
    )

    run_cli("pictures", "-o", "clean", "--pack", "clean.zip")
    rows = json.loads(Path("clean/sources.json").read_bytes())["pictures"]
    assert [row["source"] for row in rows] == [f"art:/usr/share/art/{n}" for n in ("one.jpg", "two.rcc#0", "two.rcc#1")]
    assert zipfile.ZipFile("clean.zip").read("licences/art.txt") == b"Painted by many"
    pack = open_collection(Path("clean.zip"))
    assert len(pack.names) == 6 and pack.fonts == {"text": [contents["usr/share/art/font.ttf"]]}
    Path("art.deb").unlink()
    assert "can't get art" in run_cli_expecting_error("pictures", "-o", "again")


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_github_sources_use_pinned_commit_and_credit(run_cli, run_cli_expecting_error, monkeypatch, tmp_path):
    def run_git(*arguments):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
        return subprocess.run(["git", "-C", "hub/a/b", *identity, *arguments], check=True, capture_output=True).stdout

    for directory in ("hub/a/b", "own"):
        Path(directory).mkdir(parents=True)
    for seed, name in enumerate(["own/mine.png", "hub/a/b/selected.png", "hub/a/b/held-out.png"]):
        Path(name).write_bytes(encode_image(create_image(seed), "PNG"))
    for line in ("init", "add .", "commit -m One", "rm selected.png", "commit -m Two"):
        run_git(*line.split())
    source = github.GitHubImageSource(
        "Set, by many", "CC0", "a/b", run_git("rev-parse", "HEAD~").decode()[:12], 2, ["selected.png"]
    )
    monkeypatch.setattr(download, "load_github_sources", lambda: [source])
    redirect = {"COUNT": "1", "KEY_0": f"url.{tmp_path.as_posix()}/hub/.insteadOf", "VALUE_0": "https://github.com/"}
    for name, value in redirect.items():
        monkeypatch.setenv(f"GIT_CONFIG_{name}", value)

    run_cli("pictures", "--from", "own", "--github", "-o", "clean")
    rows = json.loads(Path("clean/sources.json").read_bytes())["pictures"]
    assert [(row["source"], row["licence"], row["weight"]) for row in rows[1:]] == [
        ("Set, by many: github.com/a/b/selected.png", "CC0", 2)
    ]
    Path("hub").rename("gone")
    assert "can't get a/b" in run_cli_expecting_error("pictures", "--from", "own", "--github", "-o", "again")
    assert sum(len(each.files) for each in github.load_github_sources()) == 319
