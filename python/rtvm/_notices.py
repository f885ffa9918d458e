"""What a user should hear of although nothing failed. It goes to the logger `rtvm`, as warnings."""

import logging
from collections.abc import Callable

_WARNING = 2
_default_severity = _WARNING


def set_default_logger_severity(severity: int) -> None:
    """From 3 (errors only) on, notices are dropped in sessions that set no `log_severity_level`."""
    global _default_severity
    _default_severity = severity


def teller(severity: int) -> Callable[[str], None]:
    def tell(notice: str) -> None:
        if (_default_severity if severity < 0 else severity) <= _WARNING:
            logging.getLogger("rtvm").warning("rtvm: %s", notice)

    return tell
