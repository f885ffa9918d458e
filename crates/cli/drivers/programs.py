"""Runs the programs that come with an engine."""

from __future__ import annotations

import subprocess
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT

from job import UnsupportedError


def run(*command: str | Path, folder: Path, check: bool = True) -> str:
    """All that it prints. It runs in `folder`, so that its files need no paths, which some cannot parse."""
    done = subprocess.run(command, cwd=folder, stdin=DEVNULL, stdout=PIPE, stderr=STDOUT, text=True, errors="replace")
    if check and done.returncode:
        lines = done.stdout.strip().splitlines()
        errors = [line for line in lines if "[E" in line] or lines[-3:]
        raise UnsupportedError(f"{Path(command[0]).name} ended with status {done.returncode}: {' '.join(errors[:3])}")
    return done.stdout
