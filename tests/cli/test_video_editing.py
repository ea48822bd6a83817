"""Time ranges, codecs, mask videos, saved masks and comparison videos."""

from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

from moirekit.core.io.videos.formats import CODEC_CHOICES, CONTAINER_FORMATS

from . import video_helpers

UNCHANGED = "--subject", "screen", "--strength", 0
FRAMES = video_helpers.generate_frames()


def create_numbered_frames(count, width=32, height=32):
    """Return frames whose left and right halves show the two digits of their index in base 20."""
    digits = np.array([divmod(index, 20) for index in range(count)], np.uint8)
    return list(
        np.broadcast_to((20 + 10 * digits).repeat(width // 2, 1)[:, None, :, None], (count, height, width, 3)).copy()
    )


def read_first_frame(name):
    """Convert through 16 bits, since FFmpeg's fast path to 8-bit RGB is biased by up to 3 levels."""
    return video_helpers.read_frames(name)[0].to_ndarray(format="rgb48le") / 257


def read_frame_numbers(name):
    pixels = video_helpers.read_clip(name).pixels
    return list(np.rint((pixels[:, 16, [4, -4], 1] - 20) / 10).astype(int) @ [20, 1])


@pytest.mark.parametrize(
    ("name", "options", "suffix"),
    [
        ("a.mp4", {"audio": "aac"}, "mp4"),
        ("a.mp4", {"audio": "aac", "options": {"x264-params": "open-gop=1:keyint=12:scenecut=0"}}, "mkv"),
        ("a.mkv", {"audio": "libopus", "codec": "libx265", "gop_size": 12}, "mkv"),
        ("a.m2ts", {"audio": "pcm_bluray", "gop_size": 12}, "mov"),
        ("a.mxf", {"audio": "pcm_s16le", "codec": "mpeg2video", "max_b_frames": 2, "qmin": 1, "qmax": 1}, "mov"),
    ],
)
@pytest.mark.parametrize("start", [1, 12.2])
def test_time_range_selects_frames_and_matching_audio(run_cli, name, options, suffix, start):
    video_helpers.write_frames(name, create_numbered_frames(round(25 * start) + 30), **options)
    assert not run_cli("remove", name, *UNCHANGED, "--start", start, "--duration", 0.4, "-o", f"b.{suffix}").err
    first_index = round(25 * start)
    assert read_frame_numbers(f"b.{suffix}") == list(range(first_index, first_index + 10))
    assert video_helpers.read_frames(f"b.{suffix}")[0].time == 0
    samples, start_seconds = video_helpers.read_audio(f"b.{suffix}")
    expected = video_helpers.generate_chirp(start + 0.4)[round(start * video_helpers.SAMPLE_RATE) :]
    assert abs(start_seconds) < 0.002 and 0 <= len(samples) - len(expected) < 0.04 * video_helpers.SAMPLE_RATE
    # Matroska rounds timestamps to 48 samples.
    errors = [np.abs(np.roll(samples, shift)[500:9000] - expected[500:9000]).mean() for shift in range(-48, 49)]
    assert min(errors) < 0.03


def test_time_range_applies_to_animation(run_cli):
    first, *others = map(Image.fromarray, create_numbered_frames(10))
    first.save("a.gif", save_all=True, append_images=others, duration=100)
    run_cli("remove", "a.gif", *UNCHANGED, "--start", 0.3, "--duration", 0.4)
    assert read_frame_numbers("a-clean.gif") == [3, 4, 5, 6]


@pytest.mark.parametrize(
    ("rate", "timecode", "expected"),
    [(25, "10:00:59:20", "10:01:00:05"), (Fraction(30000, 1001), "00:00:59;25", "00:01:00;09")],
)
def test_time_range_advances_timecode(run_cli, rate, timecode, expected):
    video_helpers.write_frames("a.mov", FRAMES * 3, rate=rate, metadata={"timecode": timecode})
    assert not run_cli("remove", "a.mov", *UNCHANGED, "--start", 0.4).err
    with av.open("a-clean.mov") as file:
        assert file.streams.video[0].metadata["timecode"] == expected


def test_time_range_clips_chapters_and_subtitles(run_cli):
    def add_tracks(file):
        spans = {"One": (0, 50), "Two": (50, 150), "Three": (150, 230)}
        chapters = [
            {"id": start + 1, "start": start, "end": end, "time_base": Fraction(1, 1000), "metadata": {"title": title}}
            for title, (start, end) in spans.items()
        ]
        file.set_chapters(chapters)
        stream, packets = file.add_mux_stream("subrip"), []
        for title, (start, end) in spans.items():
            packets.append(packet := av.Packet(title.encode()))
            packet.stream, packet.time_base = stream, Fraction(1, 1000)
            packet.pts, packet.dts, packet.duration = start, start, end - start
        return packets

    video_helpers.write_clip("a.mkv", add_extra_tracks=add_tracks)
    assert not run_cli("remove", "a.mkv", *UNCHANGED, "--start", 0.1).err
    properties = video_helpers.read_clip("a-clean.mkv").properties
    assert properties["chapters"] == [(0, {"title": "Two"}), (0.05, {"title": "Three"})]
    assert list(properties["other_packets"].values()) == [[(0, b"Two"), (0.05, b"Three")]]


def test_time_range_of_clip_without_screen_is_not_a_copy(run_cli):
    video_helpers.write_frames("a.mp4", create_numbered_frames(5))
    assert "no screen was found" in run_cli("remove", "a.mp4", "--duration", 0.08).err[0]
    assert read_frame_numbers("a-clean.mp4") == [0, 1]


@pytest.mark.parametrize(
    ("format", "codec", "output", "expected"),
    [
        ("yuv420p", "prores", "a-clean.mov", ("prores", "HQ")),
        ("yuvj420p", "prores-lt", "a-clean.mov", ("prores", "LT")),
        ("yuv444p", "prores", "a-clean.mov", ("prores", "4444")),
        ("yuv420p", "dnxhr", "a-clean.mov", ("dnxhd", "DNXHR HQ")),
        ("yuv420p10le", "dnxhr", "a-clean.mov", ("dnxhd", "DNXHR HQX")),
        ("yuv420p", "dnxhr-sq", "a-clean.mov", ("dnxhd", "DNXHR SQ")),
        ("yuv420p", "hevc", "a-clean.mp4", ("hevc", "Main")),
    ],
)
def test_codec_option_selects_codec_profile_and_container(run_cli, format, codec, output, expected):
    ramp = np.broadcast_to(np.linspace((255, 0, 40), (0, 255, 200), 256).astype(np.uint8), (128, 256, 3)).copy()
    video_helpers.write_frames("a.mp4", [ramp] * 2, format=format, audio="aac")
    assert not run_cli("remove", "a.mp4", *UNCHANGED, "--codec", codec).err
    run_cli("remove", output, *UNCHANGED, "-o", "out/")
    for name in (output, f"out/{output}"):
        with av.open(name) as file:
            decoder = file.streams.video[0].codec_context
            assert (decoder.codec.canonical_name, decoder.profile) == expected
        assert np.abs(read_first_frame(name) - read_first_frame("a.mp4")).mean() < 2


@pytest.mark.parametrize("suffix", ["mp4", "mov", "mkv", "webm"])
def test_every_codec_that_container_lists_is_written(run_cli, suffix):
    video_helpers.write_frames("a.mp4", [np.full((128, 256, 3), (200, 90, 40), np.uint8)])
    for codec in filter(CONTAINER_FORMATS[suffix].supports_codec, CODEC_CHOICES):
        assert not run_cli("remove", "a.mp4", *UNCHANGED, "--codec", codec, "-o", f"{codec}.{suffix}").err
        assert np.abs(read_first_frame(f"{codec}.{suffix}") - read_first_frame("a.mp4")).mean() < 2, codec


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ("a.mp4 --start -1", "--start must be 0 or more seconds, not -1"),
        ("a.mp4 --duration nan", "--duration must be more than 0 seconds, not nan"),
        ("a.mp4 --start 9", "a.mp4: it has no frames from 9 s to its end"),
        ("a.mp4 --duration 0.1 -o . --overwrite", "would lack its frames outside the time range"),
        ("a.mp4 --codec xvid", "--codec must be one of h264, hevc"),
        ("a.mp4 --codec prores -o b.mp4", "MP4 cannot store --codec prores; write MOV or MKV"),
        ("a.mp4 --codec dnxhr", "DNxHR needs at least 256×120, not 64×48"),
        ("a.mp4 -o b.m2ts", "b.m2ts: the name must end in"),
        ("a.png --mask a.mp4", "a.png: it is an image, but the mask a.mp4 is a video"),
        ("a.mp4 --mask short.mp4", "the mask short.mp4 ends at 0.12 s"),
        ("a.mp4 --save-mask b.png", "must end in one of mp4, mov"),
        ("a.mp4 --save-mask a.mp4 --overwrite", "is also an input or another output"),
        ("a.mp4 --save-mask short.mp4", "short.mp4 already exists"),
        ("a.mp4 a.png --save-mask b.mp4", "names one file, but there are 2 inputs"),
        ("a.png --save-mask b.png --subject print", "needs --subject auto"),
    ],
)
def test_invalid_video_option_reports_one_error(run_cli_expecting_error, save_images, arguments, expected_message):
    save_images("a.png")
    video_helpers.write_frames("a.mp4", FRAMES)
    video_helpers.write_frames("short.mp4", FRAMES[:3])
    assert expected_message in run_cli_expecting_error("remove", *arguments.split())


