"""Progress reporting."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate, pairwise

ProgressCallback = Callable[[int, int], None]
"""Called with the completed and the total work after each tile or step. Raise in it to cancel."""

_PROGRESS_RESOLUTION = 1000


def split_progress(progress: ProgressCallback | None, index: int, count: int) -> ProgressCallback:
    """Return a callback for part `index` of `count` equal parts, which reports to `progress` for the whole."""

    def report_progress(done: int, total: int) -> None:
        if progress:
            progress(index * _PROGRESS_RESOLUTION + done * _PROGRESS_RESOLUTION // total, count * _PROGRESS_RESOLUTION)

    return report_progress


class ProgressReporter:
    """Maps the progress of nested stages onto one callback, so that the stages need not pass it to each other."""

    def __init__(self, callback: ProgressCallback | None = None) -> None:
        self._callback = callback
        self._span = (0.0, 1.0)

    @contextmanager
    def report_to(self, callback: ProgressCallback | None) -> Iterator[None]:
        """Within the block, report to `callback`, over its full range."""
        outer_state = self._callback, self._span
        self._callback, self._span = callback, (0.0, 1.0)
        try:
            yield
        finally:
            self._callback, self._span = outer_state

    @contextmanager
    def enter_span(self, start: float, end: float) -> Iterator[None]:
        """Within the block, map progress to the fractions `start` to `end` of the enclosing span."""
        outer_span = self._span
        self._span = self._map_fraction(start), self._map_fraction(end)
        try:
            yield
        finally:
            self._span = outer_span

    def iterate_spans[T](self, items: Sequence[T], weights: Sequence[float] | None = None) -> Iterator[T]:
        """Yield `items`, each within its own part of the current span, sized by `weights` or equally."""
        outer_span = self._span
        offsets = [0, *accumulate(weights or [1] * len(items))]
        bounds = [self._map_fraction(offset / (offsets[-1] or 1)) for offset in offsets]
        for item, span in zip(items, pairwise(bounds), strict=True):
            self._span = span
            yield item
        self._span = outer_span

    def iterate_steps[T](self, items: Sequence[T]) -> Iterator[T]:
        """Yield `items`, and report progress after the caller has processed each."""
        for done, item in enumerate(items, 1):
            yield item
            if self._callback:
                fraction = self._map_fraction(done / len(items))
                self._callback(round(fraction * _PROGRESS_RESOLUTION), _PROGRESS_RESOLUTION)

    def _map_fraction(self, fraction: float) -> float:
        start, end = self._span
        return start + fraction * (end - start)
