"""Whatever a video holds besides its frames is preserved, or is reported and blocks an in-place run."""

import struct
from io import BytesIO
from pathlib import Path

import av
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image, ImageCms

from moirekit.core.io.videos.containers import bmff

from . import video_helpers

IN_PLACE = "-o", ".", "--overwrite"
FRAMES = video_helpers.generate_frames()
XMP = b'<x:xmpmeta xmlns:x="adobe:ns:meta/">rating 5</x:xmpmeta>'
XMP_UUID = bytes.fromhex("be7acfcb97a942e89c71999491e3afac")
SPHERICAL_UUID = bytes.fromhex("ffcc8263f8554a938814587a02521fdd")
PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
CREATION_TIME = "2024-05-06T07:08:09.000000Z"
SAMPLE_ENTRY = "moov/trak/mdia/minf/stbl/stsd/avc1"


def create_box(name, *payloads):
    payload = b"".join(payloads)
    return struct.pack(">I4s", 8 + len(payload), name.encode("latin-1")) + payload


def create_tag_box(name, data_type, value):
    return create_box(name, create_box("data", struct.pack(">II", data_type, 0), value))


def insert_box(name, parents, box):
    """Append `box` to the first box at the path `parents`. The file must store its index after its media data."""
    data = bytearray(Path(name).read_bytes())
    start, end = data.rindex(b"moov") - 4, len(data)
    for parent in filter(None, parents.split("/")):
        start = data.index(parent.encode(), start) - 4
        end = start + int.from_bytes(data[start : start + 4])
        data[start : start + 4] = (end - start + len(box)).to_bytes(4)
    data[end:end] = box
    Path(name).write_bytes(data)


def encode_cover():
    Image.new("RGB", (8, 8), "teal").save(stream := BytesIO(), "JPEG")
    return stream.getvalue()


def read_tags(name):
    with av.open(name) as file:
        return dict(file.metadata)


EQUIRECTANGULAR = create_box(
    "sv3d",
    create_box("svhd", bytes(5)),
    create_box("proj", create_box("prhd", bytes(16)), create_box("equi", bytes(20))),
)
# One array with one NAL unit of the second layer, of a type that decoders skip.
LAYERED_CONFIGURATION = create_box("lhvC", bytes.fromhex("01f000fccb 01 b0 0001 0003 600980"))
PRESERVED_BOXES = {
    "XMP": ("", create_box("uuid", XMP_UUID, XMP)),
    "QuickTime XMP": ("moov/udta", create_box("XMP_", XMP)),
    "make": ("moov/udta", create_box("©mak", b"\0\4\x55\xc4Acme")),
    "vendor data": ("moov/udta", create_box("smta", bytes(range(32)))),
    "rating": ("moov/udta/meta/ilst", create_tag_box("rtng", 21, b"\2")),
    "tempo": ("moov/udta/meta/ilst", create_tag_box("tmpo", 21, b"\0x")),
    "cover": ("moov/udta/meta/ilst", create_tag_box("covr", 13, encode_cover())),
    "360° version 1": ("moov/trak", create_box("uuid", SPHERICAL_UUID, b"<GSpherical:Spherical>true")),
    "360° version 2": (SAMPLE_ENTRY, EQUIRECTANGULAR),
    "stereo layout": (SAMPLE_ENTRY, create_box("st3d", bytes(4), b"\1")),
    "slow motion": ("", create_box("sefd", b"SlowMotion_Data88:879:2SEFT")),
    "GPS in padding": ("", create_box("free", b"$GPRMC,123519,A")),
    "trailer": ("", b"\xff\xff\xff\xffgyroscope samples"),
}


@pytest.mark.parametrize("item", PRESERVED_BOXES)
def test_mp4_metadata_survives_two_in_place_runs(run_cli, item):
    parents, box = PRESERVED_BOXES[item]
    video_helpers.write_frames("a.mp4", FRAMES, audio="aac")
    insert_box("a.mp4", parents, box)
    before = video_helpers.read_clip("a.mp4").properties
    for _ in range(2):
        assert not run_cli("add", "a.mp4", *IN_PLACE).err
    data = Path("a.mp4").read_bytes()
    assert data.count(box) == 1 and data.index(b"moov") < data.index(b"mdat")
    assert parents or data.endswith(box)
    assert video_helpers.read_clip("a.mp4").properties == before


@pytest.mark.parametrize(
    ("parents", "box", "name"),
    [
        (SAMPLE_ENTRY.replace("avc1", "hev1"), LAYERED_CONFIGURATION, "second view"),
        ("moov", create_box("gps ", b"file offsets"), "metadata gps"),
        ("", create_box("meta", bytes(4), create_box("iloc", b"\0\0\0\0\x44\0\0\0")), "metadata meta"),
    ],
)
def test_box_that_cannot_be_copied_is_reported(run_cli, run_cli_expecting_error, parents, box, name):
    video_helpers.write_frames("a.mp4", FRAMES, "libx265")
    insert_box("a.mp4", parents, box)
    assert f"would lack its {name}" in run_cli_expecting_error("add", "a.mp4", *IN_PLACE)
    assert run_cli("add", "a.mp4").err == [f"moirekit: a-moire.mp4 lacks the original's {name}"]