@pytest.mark.parametrize(
    ("mask_indices", "mask_rate", "options", "expected_indices"),
    [
        (range(6), 25, [], range(6)),
        (range(5), 25, [], [0, 1, 2, 3, 4, 4]),
        (np.arange(12) // 2, 50, [], range(6)),
        (range(6), 25, ["--start", 0.12], range(3, 6)),
        (range(3, 6), 25, ["--start", 0.12], range(3, 6)),
    ],
)
def test_mask_video_is_matched_by_time(run_cli, mask_indices, mask_rate, options, expected_indices):
    masks = np.zeros((6, 48, 64, 3), np.uint8)
    for index, mask in enumerate(masks):
        mask[8 * index : 8 * index + 8] = 255
    video_helpers.write_frames("a.mkv", FRAMES, "ffv1", "bgr0")
    video_helpers.write_frames("mask.mp4", masks[list(mask_indices)], rate=mask_rate, options={"qp": "0"})
    run_cli("remove", "a.mkv", "--mask", "mask.mp4", *options)
    result = video_helpers.read_clip("a-clean.mkv").pixels
    changed_rows = (result != FRAMES[-len(result) :]).any((2, 3))
    assert np.array_equal(changed_rows, masks[list(expected_indices), :, 0, 0] > 0)


@pytest.fixture
def half_screen(screen_photo):
    """A screen on the left, and a plain wall on the right."""
    wall = np.full((256, 512, 3), (150, 110, 70), np.uint8)
    return np.hstack([screen_photo[:256, :320], wall])


def test_saved_mask_reproduces_result_of_image(run_cli, half_screen):
    Image.fromarray(half_screen).save("a.png")
    Path("masks").mkdir()
    run_cli("remove", "a.png", "--save-mask", "masks/mask.png", "-o", ".", "--format", "tif")
    mask = np.asarray(Image.open("masks/mask.png"))
    assert mask.shape == half_screen.shape[:2] and mask[:, :200].min() == 255 and mask[:, -100:].max() == 0
    run_cli("remove", "a.png", "--mask", "masks/mask.png", "-o", "b.png")
    assert np.abs(np.asarray(Image.open("b.png"), int) - Image.open("a.tif")).mean() < 0.1


def test_saved_mask_of_video_has_its_frames_and_times(run_cli, half_screen):
    video_helpers.write_clip("a.mkv", "ffv1", "yuv444p", [half_screen, half_screen])
    run_cli("remove", "a.mkv", "--save-mask", "mask.mp4")
    mask = video_helpers.read_clip("mask.mp4")
    assert mask.properties["times"] == [0, 0.03] and mask.pixels.shape[1:] == half_screen.shape
    assert mask.pixels[..., :200, :].min() > 250 and mask.pixels[..., -100:, :].max() == 0


@pytest.mark.parametrize("options", [{"rotation": 90}, {"codec": "libx265", "format": "yuv420p10le", "color_trc": 18}])
def test_compare_writes_upright_side_by_side_video(run_cli, options):
    video_helpers.write_clip("a.mov", **options)
    run_cli("remove", "a.mov", "--subject", "screen", "--compare")
    before, after, comparison = map(video_helpers.read_clip, ("a.mov", "a-clean.mov", "a-clean-compare.mp4"))
    turns = options.get("rotation", 0) // 90
    expected = np.concatenate([np.rot90(clip.pixels, turns, (1, 2)) for clip in (before, after)], axis=2)
    assert np.abs(comparison.pixels - expected).mean() < 2.5 and comparison.first_frame.rotation == 0
    assert comparison.properties["times"] == before.properties["times"]
    assert comparison.first_frame.color_trc == before.first_frame.color_trc


@pytest.mark.parametrize("uses_wildcard", [False, True])
def test_repeated_in_place_run_rewrites_its_comparisons(run_cli, save_images, list_files, uses_wildcard):
    save_images("a.png")
    video_helpers.write_clip("b.mp4", rotation=90)
    for _ in range(2):
        run_cli(
            "remove", *(list_files() if uses_wildcard else ["."]), *UNCHANGED, "-o", ".", "--overwrite", "--compare"
        )
        assert list_files() == {"a.png", "a-compare.jpg", "b.mp4", "b-compare.mp4"}


def test_photo_named_like_comparison_is_an_input(run_cli, save_images):
    save_images("a.png", "a-compare.jpg")
    run_cli("remove", ".", *UNCHANGED, "-o", ".", "--overwrite", "--compare")
    assert Image.open("a-compare.jpg").size == Image.open("a.png").size
