"""The result type that `moirekit doctor` and the hosts' installers share."""

from typing import NamedTuple


class DiagnosticResult(NamedTuple):
    """One line of `moirekit doctor`. `ok` is None for an informational line."""

    ok: bool | None
    text: str
