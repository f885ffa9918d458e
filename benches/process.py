"""Child processes, within a time limit."""

import math
import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path
from subprocess import PIPE


class BenchmarkError(Exception):
    """A step gave no usable result."""


class Deadline:
    def __init__(self, seconds: float = math.inf) -> None:
        self._end = time.monotonic() + seconds

    def run(self, *command: str | Path) -> str:
        """The command's standard output."""
        words, left = [str(word) for word in command], self._end - time.monotonic()
        print("+", shlex.join(words), file=sys.stderr, flush=True)
        limited = math.isfinite(left)
        try:
            process = subprocess.Popen(words, stdout=PIPE, stderr=PIPE, text=True, start_new_session=limited)
        except OSError as error:
            raise BenchmarkError(f"cannot run {words[0]}: {error.strerror}") from None
        with process:
            try:
                printed, errors = process.communicate(timeout=max(left, 0) if limited else None)
            except subprocess.TimeoutExpired:
                raise BenchmarkError("the part ran out of time") from None
            finally:
                # With its peers, which would go on building and hold the GPU.
                if limited and process.poll() is None:
                    os.killpg(process.pid, signal.SIGKILL)
        if process.returncode != 0:
            print(printed[-2000:], errors[-2000:], file=sys.stderr)
            last = (errors.strip() or printed.strip()).splitlines()[-3:]
            raise BenchmarkError(f"exit status {process.returncode}: {' '.join(last)}")
        return printed


def device_line(rtvm: Path, device: str) -> str:
    """What `rtvm devices` says of the device, or nothing if this machine has none."""
    lines = Deadline().run(rtvm, "devices").splitlines()
    return next((line for line in lines if line.split()[:1] == [device]), "")
