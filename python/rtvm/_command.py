"""The `rtvm` command, and the functions that stand for its subcommands."""

import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from datetime import timedelta
from pathlib import Path
from typing import Any, NoReturn

from rtvm import _native, _notices, errors

StrPath = str | os.PathLike[str]

_WRONG_USAGE = 2


def main() -> NoReturn:
    # Python's handler would wait for the command to return.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    # Outside a desktop session, the Vulkan layer in which Mesa looks for the display's GPU only prints errors.
    if not os.environ.keys() & {"XDG_RUNTIME_DIR", "MESA_VK_DEVICE_SELECT", "DRI_PRIME"}:
        os.environ["NODEVICE_SELECT"] = "1"
    sys.exit(_native.command(sys.argv[1:], _launcher()))


def tune(model: StrPath, *, log: StrPath = "tune.db", verbose: bool = False, **options: Any) -> Path:
    """Searches for the model's fastest kernels, and gives the store that keeps the trials.

    The options are those of `rtvm tune`, such as `target="cuda", budget=120, shapes={"data": (8, 3, 224, 224)}`.
    `runner="ssh board rtvm worker"` measures on another machine, and a list of such commands on several.
    Ctrl-C keeps every finished trial and raises KeyboardInterrupt. `verbose` shows what the command prints.
    """
    _run("tune", model, {"log": log, **options}, verbose)
    return Path(log)


def compile(
    model: StrPath, output: StrPath | None = None, *, log: StrPath | None = None, verbose: bool = False, **options: Any
) -> Path:
    """Writes a module and gives its path, by default the model's name with `.rtvm` in the current folder.

    The options are those of `rtvm compile`, such as `precision="fp16"`. Naming a `log` implies `apply_best=True`.
    """
    output = Path(output or Path(model).with_suffix(".rtvm").name)
    _run("compile", model, {"output": output, "log": log, "apply_best": log is not None, **options}, verbose)
    return output


def best_records(store: str) -> str:
    """Asked in a child process, since sled's threads never end, and once started they hang it after a fork."""
    line = [*_launcher(), "db", "export", "--best", f"--log={store}"]
    export = subprocess.run(line, stdin=subprocess.DEVNULL, capture_output=True, encoding="utf-8", errors="replace")
    if export.returncode != 0:
        raise errors.Fail(export.stderr.strip().removeprefix("error: "))
    for text in export.stderr.splitlines():
        if text.startswith("notice: "):
            _notices.teller(-1)(text.removeprefix("notice: "))
    return export.stdout


def _launcher() -> list[str]:
    """Starts this very package, however it was found and whatever the current folder holds."""
    home = str(Path(__file__).absolute().parents[1])
    # Only the package is looked for there, since that folder must not come before the standard library.
    program = (
        "import sys; from importlib import machinery, util; "
        f"spec = machinery.PathFinder.find_spec('rtvm', [{home!r}]); "
        "sys.modules['rtvm'] = rtvm = util.module_from_spec(spec); spec.loader.exec_module(rtvm); rtvm._command.main()"
    )
    return [sys.executable, "-I", "-S", "-c", program]


def _spelled(option: str, value: Any) -> str:
    match value:
        case Mapping() if option.endswith("shapes"):
            return ",".join(f"{name}:[{','.join(map(str, shape))}]" for name, shape in value.items())
        case Mapping():
            raise errors.InvalidArgument(f"{option} takes no mapping; save arrays with numpy.savez and give the path")
        case timedelta():
            return str(value.total_seconds())
        case os.PathLike():
            return os.fsdecode(value)
    return str(value)


def _arguments(options: Mapping[str, Any]) -> list[str]:
    arguments = []
    for name, value in options.items():
        flag = "--" + name.replace("_", "-")
        if value is True:
            arguments.append(flag)
        elif value is not None and value is not False:
            arguments += [
                f"{flag}={_spelled(name, each)}" for each in (value if isinstance(value, list | tuple) else [value])
            ]
    return arguments


def _run(subcommand: str, model: StrPath, options: Mapping[str, Any], verbose: bool) -> None:
    if not Path(model).exists():
        raise errors.NoSuchFile(f"{os.fspath(model)}: there is no such file")
    line = [*_launcher(), subcommand, *_arguments(options), "--", os.fspath(model)]
    told = []
    with (
        tempfile.TemporaryFile("w+", errors="replace") as results,
        subprocess.Popen(
            line, stdin=subprocess.DEVNULL, stdout=results, stderr=subprocess.PIPE, errors="replace"
        ) as command,
    ):
        try:
            for text in command.stderr or []:
                told.append(text)
                if verbose:
                    print(text, end="", file=sys.stderr)
                elif text.startswith("notice: "):
                    _notices.teller(-1)(text.removeprefix("notice: ").rstrip())
        except BaseException:
            # A notebook interrupts this process alone. A second signal loses no finished trial either.
            command.send_signal(signal.SIGINT)
            command.communicate()
            raise
        status = command.wait()
        if verbose:
            results.seek(0)
            print(results.read(), end="")
    if status != 0:
        cause = ("\n" + "".join(told)).partition("\nerror: ")[2].partition("\n\n")[0].strip()
        kind = errors.InvalidArgument if status == _WRONG_USAGE else errors.Fail
        raise kind(cause or f"rtvm {subcommand} ended with status {status}: {''.join(told[-5:]).strip()}")
