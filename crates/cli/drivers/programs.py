"""Runs the programs that come with an engine."""

from __future__ import annotations

import subprocess
from pathlib import Path

from job import UnsupportedError


def run(*command: str | Path, folder: Path, check: bool = True) -> str:
    """All that it prints. It runs in `folder`, so that its files need no paths, which some cannot parse."""
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    done = subprocess.run(command, cwd=folder, text=True, errors="replace", check=False, **pipes)  # type: ignore[call-overload]
    printed: str = done.stdout
    if check and done.returncode:
        lines = printed.strip().splitlines()
        errors = [line for line in lines if "[E" in line] or lines[-3:]
        raise UnsupportedError(f"{Path(command[0]).name} ended with status {done.returncode}: {' '.join(errors[:3])}")
    return printed
