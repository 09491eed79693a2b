"""What the package raises and warns."""

import sys
import warnings
from pathlib import Path
from types import FrameType


class FormulationError(ValueError):
    """An edit that cannot be honoured. The message names the term."""


class SolveError(ValueError):
    """A solve without an accurate optimum. `status` is infeasible, unbounded or inaccurate."""

    def __init__(self, message: str, status: str = "inaccurate") -> None:
        super().__init__(message)
        self.status = status


class SeparationWarning(UserWarning):
    """A result that exists, but should not be taken at face value."""


class InterruptWarning(SeparationWarning):
    """A run was interrupted, and returned what it had."""


def warn(message: str, category: type[Warning] = SeparationWarning) -> None:
    """Warn at the caller's own line, however deep in the package the cause was found."""
    package = str(Path(__file__).parent)
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame is not None and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def describe_extra(extra: str) -> str:
    """Return advice on installing the libraries of `extra` into the running environment."""
    from importlib.metadata import distributions

    installed = distributions(name="camns-cvx")
    requirements = sorted({r.partition(";") for each in installed for r in each.requires or ()})
    quoted = [f'"{name.strip()}"' for name, _, marker in requirements if repr(extra) in marker]
    return (
        f"from the extra camns-cvx[{extra}]: with uv or pip, install {' '.join(quoted)}, or "
        f'-e ".[{extra}]" in a clone, into {sys.prefix}'
    )
