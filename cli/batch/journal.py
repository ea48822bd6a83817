"""A journal of completed in-place jobs, so that repeating an interrupted run processes no file twice."""

import json
from pathlib import Path
from threading import Lock
from typing import Any

from ...core.io.atomic import write_text
from ..console import print_message
from .jobs import Job

_JOURNAL_NAME = ".moirekit-unfinished.txt"


class Journal:
    """A hidden file in each input directory, with one entry per completed file: name, size, mtime and settings.

    Args:
        settings: Every value that affects the outputs. Entries with other settings are ignored.
        enabled: False where outputs are recognized by their names, which is the case without `-o`.
    """

    def __init__(self, settings: dict[str, Any], *, enabled: bool) -> None:
        self._settings = settings
        self._enabled = enabled
        self._entries_by_journal: dict[Path, set[str]] = {}
        self._completed_paths: set[Path] = set()
        self._lock = Lock()

    def filter_pending_jobs(self, jobs: list[Job]) -> list[Job]:
        """Return the `jobs` whose input an earlier run has not completed or written, and report the others."""
        for path in (job.source.path for job in jobs):
            journal_path = path.with_name(_JOURNAL_NAME)
            if self._enabled and self._format_entry(path) in self._read_entries(journal_path):
                self._completed_paths.add(path)
                print_message(f"{path} was processed by an unfinished run; to process it again, delete {journal_path}")
        return [job for job in jobs if job.source.path not in self._completed_paths]

    def record_job(self, job: Job) -> None:
        """Record `job` after its outputs are written. Thread-safe."""
        input_path = job.source.path
        if self._enabled and job.outputs[0].parent.samefile(input_path.parent):
            outputs = [output for output in job.outputs if output.parent.samefile(input_path.parent)]
            with self._lock, input_path.with_name(_JOURNAL_NAME).open("a") as file:
                for path in {input_path, *(input_path.with_name(output.name) for output in outputs)}:
                    self._completed_paths.add(path)
                    file.write(self._format_entry(path) + "\n")

    def remove_entries(self) -> None:
        """Remove this run's entries after all its jobs succeeded."""
        own_entries = set(map(self._format_entry, self._completed_paths))
        for journal_path in {path.with_name(_JOURNAL_NAME) for path in self._completed_paths}:
            if other_entries := set(journal_path.read_text().splitlines()) - own_entries:
                write_text(journal_path, "".join(f"{entry}\n" for entry in other_entries))
            else:
                journal_path.unlink()

    def _read_entries(self, journal_path: Path) -> set[str]:
        if journal_path not in self._entries_by_journal:
            entries = journal_path.read_text().splitlines() if journal_path.exists() else ()
            self._entries_by_journal[journal_path] = set(entries)
        return self._entries_by_journal[journal_path]

    def _format_entry(self, path: Path) -> str:
        status = path.stat()
        return json.dumps([path.name, status.st_size, status.st_mtime_ns, self._settings], default=str)
