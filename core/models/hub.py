"""Downloading models from the Hugging Face Hub, and translating its client's errors."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from json import JSONDecodeError
from pathlib import Path

from huggingface_hub import HfApi, constants, errors, get_token, hf_hub_download, try_to_load_from_cache

from ..errors import MoirekitError
from .serialization import CONFIG_FILE, WEIGHTS_FILE, read_config

LOGIN_HINT = "run `hf auth login` or set HF_TOKEN"
_MAX_TIMEOUT_SECONDS = 24 * 60 * 60


@cache  # Hosts load the model for every image, so query the Hub only once.
def download_model(repository: str, revision: str | None) -> Path:
    """Return the cache directory of `repository` at `revision`. Fall back to a cached copy if the request fails."""
    name = f"{repository}@{revision}" if revision else repository
    with wrap_hub_errors(f"model {name} is not a directory, and cannot be downloaded"):
        cached_directory = _find_cached_directory(repository, revision)
        if cached_directory and cached_directory.name == revision:  # A commit never changes.
            return cached_directory
        try:
            # hf_hub_download also resolves the commit, but with no network it retries for half a minute.
            commit = HfApi().model_info(repository, revision=revision, timeout=constants.HF_HUB_ETAG_TIMEOUT).sha
        except Exception as error:
            if cached_directory and _is_request_error(error):
                return cached_directory
            raise
        if cached_directory and cached_directory.name == commit:
            return cached_directory
        directory = Path(hf_hub_download(repository, CONFIG_FILE, revision=commit)).parent
        read_config(directory, name)  # Reject another library's model before downloading its weights.
        hf_hub_download(repository, WEIGHTS_FILE, revision=commit)
        # This updates the revision's cached ref. It is last, so that an interrupted update keeps the old model.
        hf_hub_download(repository, CONFIG_FILE, revision=revision)
        return directory


def _find_cached_directory(repository: str, revision: str | None) -> Path | None:
    weights = try_to_load_from_cache(repository, WEIGHTS_FILE, revision=revision)
    if isinstance(weights, str) and Path(weights).with_name(CONFIG_FILE).is_file():
        return Path(weights).parent
    return None


@contextmanager
def wrap_hub_errors(message_prefix: str) -> Iterator[None]:
    """Convert the Hub client's exceptions to one-line errors that start with `message_prefix` and omit the token."""
    _clamp_timeouts()
    try:
        yield
    except MoirekitError:
        raise
    except Exception as error:
        cause = _format_hub_error(error)
        if token := get_token():
            cause = cause.replace(token, "<token>")
        # Not chained, as a traceback could show a request's headers.
        raise MoirekitError(f"{message_prefix}: {' '.join(cause.split())}") from None


def _clamp_timeouts() -> None:
    """Limit the client's timeouts, which overflow poll()'s 32-bit count of milliseconds when it opens a connection.

    The constants are assigned because their values, read from the environment, override `etag_timeout` arguments.
    """
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _MAX_TIMEOUT_SECONDS)
    constants.HF_HUB_DOWNLOAD_TIMEOUT = min(constants.HF_HUB_DOWNLOAD_TIMEOUT, _MAX_TIMEOUT_SECONDS)


def _format_hub_error(error: Exception) -> str:
    match error:
        case errors.OfflineModeIsEnabled():
            return "HF_HUB_OFFLINE is set; unset it to use the network"
        case errors.GatedRepoError():
            return f"the repository is gated; accept its terms on its page, then {LOGIN_HINT}"
        case errors.RepositoryNotFoundError():
            return (
                f"the Hub has no such repository, or it is private; check the name, and for a private one {LOGIN_HINT}"
            )
        case errors.RevisionNotFoundError():
            return "the repository has no such branch, tag or commit"
        case errors.EntryNotFoundError() if not isinstance(error, errors.LocalEntryNotFoundError):
            return f"the repository is not a moirekit model, which has {CONFIG_FILE} and {WEIGHTS_FILE}"
        case errors.HfHubHTTPError(response=response) if response is not None:
            status = response.status_code
            if status == 401:
                return f"the Hub does not accept the token; {LOGIN_HINT}"
            if status == 403:
                return "the token has no permission for that; check the owner's name and the token's access"
            return f"the Hub answered {status} ({error.server_message or 'no reason given'}); try again later"
        case OSError(filename=str()):
            return str(error)
        case OSError(errno=errno.ENOSPC | errno.EDQUOT | errno.EFBIG | errno.EIO):  # write() reports no file name.
            return str(error)
        case _ if _is_request_error(error):
            return f"the Hub cannot be reached ({type(error).__name__}); check the network"
        case ValueError():
            return str(error)
        case _:
            return f"unexpected {type(error).__name__}: {error}"


def _is_request_error(error: Exception) -> bool:
    """Whether `error` means a failed connection, an error status, or a response that is not JSON (a captive portal).

    Each major version of huggingface_hub has its own HTTP library. The errors of requests are OSErrors, and those of
    httpx and httpx2 derive from a class named HTTPError.
    """
    is_httpx_error = any(base.__name__ == "HTTPError" for base in type(error).__mro__)
    return is_httpx_error or isinstance(error, OSError | JSONDecodeError)
