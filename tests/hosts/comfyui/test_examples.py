"""Every example workflow, opened and queued in the real front end, on a server installed from the wheel.

With MOIREKIT_UPDATE_IMAGES=1, this run also rewrites the examples' thumbnails and the screenshot in the docs.
"""

import io
import json
import os
from pathlib import Path
from urllib.parse import urlencode

import av
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image, ImageSequence
from playwright.sync_api import expect

import moirekit

from ...cli import video_helpers
from .browser import open_frontend
from .scene import convert_from_pillow, convert_to_pillow, render_slide
from .server import ROOT

EXAMPLE_DIRECTORY = ROOT / "example_workflows"
EXAMPLE_NAMES = sorted(path.stem for path in EXAMPLE_DIRECTORY.glob("*.json"))
UPDATE_IMAGES = os.environ.get("MOIREKIT_UPDATE_IMAGES") == "1"


def load_sample(name):
    return convert_from_pillow(Image.open(EXAMPLE_DIRECTORY / f"samples/moirekit-{name}.jpg"))


CLEAN = load_sample("picture")

QUEUE_PROMPT_SCRIPT = """() => new Promise(resolve => {
    for (const ending of ["execution_success", "execution_error"])
        app.api.addEventListener(ending, event => resolve(event.detail), { once: true })
    app.queuePrompt(0).then(() => Object.keys(app.lastNodeErrors ?? {}).length && resolve(app.lastNodeErrors))
})"""


@pytest.fixture(scope="module")
def page(installed):
    with open_frontend(installed) as page:
        yield page


@pytest.fixture
def run_example(installed, page):
    def run_example(name, directory=EXAMPLE_DIRECTORY):
        """Open and queue a workflow. Return each output node's frames, or its video file, by node title."""
        page.set_input_files("#comfy-file-input", directory / f"{name}.json")
        page.wait_for_function("name => app.extensionManager.workflow.activeWorkflow.filename == name", arg=name)
        final_message = page.evaluate(QUEUE_PROMPT_SCRIPT)
        assert "prompt_id" in final_message and "exception_message" not in final_message, final_message
        while not (history := installed.request(f"/history/{final_message['prompt_id']}")):
            page.wait_for_timeout(50)
        [record] = history.values()
        outputs = {}
        for node, output in record["outputs"].items():
            if "images" not in output:
                continue
            file = io.BytesIO(installed.request(f"/view?{urlencode(output['images'][0])}"))
            if not output["images"][0]["filename"].endswith(".mp4"):
                file = torch.cat([convert_from_pillow(frame) for frame in ImageSequence.Iterator(Image.open(file))])
            outputs[record["prompt"][2][node]["_meta"]["title"]] = file
        return outputs

    return run_example


def assert_images_match(saved, expected):
    """Save Image truncates to 8 bits."""
    torch.testing.assert_close(saved, expected, atol=1.5 / 255, rtol=0)


def measure_banding(photo):
    """Return the standard deviation of `photo - CLEAN` after removing low-frequency shading."""
    error = photo - CLEAN
    return (error - F.interpolate(F.avg_pool2d(error, 60), error.shape[2:], mode="bilinear")).std()


def update_thumbnail(name, *images):
    """Save a square thumbnail with one vertical strip from each of `images`."""
    if UPDATE_IMAGES:
        squares = [image[..., 40 : 40 + image.shape[2]] for image in images]
        strips = [square.tensor_split(len(squares), 3)[index] for index, square in enumerate(squares)]
        convert_to_pillow(torch.cat(strips, 3)).resize((400, 400)).save(EXAMPLE_DIRECTORY / f"{name}.jpg", quality=88)


def test_photo_example_removes_moire(run_example):
    photo, outputs = load_sample("screen"), run_example("clean_a_photo")
    assert_images_match(outputs["Save Image"], moirekit.remove(photo, device="cpu"))
    assert outputs["MaskPreview"].shape == photo.shape and outputs["MaskPreview"].max() > 0.05
    update_thumbnail("clean_a_photo", photo, outputs["Save Image"])
    assert measure_banding(outputs["Save Image"]) < measure_banding(photo)


def test_format_1_workflow_runs_with_defaults_for_new_parameters(run_example, installed):
    convert_to_pillow(photo := load_sample("screen")).save(installed.base_directory / "input/example.png")
    outputs = run_example("stored", Path(__file__).with_name("format-1-workflows"))
    assert_images_match(outputs["Save Image"], moirekit.remove(photo, device="cpu"))