@settings(max_examples=10, derandomize=True, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.sampled_from(["", "moov", "moov/udta", "moov/trak", "moov/trak/mdia", "moov/trak/mdia/minf/stbl", SAMPLE_ENTRY]),
    st.text("QXZ", min_size=4, max_size=4),
    st.binary(max_size=20),
)
def test_unknown_box_is_preserved_or_reported(run_cli, parents, name, payload):
    box = create_box(name, b"\1", payload)
    video_helpers.write_frames("a.mp4", FRAMES[:2])
    insert_box("a.mp4", parents, box)
    warnings = "".join(run_cli("add", "a.mp4", "--strength", 0, "--overwrite").err)
    assert (box in Path("a-moire.mp4").read_bytes()) != (name in warnings)


def test_conversion_reports_only_boxes_that_ffmpeg_does_not_export(run_cli):
    video_helpers.write_frames("a.mp4", FRAMES, metadata={"title": "Café", "creation_time": CREATION_TIME})
    for item in ("make", "rating", "cover", "XMP"):
        insert_box("a.mp4", *PRESERVED_BOXES[item])
    assert run_cli("add", "a.mp4", "-o", "b.mkv").err == ["moirekit: b.mkv lacks the original's XMP"]
    assert read_tags("b.mkv")["MAKE"] == "Acme" and encode_cover() in Path("b.mkv").read_bytes()


def test_chunk_offsets_are_widened_before_they_overflow(run_cli, monkeypatch):
    video_helpers.write_frames("a.mp4", FRAMES, audio="aac")
    monkeypatch.setattr(bmff, "_MAX_32_BIT", 1000)
    run_cli("add", "a.mp4")
    assert Path("a-moire.mp4").read_bytes().count(b"co64") == 2
    assert video_helpers.read_clip("a-moire.mp4").properties == video_helpers.read_clip("a.mp4").properties


def test_android_creation_time_survives_repeated_runs(run_cli):
    video_helpers.write_frames("a.mp4", FRAMES, metadata={"creation_time": CREATION_TIME})
    keys = create_box("keys", struct.pack(">II", 0, 1), create_box("mdta", b"com.android.version"))
    items = create_box("ilst", create_tag_box("\0\0\0\1", 1, b"14"))
    insert_box("a.mp4", "moov", create_box("meta", create_box("hdlr", bytes(8), b"mdta", bytes(13)), keys, items))
    for _ in range(2):
        assert not run_cli("add", "a.mp4", *IN_PLACE).err
        assert (read_tags("a.mp4")["creation_time"], read_tags("a.mp4")["com.android.version"]) == (CREATION_TIME, "14")


def test_mkv_cover_and_custom_tags_are_preserved(run_cli):
    def add_cover(file):
        file.metadata.update({"creation_time": CREATION_TIME, "CAMERA": "Acme One", "title": "Café"})
        file.add_attachment("cover.jpg", "image/jpeg", encode_cover())
        file.add_attachment("notes.txt", "text/plain", b"notes")
        return []

    video_helpers.write_clip("a.mkv", add_extra_tracks=add_cover)
    assert not run_cli("add", "a.mkv", *IN_PLACE).err
    assert run_cli("add", "a.mkv", "-o", "b.mp4").err[0].endswith("attachment track 1")
    for name in ("a.mkv", "b.mp4"):
        assert (read_tags(name)["creation_time"], read_tags(name)["CAMERA"]) == (CREATION_TIME, "Acme One")
        with av.open(name) as file:
            cover = file.streams.video[1]
            assert cover.disposition & av.stream.Disposition.attached_pic
            assert bytes(next(file.demux(cover))) == encode_cover()


def test_binary_mkv_tag_blocks_in_place_run(run_cli_expecting_error):
    video_helpers.write_frames("a.mkv", FRAMES, metadata={"LENS": "calibration"})
    data = Path("a.mkv").read_bytes()
    assert b"\x44\x87\x8bcalibration" in data
    Path("a.mkv").write_bytes(data.replace(b"\x44\x87\x8bcalibration", b"\x44\x85\x8bcalibration"))  # TagBinary.
    assert "would lack its nested or binary tags" in run_cli_expecting_error("add", "a.mkv", *IN_PLACE)


def read_hdr10_values(name):
    side_data = video_helpers.read_frames(name)[0].side_data
    numbers = np.frombuffer(bytes(side_data["MASTERING_DISPLAY_METADATA"]), np.int32, 20)
    return [*numbers[::2] / numbers[1::2], *struct.unpack("=2I", bytes(side_data["CONTENT_LIGHT_LEVEL"]))]


