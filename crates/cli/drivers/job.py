"""What `rtvm bench` asks of a peer, and what a peer offers.

A peer is a file `NAME_peer.py`. Its docstring opens with `Title: ` and has a line `Install: COMMAND`, and maybe one
`Install for cuda: COMMAND`. It defines `prepare(job)`, which converts or tunes the model if it must, and gives one or
more loaders: a function for each form of the engine that may be the fastest, the usual form first.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import numpy.typing as npt

    Array = npt.NDArray[Any]


@dataclass(frozen=True)
class Job:
    model: Path
    device: str
    threads: int
    """For each stream's run."""
    streams: int
    precision: str
    dimensions: dict[str, int]
    """The extent of each named axis that the model leaves open."""
    inputs: dict[str, Array]
    outputs: dict[str, Array]
    """Arrays of the right shapes and types."""
    folder: Path
    """For scratch files. It goes when the comparison ends."""
    preparations: list[float] = field(default_factory=list)
    """The seconds that each conversion or tuning took, now or when it was cached."""

    @property
    def shapes(self) -> dict[str, list[int]]:
        return {name: list(array.shape) for name, array in self.inputs.items()}


@dataclass(frozen=True)
class Stream:
    run: Callable[[], Sequence[Array]]
    """One inference, from inputs in the host's memory to outputs there, in the order of `job.outputs`."""
    device_seconds: Callable[[], dict[str, float]] = dict
    """The last run's `upload`, `compute` and `download` on a GPU."""


@dataclass(frozen=True)
class Engine:
    """A loaded model."""

    version: str
    precision: str
    """What it really computes in, which is never coarser than the job's."""
    settings: str
    stream: Callable[[], Stream]
    """Opens a stream with buffers of its own. Each is opened and run on a thread of its own."""
    device: str = "cpu"
    time: Callable[[int, int], dict[str, Any]] | None = None
    """Answers a request for untimed and timed runs, if the engine is another program and times itself."""
    first_run: Callable[[], dict[str, float]] | None = None
    """Likewise, for its load and first run."""


Loader = Callable[[], Engine]


class MissingError(Exception):
    """The engine is not installed for the job's device."""


class UnsupportedError(Exception):
    """The engine cannot do this job."""
