"""Times an engine's streams, and finds the fastest of its forms."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from job import Engine, Loader, Stream

TRIAL_ROUNDS = 3
TRIAL_SECONDS = 0.1
# The usual form stays unless another wins by more than the noise in the best of a few runs.
CLEAR_WIN = 0.98


def _runs(stream: Stream, count: int) -> list[tuple[float, dict[str, float]]]:
    runs = []
    for _ in range(count):
        started = time.perf_counter()
        stream.run()
        runs.append((time.perf_counter() - started, stream.device_seconds()))
    return runs


class Streams:
    """The first runs on this thread. The others keep theirs, since engines keep a pool of workers for each thread."""

    def __init__(self, engine: Engine, count: int) -> None:
        self.first = engine.stream()
        threads = [ThreadPoolExecutor(1) for _ in range(count - 1)]
        self._others = [(thread, thread.submit(engine.stream).result()) for thread in threads]

    def _together(self, count: int) -> list[tuple[float, dict[str, float]]]:
        others = [thread.submit(_runs, stream, count) for thread, stream in self._others]
        return _runs(self.first, count) + [run for other in others for run in other.result()]

    def time(self, untimed: int, timed: int) -> dict[str, Any]:
        self._together(untimed)
        cpu, wall = time.process_time(), time.perf_counter()
        runs = self._together(timed)
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        # The kernel counts other threads' time in ticks, and a short turn can catch a whole one.
        answer: dict[str, Any] = {"wall_seconds": wall, "cpu_seconds": min(cpu, wall * len(os.sched_getaffinity(0)))}
        answer["seconds"] = [seconds for seconds, _ in runs]
        if runs and (phases := runs[0][1]):
            answer["device"] = {phase: [device[phase] for _, device in runs] for phase in phases}
        return answer


def _best_seconds(stream: Stream) -> float:
    times: list[float] = []
    while sum(times) < TRIAL_SECONDS:
        times.append(_runs(stream, 1)[0][0])
    return min(times)


def fastest(loaders: Sequence[Loader]) -> int:
    """Tries the forms in turns. One that fails is left out; if all do, the first failure is raised."""
    if len(loaders) == 1:
        return 0
    streams, failures = {}, []
    for index, load in enumerate(loaders):
        try:
            stream = load().stream()
            stream.run()
            streams[index] = stream
        except Exception as failure:
            print(f"form {index} failed: {failure}", file=sys.stderr)
            failures.append(failure)
    if not streams:
        raise failures[0]
    rounds = [{index: _best_seconds(stream) for index, stream in streams.items()} for _ in range(TRIAL_ROUNDS)]
    best = {index: min(times[index] for times in rounds) for index in streams}
    best[min(streams)] *= CLEAR_WIN
    return min(best, key=best.__getitem__)
