"""Sample formats, camera containers, interlacing, timestamps and truncation."""

from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image, ImageSequence

from . import video_helpers

FRAMES = video_helpers.generate_frames()


def create_noise_frames(format, count=3):
    rng = np.random.default_rng(0)
    frames = (
        av.VideoFrame.from_ndarray(rng.integers(0, 2**16, (48, 96, 4), np.uint16), "rgba64le") for _ in range(count)
    )
    return [frame.reformat(format=format) for frame in frames]


def read_samples(name):
    """Return each frame's format and the bytes of its planes, without row padding."""
    return [(frame.format.name, bytes(encode_raw(frame))) for frame in video_helpers.read_frames(name)]


def encode_raw(frame):
    encoder = av.CodecContext.create("rawvideo", "w")
    encoder.width, encoder.height, encoder.pix_fmt = frame.width, frame.height, frame.format.name
    return encoder.encode(frame)[0]


def read_animation(name):
    with Image.open(name) as image:
        return np.stack([np.array(frame.convert("RGBA")) for frame in ImageSequence.Iterator(image)])


@pytest.fixture
def black_mask():
    Image.new("L", (8, 8)).save("black.png")
    return "--mask", "black.png"


@pytest.mark.parametrize(
    ("name", "codec", "format", "options"),
    [
        *(("a.mkv", "ffv1", format, {}) for format in ("bgr0", "bgra", "gbrp16le", "gbrap10le", "gray", "gray16le")),
        *(("a.mkv", "ffv1", format, {}) for format in ("yuv444p16le", "yuva420p16le", "yuv411p", "yuv422p14le")),
        ("a.mov", "png", "rgb48be", {}),
        ("a.mov", "qtrle", "argb", {}),
        ("a.mov", "v210", "yuv422p10le", {}),
        ("a.mp4", "libx264", "yuv420p", {"qp": "0"}),
        ("a.mp4", "libx264rgb", "rgb24", {"qp": "0"}),
        ("a.mp4", "libx265", "yuv420p", {"x265-params": "log-level=none:lossless=1"}),
        ("a.webm", "libvpx-vp9", "yuv420p", {"lossless": "1"}),
    ],
)
def test_lossless_video_keeps_every_sample_under_black_mask(run_cli, black_mask, name, codec, format, options):
    video_helpers.write_frames(name, create_noise_frames(format), codec, format, options=options)
    expected = read_samples(name)
    assert not run_cli("add", name, *black_mask, "-o", ".", "--overwrite").err
    assert read_samples(name) == expected


@pytest.mark.parametrize("format", ["gbrp16le", "yuv444p16le", "gray16le", "bgr0"])
def test_effect_is_independent_of_sample_format(run_cli, format):
    frames = [np.repeat(frame[..., 1:2], 3, axis=2) for frame in FRAMES[:2]]
    video_helpers.write_frames("a.mkv", frames, "ffv1", format)
    video_helpers.write_frames("b.mkv", frames, "ffv1", "yuv444p10le")
    run_cli("remove", "a.mkv", "b.mkv", "--subject", "screen")
    actual, expected = (video_helpers.read_clip(f"{name}-clean.mkv").pixels for name in "ab")
    assert np.abs(actual - expected).mean() < 1 < np.abs(actual - frames).mean()


@pytest.mark.parametrize("suffix", ["webp", "gif"])
def test_lossless_animation_keeps_every_pixel_under_black_mask(run_cli, black_mask, suffix):
    rng = np.random.default_rng(0)
    colors = rng.integers(0, 256, (256 if suffix == "gif" else 5000, 3), np.uint8)
    first, *others = (Image.fromarray(rng.choice(colors, (48, 64))) for _ in range(3))
    first.save(f"a.{suffix}", save_all=True, append_images=others, lossless=True)
    assert not run_cli("add", f"a.{suffix}", *black_mask).err
    assert np.array_equal(read_animation(f"a-moire.{suffix}"), read_animation(f"a.{suffix}"))


def test_lossy_output_of_lossless_video_is_reported(run_cli, run_cli_expecting_error):
    video_helpers.write_frames("a.mkv", FRAMES, "ffv1")
    assert "lossless encoding" in run_cli("add", "a.mkv", "-o", "b.mp4").err[0]
    assert video_helpers.read_clip("b.mp4").properties["codec"] == "h264"
    assert "lossless encoding" in run_cli_expecting_error("add", "a.mkv", "--codec", "hevc", "-o", ".", "--overwrite")