def test_screen_photo_example_matches_api(run_example):
    photo = run_example("screen_photo_effect")["Save Image"]
    assert_images_match(photo, moirekit.add(CLEAN, preset="handheld", device="cpu"))
    update_thumbnail("screen_photo_effect", CLEAN, photo)


def test_unidemoire_example_matches_api(run_example, page, tmp_path):
    outputs = run_example("three_stages_of_unidemoire")
    pattern = moirekit.sample_pattern(768, 480, device="cpu")
    blended = moirekit.blend(CLEAN, pattern, device="cpu")
    assert_images_match(outputs["Pattern"], pattern)
    assert_images_match(outputs["Blend"], blended)
    assert_images_match(outputs["Save Image"], moirekit.refine_tone(blended, device="cpu"))
    update_thumbnail("three_stages_of_unidemoire", outputs["Pattern"], outputs["Blend"], outputs["Save Image"])

    page.wait_for_function("app.graph.nodes.filter(node => node.imgs?.[0].complete).length == 4")
    page.evaluate("app.extensionManager.command.execute('Comfy.Canvas.FitView')")
    page.wait_for_timeout(1000)
    page.screenshot(path=(ROOT / "docs/images" if UPDATE_IMAGES else tmp_path) / "comfyui.jpg", quality=88)


def test_animation_example_loops(run_example):
    frames = run_example("animated_pattern")["SaveAnimatedWEBP"]
    expected = moirekit.sample_pattern(512, 288, count=48, batch="looping", drift=3, device="cpu")
    assert (frames - expected).abs().mean() < 0.02
    assert 0 < (frames[-1] - frames[0]).abs().mean() < 1.3 * (frames[1] - frames[0]).abs().mean()
    update_thumbnail("animated_pattern", frames[:1], frames[16:17], frames[32:33])


@pytest.mark.parametrize(("name", "subject"), [("descreen_a_scan", "print"), ("clean_fabric", "fabric")])
def test_print_and_fabric_examples_match_api(run_example, name, subject):
    result = run_example(name)["Save Image"]
    assert_images_match(result, moirekit.remove(load_sample(subject), subject=subject, device="cpu"))
    update_thumbnail(name, load_sample(subject), result)


def test_scan_example_matches_api(run_example):
    photo, outputs = load_sample("slide"), run_example("scan_a_slide")
    [expected] = moirekit.scan(photo, device="cpu")
    assert expected.shape != photo.shape[1:]
    assert_images_match(outputs["Save Image"], expected[None])
    # The slide's center and its bottom left corner are inside the mask, and the room on the right is outside it.
    mask = outputs["MaskPreview"][0, 0]
    assert mask.shape == photo.shape[2:] and mask[[480, 860, 480], [600, 80, 1350]].tolist() == [1, 1, 0]
    update_thumbnail("scan_a_slide", photo, F.interpolate(outputs["Save Image"], photo.shape[2:], mode="bilinear"))


def test_op_art_example_matches_api(run_example):
    art = run_example("op_art")["Save Image"]
    assert_images_match(art, moirekit.sample_pattern(1024, 1024, engine="gratings", preset="eclipse", device="cpu"))
    update_thumbnail("op_art", art[..., :984, :])


def test_video_example_keeps_audio(run_example, installed):
    def read_frames(file):
        with av.open(file) as video:
            return torch.cat([convert_from_pillow(frame.to_image()) for frame in video.decode(video=0)])

    before = read_frames(EXAMPLE_DIRECTORY / "samples/moirekit-clip.mp4")[:6]
    assert (clip := installed.base_directory / "input/moirekit-clip.mp4").exists()
    video_helpers.write_clip(
        clip, frames=[np.array(convert_to_pillow(frame[None])) for frame in before], audio_codecs=("aac",)
    )
    result = run_example("clean_a_video")["Save Video"]
    with av.open(result) as saved:
        assert len(saved.streams.audio) == 1
    result.seek(0)
    after, expected = read_frames(result), moirekit.remove(read_frames(clip), video=True, device="cpu")
    assert (after - expected).abs().mean() < 0.6 * (read_frames(clip) - expected).abs().mean()
    update_thumbnail("clean_a_video", before[-1:], after[-1:])


def write_example_with_input(name, image, server, directory):
    """Save a copy of the example `name` in `directory` that loads the Pillow `image`, and return the copy's name."""
    copy_name = directory.name
    image.save(server.base_directory / "input" / f"{copy_name}.png")
    workflow = json.loads((EXAMPLE_DIRECTORY / f"{name}.json").read_text(encoding="utf-8"))
    [loader] = [node for node in workflow["nodes"] if node["type"] == "LoadImage"]
    loader["widgets_values"][0] = f"{copy_name}.png"
    (directory / f"{copy_name}.json").write_text(json.dumps(workflow))
    return copy_name


