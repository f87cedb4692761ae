"""Where a call's time goes on the GPU, by torch.profiler, which sees every library's kernels."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.profiler import ProfilerActivity, profile

from bench.harness import clock, number, settings

KERNELS_SHOWN = 15
RUNTIME_CALLS_SHOWN = 4

Durations = dict[str, list[float]]  # name -> seconds of each call


class Profile(NamedTuple):
    seconds: float
    kernels: Durations  # copies and fills too
    runtime: Durations  # the host's calls into CUDA
    result: Any

    def total(self, *words: str) -> float:
        """Seconds in the kernels whose names hold one of `words`."""
        return sum(sum(times) for name, times in self.kernels.items() if any(word in name for word in words))

    def markdown(self) -> str:
        lines = ["| Kernel | Calls | ms |", "|---|---|---|"]
        lines += [f"| {name} | {calls} | {ms} |" for name, calls, ms in _longest(self.kernels, KERNELS_SHOWN)]
        runtime = ", ".join(
            f"{name} {ms} ({n})" for name, n, ms in _longest(self.runtime, RUNTIME_CALLS_SHOWN)
        )
        launches = sum(map(len, self.kernels.values()))
        summary = (
            f"Call {self.seconds * 1e3:.2f} ms, {launches} kernels and copies {self.total('') * 1e3:.2f} ms."
        )
        return "\n".join([*lines, "", f"{summary} Host, ms (calls): {runtime}."])

    def record(self) -> dict[str, Any]:
        return {name: {"calls": len(times), "seconds": sum(times)} for name, times in self.kernels.items()}


def _longest(durations: Durations, count: int) -> list[tuple[str, int, str]]:
    ranked = sorted(durations.items(), key=lambda item: -sum(item[1]))
    return [(name, len(times), number(sum(times) * 1e3)) for name, times in ranked[:count]]


def shorten(name: str) -> str:
    """Drops the return type, namespaces, casts and parameters."""
    name = re.sub(r"^void |\(anonymous namespace\)::|<unnamed>::|\w+::", "", name)
    name = re.sub(r"\([\w ]+\)(?=-?\d)", "", name)
    return re.split(r"(?<! )\(", name)[0][:64]


def profiled(call: Callable[[], Any]) -> Profile:
    activity = ProfilerActivity.CPU if settings.device == "cpu" else ProfilerActivity.CUDA
    with profile(activities=[activity], acc_events=True) as profiler:
        seconds, result = clock(call)
    found = Profile(seconds, defaultdict(list), defaultdict(list), result)
    for event in profiler.events():
        side = found.kernels if event.device_type == torch.autograd.DeviceType.CUDA else found.runtime
        side[shorten(event.name)].append(event.time_range.elapsed_us() * 1e-6)
    return found
