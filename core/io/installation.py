"""Installing files into a host program's directory, with a manifest so that only those files are ever removed."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ..errors import MoirekitError

_MANIFEST_NAME = "installed-files.txt"


@dataclass(frozen=True)
class Installation:
    """An installation directory. Methods take `files` as contents by relative POSIX path.

    Attributes:
        directory: The installation's root.
        implicit_files: Files that belong to the installation even if the manifest omits them. The first also
            identifies the directory as managed.
    """

    directory: Path
    implicit_files: tuple[str, ...] = ()

    @property
    def is_managed(self) -> bool:
        return any((self.directory / name).is_file() for name in (_MANIFEST_NAME, *self.implicit_files[:1]))

    def check_overwrite(self) -> None:
        """Raise a MoirekitError if the directory has content and is not managed."""
        if (
            self.directory.exists()
            and not self.is_managed
            and (self.directory.is_file() or any(self.directory.iterdir()))
        ):
            raise MoirekitError(
                f"{self.directory} was not made by this command; update it with the tool that installed it, "
                "or move it away"
            )

    def contains_files(self, files: Mapping[str, bytes]) -> bool:
        """Return whether all `files` are installed with identical contents."""
        contents = {self.directory / name: content for name, content in files.items()}
        return all(path.is_file() and path.read_bytes() == content for path, content in contents.items())

    def write(self, files: Mapping[str, bytes]) -> None:
        """Replace the installed files with `files`."""
        self.remove()
        # The manifest is written first, so that an interrupted installation can be repeated.
        for name, content in {_MANIFEST_NAME: "".join(f"{name}\n" for name in files).encode(), **files}.items():
            (self.directory / name).parent.mkdir(parents=True, exist_ok=True)
            (self.directory / name).write_bytes(content)

    def remove(self) -> None:
        """Delete the installed files. Files that the user added, such as models, are kept."""
        if not self.is_managed:
            return
        manifest = self.directory / _MANIFEST_NAME
        managed_names = {*self.implicit_files, *(manifest.read_text("utf-8").splitlines() if manifest.exists() else ())}
        for path in sorted(self.directory.rglob("*"), reverse=True):
            if path.suffix == ".pyc" or path.relative_to(self.directory).as_posix() in managed_names:
                path.unlink()
            elif path.is_dir() and not path.is_symlink() and not any(path.iterdir()):
                path.rmdir()
        if set(self.directory.iterdir()) <= {manifest} and not self.directory.is_symlink():
            shutil.rmtree(self.directory)
        else:  # An empty manifest keeps the directory managed, which allows reinstalling.
            manifest.write_bytes(b"")

    def format_removal_message(self, component_name: str) -> str:
        """Return the message to print after `remove`."""
        message = f"Removed the {component_name} from {self.directory}"
        return f"{message}, and left your own files there" if self.directory.exists() else message
