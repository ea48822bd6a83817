"""Documentation tests: examples run, other commands parse, and relative links resolve.

Each page's `bash` and `python` blocks run in order, in a directory with photo.jpg, mask.png and photos/. Commands that
cannot run in a test, such as installs or long training runs, are fenced as `console` and prefixed with `$ `.
"""

import os
import re
import shlex
import subprocess
import sys
from glob import glob
from pathlib import Path
from textwrap import dedent
from urllib.parse import unquote

import pytest
import typer
from PIL import Image

from moirekit.cli.main import app, run_cli

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("weights/*/README.md")]
PAGE_MARKS = {"evaluating.md": pytest.mark.requires("kornia")}
CODE_FENCE_PATTERN = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.DOTALL | re.MULTILINE)
parametrize_pages = pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: page.relative_to(ROOT).as_posix())


def find_code_blocks(page, *languages):
    matches = CODE_FENCE_PATTERN.findall(page.read_text("utf-8"))
    return [(language, dedent(text)) for language, text in matches if language in languages]


def split_command_lines(block):
    return [line for line in block.replace("\\\n", " ").splitlines() if line.strip() and not line.startswith("#")]


def run_shell(block):
    """Run a bash block. Plain `moirekit` lines run in this process, to avoid importing torch for each."""
    lines = split_command_lines(block)
    assert not re.search(r"\b(pytest|pip install)\b", block), "fence this as console"
    if all(re.fullmatch(r"moirekit [^|&;<>$`]*(#.*)?", line) for line in lines):
        for line in lines:
            words = shlex.split(line, comments=True)[1:]
            words = [name for word in words for name in (sorted(glob(word)) if "*" in word else [word])]  # noqa: PTH207
            assert run_cli(words) == 0, line
    else:
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        subprocess.run(["bash", "-eo", "pipefail", "-c", block], check=True, env=os.environ | {"PATH": path})


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.stem, marks=PAGE_MARKS.get(page.name, ()))
        for page in sorted(PAGES)
        if find_code_blocks(page, "bash", "python")
    ],
)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("photos").mkdir()
    gray = Image.effect_mandelbrot((128, 96), (-2, -1.2, 1, 1.2), 30)
    photo = Image.merge("RGB", [gray, gray.rotate(180), Image.linear_gradient("L").resize(gray.size)])
    for index, name in enumerate(["photo.jpg", "photos/a.jpg", "photos/b.jpg"]):
        photo.rotate(180 * index).save(name)
    gray.save("mask.png")
    namespace = {"__name__": "__main__"}
    for language, block in find_code_blocks(page, "bash", "python"):
        if language == "bash":
            run_shell(block)
        else:
            exec(compile(block, page.name, "exec"), namespace)


def parse_command(words):
    """Raise if the command, an option or a value's type is invalid. Files need not exist."""
    command = typer.main.get_command(app)
    while words and hasattr(command, "commands") and not words[0].startswith("-"):
        command = command.commands[words.pop(0)]
    try:
        command.make_context("moirekit", words)
    except typer.Exit:  # Raised by --help.
        pass
    except typer.BadParameter as error:
        if "does not exist" not in str(error):
            raise


@parametrize_pages
def test_console_commands_parse(page):
    assert not find_code_blocks(page, "sh", "shell", "zsh", "py"), (
        "fence as bash, python or console, so that it is tested"
    )
    for _, block in find_code_blocks(page, "console"):
        for line in split_command_lines(block):
            if match := re.match(r"\$ (?:\w+=\S* )*(?:\S*python3? -m |\S*/)?moirekit ([^|&;<>]*)", line):
                parse_command(shlex.split(match[1], comments=True))


def test_invalid_command_does_not_parse():
    parse_command(["train", "remover", "--help"])
    for words in (["remove"], ["remove", "a.jpg", "--strenght", "1"], ["add", "a.jpg", "--seed", "x"]):
        with pytest.raises(Exception, match="inputs|strenght|valid integer"):
            parse_command(words)


def find_anchors(page):
    headings = re.findall(r"^#+ (.*)", CODE_FENCE_PATTERN.sub("", page.read_text("utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@parametrize_pages
def test_relative_links_resolve(page):
    prose = re.sub(r"`[^`\n]*`", "", CODE_FENCE_PATTERN.sub("", page.read_text("utf-8")))
    for link in re.findall(r"""(?:\]\(|(?:src|href)=")([^)"\s]+)""", prose):
        if not re.match(r"\w+:", link):
            name, _, anchor = unquote(link).partition("#")
            target = page.parent / name if name else page
            assert target.exists(), link
            assert not anchor or anchor in find_anchors(target), link
