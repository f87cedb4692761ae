"""Shows the library's stages and notes on standard error: a bar on a terminal, plain lines in a log."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

_SECONDS_BETWEEN_LINES = 10

Progress = Callable[[float], None]


def _time_left(fraction: float, seconds: float) -> str:
    left = seconds * (1 - fraction) / fraction
    return f"about {left / 60:,.0f} min left" if left >= 120 else f"about {max(left, 1):.0f} s left"


class Reporter:
    """Writes plain lines, and keeps the notes and the seconds that each stage took."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}
        self.notes: list[str] = []
        self.on_progress: Callable[[], None] | None = None
        self._started = self._shown = time.perf_counter()

    def progress(self, stage: str, fraction: float) -> None:
        if self.on_progress:
            self.on_progress()
        now = time.perf_counter()
        if fraction == 0:
            self._started = self._shown = now
            self._begin(stage)
        elif fraction == 1:
            self.seconds[stage] = self.seconds.get(stage, 0) + now - self._started
            self.pause()
            self.write(f"{stage}: {now - self._started:.2f} s")
        else:
            self._show(stage, fraction, now)

    @contextmanager
    def stage(self, name: str) -> Iterator[Progress]:
        """A stage that runs in Python. It may tell the share of it that is done to what this yields."""
        try:
            self.progress(name, 0)
            yield lambda fraction: self.progress(name, min(max(fraction, 1e-6), 0.999))
        finally:
            self.pause()
        self.progress(name, 1)

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)
            self.write(text)

    def write(self, line: str) -> None:
        print(line, file=sys.stderr, flush=True)

    def pause(self) -> None:
        """Leaves the terminal as it was found, until more progress comes."""

    def _begin(self, stage: str) -> None:
        """A log hears of a stage only once it has ended, or lasted."""

    def _show(self, stage: str, fraction: float, now: float) -> None:
        if now - self._shown >= _SECONDS_BETWEEN_LINES:
            self._shown = now
            seconds = now - self._started
            left = f", {_time_left(fraction, seconds)}" if fraction >= 0.01 else ""
            self.write(f"{stage}: {fraction:.0%} after {seconds:.0f} s{left}")


class TerminalReporter(Reporter):
    """Adds a bar, with the time remaining, for the stage under way."""

    _bar: Any = None

    def write(self, line: str) -> None:
        self.pause()
        super().write(line)

    def pause(self) -> None:
        if self._bar is not None:
            self._bar.stop()
            self._bar = None

    def _begin(self, stage: str) -> None:
        """The bar pulses until the stage tells how far it is."""
        from rich import progress
        from rich.console import Console

        self.pause()
        self._bar = progress.Progress(
            "{task.description}",
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            "{task.fields[left]}",
            console=Console(stderr=True),
            refresh_per_second=5,
            transient=True,
            redirect_stdout=False,
        )
        self._task = self._bar.add_task(stage, total=None, left="")
        self._bar.start()

    def _show(self, stage: str, fraction: float, now: float) -> None:
        if self._bar is None:
            self._begin(stage)
        seconds = now - self._started
        left = _time_left(fraction, seconds) if fraction >= 0.01 and seconds >= 0.5 else ""
        self._bar.update(self._task, total=1, completed=fraction, left=left)


class _SilentReporter(Reporter):
    def write(self, line: str) -> None:
        pass


def reporter(verbose: bool | Reporter = True) -> Reporter:
    if isinstance(verbose, Reporter):
        return verbose
    if not verbose:
        return _SilentReporter()
    return TerminalReporter() if sys.stderr.isatty() else Reporter()
