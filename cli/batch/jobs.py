"""Planning a command's jobs: finding the input files and assigning output paths that overwrite none of them."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from itertools import count
from pathlib import Path

from ...core.errors import MoirekitError
from ...core.io.images import IMAGE_FORMATS, find_image_files, get_image_format
from ...core.io.images.formats import PDF_FORMAT_NAME, PDF_SUFFIX, RAW_FORMAT_NAME
from ...core.io.media import FrameSource, MediaSource, PageSource, open_media
from ...core.io.videos.formats import (
    CONTAINER_FORMATS,
    DEFAULT_QUALITY,
    READ_ONLY_CONTAINERS,
    UNSUPPORTED_VIDEO_SUFFIXES,
    check_codec,
    get_container_format,
)

type ErrorHandler = Callable[[MoirekitError], None]
"""Called for each input that fails. Processing continues with the other inputs."""

_OUTPUT_FORMATS = IMAGE_FORMATS | CONTAINER_FORMATS
_VIDEO_SUFFIXES = [
    *(suffix for container in CONTAINER_FORMATS.values() for suffix in container.suffixes),
    *READ_ONLY_CONTAINERS,
    *UNSUPPORTED_VIDEO_SUFFIXES,
]
_VIDEO_SUFFIXES_WITHOUT_STILLS = set(_VIDEO_SUFFIXES) - {".gif", ".webp"}
# The output format of inputs whose own format is not written.
_SUBSTITUTE_FORMAT_NAMES = {"GIF": "PNG", "BMP": "PNG", RAW_FORMAT_NAME: "TIFF"}
# Distinguishes a file name such as photo.bmp from a directory name such as 2024.05.
_FILE_SUFFIX_PATTERN = re.compile(r"(?i)\.([a-z]{3,4}|mp4|m4v|qt|m2ts?|3g[p2])")
_COMPARISON_TAG = "-compare"
_IMAGE_COMPARISON_SUFFIX = ".jpg"
_VIDEO_COMPARISON_SUFFIX = ".mp4"


@dataclass(frozen=True)
class BatchOptions:
    """The command-line options that select the input and output files.

    Attributes:
        output_tag: Appended to an input's stem when `output` is None, as in photo-clean.jpg.
        codec: The video codec, or None for the one that preserves the most.
        saved_mask: The file given as `--save-mask`.
        pairs_per_input: The number of training pairs for each input, with `pairs`.
        pattern: The file given as `--pattern`. Like the mask, it is neither an input nor overwritten.
        open_input: Probes one input.
        photos_only: Accept only still images, skip other files in directories, and never replace an input.
    """

    inputs: list[Path]
    output: str | None
    output_tag: str
    mask: Path | None = None
    format: str | None = None
    quality: int = DEFAULT_QUALITY
    recursive: bool = False
    overwrite: bool = False
    compare: bool = False
    codec: str | None = None
    saved_mask: Path | None = None
    pairs: bool = False
    pairs_per_input: int = 1
    pattern: Path | None = None
    open_input: Callable[[Path], MediaSource] = open_media
    photos_only: bool = False


@dataclass(frozen=True)
class Job:
    """One input file and its outputs.

    Attributes:
        index: The position among all inputs, including invalid ones, so that fixing one changes no other's seed.
        input_count: The number of inputs, including invalid ones.
        source: The probed input.
        outputs: The main output, followed by any additional ones.
    """

    index: int
    input_count: int
    source: MediaSource
    outputs: tuple[Path, ...] = ()


def find_inputs(options: BatchOptions, on_error: ErrorHandler) -> dict[Path, Path]:
    """Expand the directories among `options.inputs`.

    The mask and earlier outputs are excluded from a directory. An explicitly named file is always an input,
    except a comparison that `options.compare` is about to write again.

    Args:
        options: The command's file options.
        on_error: Called for each unreadable or empty directory.

    Returns:
        Each distinct input file, mapped to its path relative to the directory that it was found in.
    """
    inputs_by_real_path: dict[Path, tuple[Path, Path]] = {}
    excluded_paths = {_resolve_path(path) for path in (options.mask, options.pattern) if path}
    for argument in options.inputs:
        if not os.path.isdir(argument):  # noqa: PTH112  Path.is_dir raises PermissionError.
            inputs_by_real_path.setdefault(_resolve_path(argument), (argument, Path(argument.name)))
            continue
        try:
            paths = find_image_files(
                argument, recursive=options.recursive, on_error=on_error, extra_suffixes=_VIDEO_SUFFIXES
            )
        except MoirekitError as error:
            on_error(error)
            continue
        if options.photos_only:
            paths = [path for path in paths if path.suffix.lower() not in (*_VIDEO_SUFFIXES_WITHOUT_STILLS, PDF_SUFFIX)]
        paths = [
            path for path in _exclude_outputs(paths, argument, options) if _resolve_path(path) not in excluded_paths
        ]
        if not paths:
            hint = "" if options.recursive else "; --recursive searches its subdirectories"
            media_types = "images" if options.photos_only else "images or videos"
            on_error(MoirekitError(f"{argument}: there are no {media_types} in this directory{hint}"))
        for path in paths:
            inputs_by_real_path.setdefault(_resolve_path(path), (path, path.relative_to(argument)))
    inputs = dict(inputs_by_real_path.values())
    for path in _find_comparisons(list(inputs)):
        if options.compare or path not in options.inputs:
            del inputs[path]
    return inputs


def _find_comparisons(paths: list[Path]) -> list[Path]:
    """Return the `paths` that `--compare` wrote for another of `paths`: they have its name and twice its width."""
    paths_by_stem = defaultdict[Path, list[Path]](list)
    for path in paths:
        paths_by_stem[path.parent / f"{path.stem}{_COMPARISON_TAG}"].append(path)

    def is_comparison(path: Path, original: Path) -> bool:
        if path.suffix not in (_IMAGE_COMPARISON_SUFFIX, _VIDEO_COMPARISON_SUFFIX):
            return False
        with suppress(MoirekitError):  # An invalid file is reported as an input.
            header, original_header = open_media(path).header, open_media(original).header
            return (header.width, header.height) == (2 * original_header.width, original_header.height)
        return False

    return [
        path
        for path in paths
        if any(is_comparison(path, original) for original in paths_by_stem[path.parent / path.stem])
    ]


def _exclude_outputs(paths: list[Path], directory: Path, options: BatchOptions) -> list[Path]:
    """Remove the outputs of an earlier run from the `paths` found in `directory`."""
    if options.saved_mask:
        paths = [path for path in paths if _resolve_path(path) != _resolve_path(options.saved_mask)]
    if options.output:
        output_directory = _resolve_path(Path(options.output))
        if _resolve_path(directory) not in output_directory.parents:
            return paths
        return [path for path in paths if not _resolve_path(path).is_relative_to(output_directory)]
    stems = {path.parent / path.stem for path in paths}
    pattern = re.compile(rf"(.+)-{options.output_tag}(-\d+)?(-compare)?")
    return [path for path in paths if not ((match := pattern.fullmatch(path.stem)) and path.parent / match[1] in stems)]


def create_jobs(inputs: dict[Path, Path], options: BatchOptions, on_error: ErrorHandler) -> list[Job]:
    """Probe each of `inputs`, and return a job without outputs for each valid one."""
    jobs = []
    for index, path in enumerate(inputs):
        try:
            source = options.open_input(path)
            if options.photos_only and not isinstance(source, PageSource):
                raise MoirekitError(f"{path}: expected a photo, not {'a video' if source.is_video else 'a PDF'}")
            jobs.append(Job(index, len(inputs), source))
        except MoirekitError as error:
            on_error(error)
    return jobs


def check_input_is_kept(input_path: Path, output_path: Path) -> None:
    """Raise a MoirekitError if writing `output_path` would replace `input_path`."""
    if _get_path_key(input_path) == _get_path_key(output_path):
        raise MoirekitError(f"{input_path} is an input, which this command never replaces; choose another output path")


def assign_output_paths(jobs: list[Job], inputs: dict[Path, Path], options: BatchOptions) -> list[Job]:
    """Give each job output paths that collide with no other input, no other output and not the mask.

    Args:
        jobs: The jobs to run.
        inputs: The result of `find_inputs`, which includes the invalid inputs.
        options: The command's file options.

    Returns:
        `jobs` with `outputs` set: the result, then the comparison and the saved mask if they are requested.
    """
    format_suffix = get_format_suffix(options.format)
    output_file = _get_output_file(options.output, len(inputs), format_suffix)
    requested_suffix = output_file.suffix if output_file else format_suffix
    if requested_suffix and jobs and not any(_accepts_suffix(job.source, requested_suffix) for job in jobs):
        source = jobs[0].source
        if source.header.format_name == PDF_FORMAT_NAME:
            raise MoirekitError(f"{source.path} is a PDF, so its output format must be pdf, not {requested_suffix}")
        media_type, formats = ("a video", CONTAINER_FORMATS) if source.is_video else ("an image", IMAGE_FORMATS)
        raise MoirekitError(
            f"{source.path} is {media_type}, so its output format must be one of {', '.join(formats)}, "
            f"not {requested_suffix}"
        )

    has_videos = any(job.source.is_video for job in jobs)
    check_codec(options.codec, get_container_format(Path(f"x{requested_suffix or ''}")) if has_videos else None)

    @cache
    def select_suffix(source: MediaSource) -> str:
        if format_suffix and _accepts_suffix(source, format_suffix):
            return format_suffix
        return (
            source.get_default_suffix(options.codec) if isinstance(source, FrameSource) else _get_default_suffix(source)
        )

    roles = {_get_path_key(path): role for role, path in (("mask", options.mask), ("pattern", options.pattern)) if path}
    if output_file and (role := roles.get(_get_path_key(output_file))):
        raise MoirekitError(f"{output_file} is the {role}; choose another output path")
    reserved_keys = set(roles)
    input_keys = {_get_path_key(path) for path in inputs}
    planned_jobs = []
    # Inputs that keep their suffix go first: of IMG.heic and IMG.jpg, the JPEG gets the name IMG.jpg.
    for job in sorted(jobs, key=lambda job: select_suffix(job.source) != job.source.path.suffix):
        path = job.source.path
        base_path = (
            Path(options.output, inputs[path])
            if options.output
            else path.with_stem(f"{path.stem}-{options.output_tag}")
        )
        base_path = output_file or base_path.with_suffix(select_suffix(job.source))
        for number in count(1):
            result = base_path if number == 1 else base_path.with_stem(f"{base_path.stem}-{number}")
            comparison_suffix = _VIDEO_COMPARISON_SUFFIX if job.source.is_video else _IMAGE_COMPARISON_SUFFIX
            comparison = result.with_name(f"{result.stem}{_COMPARISON_TAG}{comparison_suffix}")
            outputs = (result, comparison) if options.compare else (result,)
            keys = {_get_path_key(output) for output in outputs}
            if not keys & reserved_keys and not (keys - {_get_path_key(path)}) & input_keys:
                reserved_keys |= keys
                planned_jobs.append(replace(job, outputs=outputs))
                break
    if options.saved_mask:
        return [_add_saved_mask(job, options.saved_mask, reserved_keys | input_keys) for job in planned_jobs]
    return sorted(planned_jobs, key=lambda job: job.index)


def _add_saved_mask(job: Job, path: Path, reserved_keys: set[str]) -> Job:
    if job.input_count > 1:
        raise MoirekitError(f"--save-mask names one file, but there are {job.input_count} inputs")
    if _get_path_key(path) in reserved_keys:
        raise MoirekitError(f"--save-mask {path} is also an input or another output; choose another name")
    if not isinstance(job.source, PageSource | FrameSource):
        raise MoirekitError(f"--save-mask needs an image or a video, but {job.source.path} is a PDF")
    formats = CONTAINER_FORMATS if job.source.is_video else IMAGE_FORMATS
    if not job.source.is_video and job.source.image_count > 1:
        formats = {"tif": IMAGE_FORMATS["tif"]}
    if not any(path.suffix.lower() in output_format.suffixes for output_format in formats.values()):
        raise MoirekitError(f"--save-mask for {job.source.path} must end in one of {', '.join(formats)}, not {path}")
    return replace(job, outputs=(*job.outputs, path))


def get_format_suffix(format: str | None) -> str | None:
    """Validate the value of `--format`, and return it as a lowercase suffix with a leading dot."""
    if format is None:
        return None
    suffix = "." + format.lower().removeprefix(".")
    if not any(suffix in output_format.suffixes for output_format in _OUTPUT_FORMATS.values()):
        raise MoirekitError(f"--format must be one of {', '.join(_OUTPUT_FORMATS)}, not {format}")
    return suffix


def _accepts_suffix(source: MediaSource, suffix: str) -> bool:
    """In a mixed batch, an image format applies only to the images, and a container only to the videos."""
    if source.header.format_name == PDF_FORMAT_NAME:
        return suffix.lower() == PDF_SUFFIX
    formats = CONTAINER_FORMATS if source.is_video else IMAGE_FORMATS
    return any(suffix.lower() in output_format.suffixes for output_format in formats.values())


def _get_output_file(output: str | None, input_count: int, format_suffix: str | None) -> Path | None:
    """Return `output` if it names a file, or None if it names a directory."""
    if not output or Path(output).is_dir():
        return None
    path = Path(output)
    if output.endswith(("/", os.sep)) or not _FILE_SUFFIX_PATTERN.fullmatch(path.suffix):
        if path.exists():
            raise MoirekitError(f"{path} is a file, not a directory")
        return None
    if input_count > 1:
        raise MoirekitError(f"{path} is one file, but there are {input_count} inputs; end a directory's name with /")
    is_pdf = path.suffix.lower() == PDF_SUFFIX
    suffixes = (PDF_SUFFIX,) if is_pdf else (get_container_format(path) or get_image_format(path)).suffixes
    if (format_suffix or path.suffix.lower()) not in suffixes:
        raise MoirekitError(f"{path} does not end in {format_suffix}; omit --format, or change the name")
    return path


def _get_default_suffix(source: MediaSource) -> str:
    """Return the input's suffix if that format can store the whole image, else that of the first format that can."""
    header, suffix = source.header, source.path.suffix
    if header.format_name == PDF_FORMAT_NAME:
        return suffix
    candidates = [
        format
        for format in IMAGE_FORMATS.values()
        if (header.dtype in format.dtypes or header.format_name == "HEIC")
        and (format.supports_alpha or not header.has_alpha)
        and (format.supports_cmyk or not header.is_cmyk)
        and (header.page_count == 1 or format.name == "TIFF")
    ]
    if any(suffix.lower() in format.suffixes for format in candidates):
        return suffix
    preferred_name = _SUBSTITUTE_FORMAT_NAMES.get(header.format_name, header.format_name)
    return next((format for format in candidates if format.name == preferred_name), candidates[0]).suffixes[0]


def _resolve_path(path: Path) -> Path:
    return Path(os.path.realpath(path))  # Path.resolve raises on a symlink loop.


def _get_path_key(path: Path) -> str:
    """Return a key that is equal for paths that a case-insensitive, Unicode-normalizing file system identifies."""
    return unicodedata.normalize("NFC", str(_resolve_path(path))).casefold()
