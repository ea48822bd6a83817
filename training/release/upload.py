"""Upload of a model directory and its card to the Hugging Face Hub."""

import re
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from huggingface_hub import CommitOperationAdd, HfApi, get_token, hf_hub_download
from yaml import YAMLError

from ...core.errors import MoirekitError
from ...core.models.descriptor import Model
from ...core.models.hub import LOGIN_HINT, download_model, wrap_hub_errors
from ...core.models.loader import REPOSITORY_PATTERN, load_model, resolve_model_directory
from ...core.models.serialization import CARD_FILE, CONFIG_FILE, WEIGHTS_FILE, read_config
from ..evaluation.scores import read_scores_as_markdown
from .cards import count_parameters, format_model_card, redact_card, redact_command

ONNX_FILE = "model.onnx"


@dataclass(frozen=True)
class Release:
    """The files to upload to `repository`. Other files in the model directory are never uploaded."""

    repository: str
    directory: Path
    card: str
    onnx_model: bytes | None = None

    @property
    def files(self) -> dict[str, Path | bytes]:
        files = {name: self.directory / name for name in (CONFIG_FILE, WEIGHTS_FILE)} | {CARD_FILE: self.card.encode()}
        return {**files, ONNX_FILE: self.onnx_model} if self.onnx_model else {**files}


def prepare_release(
    source: str | Path, repository: str, scores: Path | None = None, *, include_onnx: bool = False
) -> Release:
    """Validate a model and complete its card.

    Args:
        source: A model name or directory.
        repository: The destination, as owner/repo.
        scores: A scores.json from `moirekit evaluate`, to add to the card.
        include_onnx: Also export the model, which must be a remover.

    Returns:
        The release to upload.
    """
    match = REPOSITORY_PATTERN.fullmatch(repository)
    if not match or match[2]:
        raise MoirekitError(f"{repository} is not a repository name; give owner/repo, without a URL or revision")
    model, directory = load_model(source), resolve_model_directory(source)
    try:
        description = (directory / CARD_FILE).read_text(encoding="utf-8-sig")
    except (FileNotFoundError, UnicodeError) as error:
        raise MoirekitError(f"model {source} needs a {CARD_FILE}, in UTF-8, that describes its training") from error
    card = _format_release_card(model, repository, description, scores)
    if not include_onnx:
        return Release(repository, directory, card)
    from ...core.models.export import export_onnx, list_omitted_stages

    remover = load_model(model, "remover")
    card += f"\n`{ONNX_FILE}` is the network alone: float32 RGB in [0, 1], N×3×H×W of any size."
    if stages := list_omitted_stages(remover):
        card += f" Unlike moirekit, it omits {' and '.join(stages)}."
    return Release(repository, directory, f"{card}\n", export_onnx(remover)[0])


def _format_release_card(model: Model, repository: str, description: str, scores: Path | None) -> str:
    kind, network = model.config.kind, model.config.network
    parameter_count = count_parameters(model.network)
    sections = [
        redact_card(description),
        *(["## Evaluation", read_scores_as_markdown(scores)] if scores else []),
        "## Use",
        f"This is a {kind} model for moirekit: the network `{network}`, with {parameter_count:,} parameters. "
        f"Wherever moirekit asks for a {kind} model, give `{repository}`.",
    ]
    try:
        return format_model_card(model.config, sections)
    except (ValueError, YAMLError) as error:
        raise MoirekitError(f"the metadata at the top of the {CARD_FILE} of {model.name} is not valid YAML") from error


def upload_release(release: Release, *, public: bool = False, overwrite: bool = False) -> tuple[str, bool]:
    """Upload a release in one commit.

    Args:
        release: The result of `prepare_release`.
        public: Create a public repository, or allow an existing one to be public.
        overwrite: Allow replacing a different model.

    Returns:
        The commit hash, and whether the repository is public.
    """
    error_prefix = f"cannot push to {release.repository}"
    with wrap_hub_errors(error_prefix):
        if not get_token():
            raise MoirekitError(f"{error_prefix} without a token that has write access; {LOGIN_HINT}")
        api = HfApi()
        api.create_repo(release.repository, private=not public, exist_ok=True)
        is_public = not api.model_info(release.repository).private
        if is_public and not public:
            raise MoirekitError(f"{error_prefix}: the repository exists and is public; pass --public to confirm")
        if not overwrite and _contains_other_model(release):
            raise MoirekitError(
                f"{error_prefix}: the repository contains another model; pass --overwrite to replace it"
            )
        if not release.onnx_model and ONNX_FILE in _list_remote_files(release.repository):
            raise MoirekitError(
                f"{error_prefix}: its {ONNX_FILE} would keep the previous weights; pass --onnx, or delete it on the Hub"
            )
        additions = [CommitOperationAdd(name, content) for name, content in release.files.items()]
        commit = api.create_commit(release.repository, additions, commit_message="Upload the model")
    download_model.cache_clear()
    return commit.oid, is_public


def _list_remote_files(repository: str) -> set[str]:
    return {file.rfilename for file in HfApi().model_info(repository).siblings or []}


def _contains_other_model(release: Release) -> bool:
    """Return whether the repository's network, card title or first training command differs from the release's."""
    files = _list_remote_files(release.repository)
    if not files >= {CONFIG_FILE, CARD_FILE}:
        return bool(files - {".gitattributes"})
    with TemporaryDirectory() as temp_directory:
        for name in (CONFIG_FILE, CARD_FILE):
            hf_hub_download(release.repository, name, local_dir=temp_directory)
        try:
            remote_identity = _get_model_identity(
                Path(temp_directory), Path(temp_directory, CARD_FILE).read_text("utf-8", "replace")
            )
        except MoirekitError:
            return True
    return remote_identity != _get_model_identity(release.directory, release.card)


def _get_model_identity(directory: Path, card: str) -> tuple[object, ...]:
    config = read_config(directory, directory.name)
    title, command = (re.findall(rf"(?m)^{line_prefix} .*", card)[:1] for line_prefix in ("#", r"\$"))
    return config.network, config.arguments, title, [redact_command(line[2:]) for line in command if "\\" not in line]