@pytest.mark.parametrize("codec", ["av1", "hevc", "h264"])
def test_av1_hdr10_metadata_is_preserved(run_cli, monkeypatch, codec):
    monkeypatch.setenv("SVT_LOG", "1")
    display = "mastering-display=G(0.265,0.69)B(0.15,0.06)R(0.68,0.32)WP(0.3127,0.329)L(1000,0.005)"
    options = {"svtav1-params": f"{display}:content-light=1000,400"}
    video_helpers.write_frames("a.mkv", FRAMES, "libsvtav1", "yuv420p10le", options=options, color_trc=16)
    expected = read_hdr10_values("a.mkv")
    assert not run_cli("add", "a.mkv", "--codec", codec, *IN_PLACE).err
    assert read_hdr10_values("a.mkv") == pytest.approx(expected, abs=1e-4)
    assert "HDR10 mastering display" in run_cli("add", "a.mkv", "--codec", "ffv1").err[0]


def test_camera_sei_is_preserved(run_cli):
    message = bytes(range(1, 17)) + b"MDPM date and exposure"
    nal_unit = b"\0\0\0\1\6\5" + bytes([len(message)]) + message + b"\x80"
    video_helpers.write_frames("plain.mts", FRAMES)
    with av.open("plain.mts") as source, av.open("a.mts", "w") as output:
        stream = output.add_stream_from_template(source.streams.video[0])
        for packet in filter(lambda packet: packet.size, source.demux()):
            data = bytes(packet)
            copy = av.Packet(data[:6] + nal_unit + data[6:])  # After the access unit delimiter.
            copy.stream, copy.time_base, copy.pts, copy.dts = stream, packet.time_base, packet.pts, packet.dts
            output.mux(copy)
    assert not run_cli("add", "a.mts").err
    assert Path("a-moire.mp4").read_bytes().count(message) == len(FRAMES)
    assert "camera data in the video stream" in run_cli("add", "a.mts", "--codec", "prores").err[0]


@pytest.mark.parametrize("is_static", [False, True])
def test_webp_profile_exif_and_xmp_are_preserved(run_cli, is_static):
    first, *others = map(Image.fromarray, FRAMES)
    exif = Image.Exif()
    exif[0x010F] = "Acme"
    first.save("a.webp", save_all=True, append_images=others, icc_profile=PROFILE, exif=exif, xmp=XMP, duration=50)
    assert not run_cli("remove", "a.webp", "--subject", "screen", *(["--duration", 0.01] if is_static else [])).err
    with Image.open("a-clean.webp") as result:
        assert (result.info["icc_profile"], result.info["xmp"], result.getexif()[0x010F]) == (PROFILE, XMP, "Acme")
        assert np.abs(np.asarray(result.convert("RGB"), int) - FRAMES[0]).mean() < 10
    assert run_cli("add", "a.webp", "-o", "b.gif").err == [
        "moirekit: b.gif lacks the original's ICC profile, EXIF, XMP"
    ]


def test_gif_comments_and_application_extensions_are_preserved(run_cli):
    first, *others = map(Image.fromarray, FRAMES)
    first.save("a.gif", save_all=True, append_images=others, comment="猫 café", loop=2)
    extension = b"!\xff\x0bXMP DataXMP" + XMP + b"\1" + bytes(range(255, -1, -1)) + b"\0"
    Path("a.gif").write_bytes(Path("a.gif").read_bytes()[:-1] + extension + b";")
    assert not run_cli("add", "a.gif", *IN_PLACE).err
    with Image.open("a.gif") as result:
        assert (result.info["comment"].decode(), result.info["loop"], result.n_frames) == ("猫 café", 2, len(FRAMES))
    assert extension in Path("a.gif").read_bytes()
    assert "comments, XMP" in run_cli("add", "a.gif", "-o", "b.mp4").err[0]


def test_file_with_wrong_suffix_is_not_replaced(run_cli_expecting_error):
    video_helpers.write_frames("a.mp4", FRAMES, "mpeg4", muxer="avi")
    assert "would lack its avi container" in run_cli_expecting_error("add", "a.mp4", *IN_PLACE)


@pytest.mark.parametrize("suffix", ["mkv", "mp4", "mov"])
def test_audio_trimmed_by_edit_list_stays_trimmed(run_cli, suffix):
    video_helpers.write_frames("a.mp4", FRAMES * 10, audio="aac", muxing={"movie_timescale": "1000"})
    data = bytearray(Path("a.mp4").read_bytes())
    for offset, timescale in ((data.index(b"elst"), 12800), (data.rindex(b"elst"), video_helpers.SAMPLE_RATE)):
        media_time = struct.unpack_from(">i", data, offset + 16)[0]
        struct.pack_into(">Ii", data, offset + 12, 800, media_time + timescale)  # Plays from 1 s to 1.8 s.
    Path("a.mp4").write_bytes(data)
    assert not run_cli("add", "a.mp4", "--strength", 0, "-o", f"b.{suffix}").err
    samples, start_seconds = video_helpers.read_audio(f"b.{suffix}")
    expected = video_helpers.generate_chirp(1.8)[video_helpers.SAMPLE_RATE :]
    assert abs(start_seconds) < 0.002 and len(video_helpers.read_frames(f"b.{suffix}")) == 20
    assert len(samples) == len(expected) and np.abs(samples - expected).mean() < 0.02
    with av.open(f"b.{suffix}", options={"ignore_editlist": "1"}) as file:
        assert sum(1 for packet in file.demux(audio=0) if packet.size) * 1024 < len(expected) + 6 * 1024
