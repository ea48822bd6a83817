"""Downloading freely licensed sets of clean images from GitHub with git.

github.json lists each file. The rest of each set is held out for measuring changes to clean images.
"""

import json
import os
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ....core.errors import MoirekitError


@dataclass(frozen=True)
class GitHubImageSource:
    """Files of one repository at one commit, with their credit, license and sampling weight."""

    credit: str
    license_name: str
    repository: str
    commit: str
    weight: int
    files: list[str]

    def read(self, temp_directory: Path) -> Iterator[tuple[str, bytes]]:
        """Yield each file's attribution and bytes. Only these files are downloaded, into `temp_directory`."""
        clone = temp_directory / self.repository
        if not clone.exists():
            self._run_git(
                "clone", "--filter=blob:none", "--no-checkout", f"https://github.com/{self.repository}", clone
            )
        self._run_git("-C", clone, "checkout", self.commit, "--", *self.files)
        for file in self.files:
            yield f"{self.credit}: github.com/{self.repository}/{file}", (clone / file).read_bytes()

    def _run_git(self, *arguments: str | Path) -> None:
        environment = os.environ | {"GIT_TERMINAL_PROMPT": "0"}
        try:
            subprocess.run(["git", *arguments], check=True, capture_output=True, text=True, env=environment)
        except subprocess.CalledProcessError as error:
            cause = " ".join(error.stderr.split())
            raise MoirekitError(f"can't get {self.repository} ({cause}): check the network") from error


def load_github_sources() -> list[GitHubImageSource]:
    """Return the image sets listed in github.json."""
    return [GitHubImageSource(**entry) for entry in json.loads(Path(__file__).with_suffix(".json").read_bytes())]