@pytest.mark.parametrize(
    ("format", "expected_codec", "expected_format", "expected_warning"),
    [
        ("yuv444p", "vp9", "yuv444p", None),
        ("yuv420p10le", "av1", "yuv420p10le", None),
        ("yuv444p12le", "av1", "yuv420p10le", "12-bit depth, chroma resolution"),
    ],
)
def test_webm_gets_codec_that_preserves_most(run_cli, format, expected_codec, expected_format, expected_warning):
    video_helpers.write_frames("a.mkv", FRAMES, "libx265", format)
    warnings = run_cli("add", "a.mkv", "-o", "b.webm").err
    result = video_helpers.read_clip("b.webm")
    assert (result.properties["codec"], result.first_frame.format.name) in (
        (expected_codec, expected_format),
        *([("vp9", format)] if not warnings else []),  # Some builds of libvpx encode more than 8 bits.
    )
    assert not warnings or warnings == [f"moirekit: b.webm lacks the original's {expected_warning}"]


def test_requested_codec_reports_lost_chroma_resolution(run_cli):
    video_helpers.write_frames("a.mkv", FRAMES, format="yuv444p")
    assert run_cli("add", "a.mkv", "--codec", "av1").err[0].endswith("chroma resolution")


@pytest.mark.parametrize(("name", "codec"), [("a.mp4", "libx264"), ("a.mov", "libx265"), ("a.mkv", "ffv1")])
@pytest.mark.parametrize("location", [2, 3])  # Center and top left.
def test_chroma_siting_is_preserved(run_cli, name, codec, location):
    video_helpers.write_frames(name, FRAMES, codec, chroma_sample_location=location)
    assert not run_cli("add", name, "-o", "out/").err
    assert video_helpers.read_frames(f"out/{name}")[0].chroma_location == location


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_mirrored_video_is_oriented_in_gif_and_mask(run_cli, degrees):
    video_helpers.write_clip(
        "a.mp4", add_extra_tracks=lambda file: file.streams.video[0].set_display_rotation(degrees, hflip=True) or []
    )
    expected = np.fliplr(np.rot90(video_helpers.read_clip("a.mp4").pixels[0], degrees // 90))
    run_cli("add", "a.mp4", "--strength", 0, "-o", "b.gif")
    assert np.abs(read_animation("b.gif")[0, ..., :3] - expected).mean() < 4

    mask = np.zeros(expected.shape[:2], np.uint8)
    mask[:16, :32] = 255
    Image.fromarray(mask).save("mask.png")
    run_cli("add", "a.mp4", "--mask", "mask.png", "--codec", "ffv1", "-o", "b.mkv")
    changed = (video_helpers.read_clip("b.mkv").pixels != video_helpers.read_clip("a.mp4").pixels).any((0, 3))
    assert (np.fliplr(np.rot90(changed, degrees // 90)) == mask.astype(bool)).mean() > 0.95


def test_anamorphic_video_becomes_animation_with_square_pixels(run_cli):
    video_helpers.write_frames("a.mp4", FRAMES, sample_aspect_ratio=Fraction(3, 2))
    run_cli("add", "a.mp4", "-o", "b.gif")
    assert read_animation("b.gif").shape[1:3] == (48, 96)


@pytest.mark.parametrize("name", ["a.gif", "a.mov"])
def test_opaque_alpha_channel_converts_to_mp4(run_cli, name):
    if name == "a.gif":
        first, *others = (Image.fromarray(frame).quantize(255) for frame in FRAMES)
        first.save(name, save_all=True, append_images=others, transparency=255, optimize=False)
        assert Image.open(name).has_transparency_data
    else:
        video_helpers.write_frames(name, FRAMES, "prores_ks", "yuva444p10le")
    run_cli("add", name, "-o", "c.mp4")
    assert len(video_helpers.read_frames("c.mp4")) == len(FRAMES)


def test_transparency_in_later_frame_is_rejected_for_mp4(run_cli_expecting_error):
    frames = [np.dstack([frame, np.full((48, 64), 255, np.uint8)]) for frame in FRAMES]
    frames[-1][:8, :8, 3] = 0
    video_helpers.write_clip("a.mov", "png", "rgba", frames)
    assert "MP4 cannot store its transparency" in run_cli_expecting_error("add", "a.mov", "-o", "b.mp4")


@pytest.mark.parametrize("suffix", ["mkv", "mp4"])
def test_repeated_timestamp_keeps_every_frame(run_cli, suffix):
    video_helpers.write_frames("b.mkv", FRAMES, "mjpeg", "yuvj420p")
    with av.open("b.mkv") as source, av.open("a.mkv", "w") as output:
        stream = output.add_stream_from_template(source.streams.video[0])
        for packet, timestamp in zip(source.demux(), [0, 40, 40, 120, 160, 200], strict=False):
            packet.stream, packet.pts, packet.dts = stream, timestamp, timestamp
            output.mux(packet)
    run_cli("add", "a.mkv", "--format", suffix)
    assert video_helpers.read_clip(f"a-moire.{suffix}").properties["times"] == [0, 0.04, 0.041, 0.12, 0.16, 0.2]


CAMERA_FILES = {
    "mjpeg.avi": ({"codec": "mjpeg", "format": "yuvj422p", "audio": "pcm_s16le"}, "mov"),
    "xvid.avi": ({"codec": "mpeg4", "audio": "mp3", "max_b_frames": 2}, "mov"),
    "raw.avi": ({"codec": "rawvideo", "audio": "pcm_s16le"}, "mov"),
    "h264.avi": ({"audio": "pcm_s16le"}, "mov"),
    "avchd.MTS": ({"audio": "ac3"}, "mp4"),
    "lpcm.m2ts": ({"audio": "pcm_bluray"}, "mp4"),
    "adts.m2ts": ({"audio": "aac"}, "mp4"),
    "xdcam.mxf": ({"codec": "mpeg2video", "format": "yuv422p", "audio": "pcm_s24le", "max_b_frames": 2}, "mov"),
    "phone.3gp": ({"codec": "mpeg4", "audio": "aac"}, "mp4"),
}


@pytest.mark.parametrize("name", CAMERA_FILES)
def test_camera_container_in_directory_is_converted(run_cli, list_files, name):
    options, suffix = CAMERA_FILES[name]
    video_helpers.write_frames(name, FRAMES * 2, **options)
    assert not run_cli("add", ".", "--strength", 0, "-o", "out").err
    output = f"out/{Path(name).stem}.{suffix}"
    assert list_files() == {name, output}
    before, after = (
        np.stack([frame.to_ndarray(format="rgb24") for frame in video_helpers.read_frames(path)]).astype(int)
        for path in (name, output)
    )
    assert np.abs(after - before).mean() < 2.5
    times = [frame.time for frame in video_helpers.read_frames(output)]
    assert times[0] < 0.1 and np.diff(times) == pytest.approx(0.04)
    (expected, _), (actual, start_seconds) = map(video_helpers.read_audio, (name, output))
    assert np.array_equal(actual, expected) and abs(start_seconds) < 0.03


def test_unsupported_video_in_directory_is_reported(run_cli_expecting_error):
    video_helpers.write_frames("a.flv", FRAMES)
    assert "a.flv: not an image in a supported format" in run_cli_expecting_error("add", ".")


@pytest.mark.parametrize("name", ["a.mts", "a.mp4"])
@pytest.mark.parametrize("field_order", ["tff", "bff"])
def test_interlaced_video_becomes_one_frame_per_field(run_cli, name, field_order):
    fields = np.full((12, 48, 64, 3), 40, np.uint8)
    for index, field in enumerate(fields):
        field[:, 4 * index : 4 * index + 8] = 200
    first_row = 0 if field_order == "tff" else 1
    frames = fields[1::2].copy()
    frames[:, first_row::2] = fields[::2, first_row::2]
    graph = av.filter.Graph()
    buffer = graph.add_buffer(width=64, height=48, format="yuv420p", time_base=Fraction(1, 25))
    graph.link_nodes(buffer, graph.add("setfield", field_order), graph.add("buffersink")).configure()
    tagged = [
        graph.push(av.VideoFrame.from_ndarray(frame, "rgb24").reformat(format="yuv420p")) or graph.pull()
        for frame in frames
    ]
    video_helpers.write_frames(name, tagged, options={"flags": "+ildct+ilme", "crf": "5"})
    assert "lacks the original's interlacing" in run_cli("add", name, "--strength", 0, "-o", "b.mp4").err[0]
    result = video_helpers.read_clip("b.mp4")
    assert not result.first_frame.interlaced_frame and np.diff(result.properties["times"]) == pytest.approx(0.02)
    assert np.abs(result.pixels - fields).mean((1, 2, 3)).max() < 2


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.mts", "a.mxf", "a.gif"])
def test_file_that_lacks_only_its_last_frame_is_rejected(run_cli_expecting_error, name):
    codec, format = {"a.gif": ("gif", "rgb8"), "a.mxf": ("mpeg2video", "yuv420p")}.get(name, ("libx264", "yuv420p"))
    video_helpers.write_frames(
        name, FRAMES * 5, codec, format, muxing={"movflags": "faststart"} if "mp4" in name else None
    )
    with av.open(name) as file:
        position = max(packet.pos or 0 for packet in file.demux())
    Path(name).write_bytes(Path(name).read_bytes()[: position + (100 if name == "a.mts" else 0)])
    assert "cut short" in run_cli_expecting_error("add", name)


@pytest.mark.parametrize("codec", ["libx264", "libx265", "mpeg4"])
def test_overwritten_frame_data_is_rejected(run_cli_expecting_error, codec):
    video_helpers.write_frames("a.mp4", create_noise_frames("yuv420p", 12), codec)
    with av.open("a.mp4") as file:
        packet = list(file.demux())[4]
    with Path("a.mp4").open("r+b") as stream:
        stream.seek(packet.pos + 6)
        stream.write(b"\xff" * (packet.size - 6))
    assert "a.mp4: it is damaged" in run_cli_expecting_error("add", "a.mp4")