def test_fabric_example_restores_opaque_area_of_cutout_and_keeps_alpha(run_example, installed, tmp_path):
    photo = load_sample("fabric")[..., :192, :256]
    cutout = convert_to_pillow(photo)
    alpha = Image.new("L", cutout.size)
    alpha.paste(255, (32, 32, 224, 160))
    cutout.putalpha(alpha)
    result = run_example(write_example_with_input("clean_fabric", cutout, installed, tmp_path), tmp_path)["Save Image"]
    expected = moirekit.remove(photo, subject="fabric", device="cpu")
    assert (expected - photo)[..., 32:160, 32:224].abs().max() > 10 / 255
    assert_images_match(result[..., 32:160, 32:224], expected[..., 32:160, 32:224])
    with Image.open(max((installed.base_directory / "output").glob("demoired_*.png"))) as saved:
        assert saved.getchannel("A").tobytes() == alpha.tobytes()


def test_notice_stays_on_node_until_run_without_notice(run_example, installed, page, tmp_path):
    name = write_example_with_input("clean_a_photo", convert_to_pillow(render_slide(320, 200)), installed, tmp_path)
    notice = page.get_by_role("status").filter(has_text="no screen was found")
    remover = "app.graph.nodes.find(node => node.type == 'MoirekitDemoire')"

    def expect_notice_after_run():
        page.wait_for_function("app.runningNodeId == null")
        page.wait_for_timeout(1000)  # The front end removes transient text shortly after a run ends.
        expect(notice).to_be_visible(timeout=30_000)

    run_example(name, tmp_path)
    expect_notice_after_run()
    assert len(page.evaluate(f"{remover}.serialize().widgets_values")) == 4

    # A new workflow tab has no notice, and its run is served from the cache.
    (tmp_path / f"{name}.json").rename(tmp_path / "cached.json")
    run_example("cached", tmp_path)
    [record] = installed.request("/history?max_items=1").values()
    assert "2" in dict(record["status"]["messages"])["execution_cached"]["nodes"]
    expect_notice_after_run()

    page.evaluate(f"{remover}.widgets.find(widget => widget.name == 'subject').value = 'screen'")
    assert "exception_message" not in page.evaluate(QUEUE_PROMPT_SCRIPT)
    expect(notice).to_have_count(0, timeout=30_000)


def test_video_example_links_bit_depth_and_color_space():
    """The ComfyUI under test lacks these slots; `test_video_example_keeps_audio` checks that it drops the links."""
    workflow = json.loads((EXAMPLE_DIRECTORY / "clean_a_video.json").read_text(encoding="utf-8"))
    nodes = {node["id"]: node for node in workflow["nodes"]}
    links = {
        (nodes[source]["outputs"][output]["name"], nodes[target]["type"], nodes[target]["inputs"][slot]["name"])
        for _, source, output, target, slot, _ in workflow["links"]
    }
    assert {(name, "CreateVideo", name) for name in ("bit_depth", "color_space")} <= links


def test_search_finds_remover(page):
    page.evaluate("app.extensionManager.command.execute('Workspace.SearchBox.Toggle')")
    box, first = page.get_by_placeholder("Search Nodes...").last, page.locator(".p-autocomplete-option").first
    for query in ("demoire", "remove moire", "descreen", "remove", "halftone", "fabric"):
        box.fill("ksampler")
        expect(first).to_contain_text("KSampler", timeout=30_000)
        box.fill(query)
        expect(first).to_contain_text("FC3DNet Demoiré", timeout=30_000)
    page.keyboard.press("Escape")


def test_template_browser_lists_examples_with_thumbnails(installed):
    assert sorted(installed.request("/workflow_templates")["moirekit"]) == EXAMPLE_NAMES
    for name in EXAMPLE_NAMES:
        thumbnail = installed.request(f"/api/workflow_templates/moirekit/{name}.jpg")
        assert Image.open(io.BytesIO(thumbnail)).size == (400, 400)


@pytest.mark.parametrize("name", EXAMPLE_NAMES)
def test_example_has_value_for_each_widget(page, name):
    """Values are stored by position, so a parameter inserted anywhere but last would shift them."""
    for node in json.loads((EXAMPLE_DIRECTORY / f"{name}.json").read_text(encoding="utf-8"))["nodes"]:
        if node["type"].startswith("Moirekit"):
            widgets = page.evaluate("type => LiteGraph.createNode(type).widgets.length", node["type"])
            assert len(node["widgets_values"]) == widgets
