"""The one limit on a job's size: the memory that this process may have."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

CONTROL_GROUPS, OWN_GROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def memory_limit() -> int:
    """Bytes that one call may ask for: half of the machine's, container's or process's memory."""
    import psutil

    process = psutil.Process()
    limits = [psutil.virtual_memory().total, *_container_limits()]
    for name, used in (("RLIMIT_AS", "vms"), ("RLIMIT_DATA", "data")):
        if hasattr(psutil, name) and (limit := process.rlimit(getattr(psutil, name))[0]) >= 0:
            # These count address space, of which the libraries have already taken a good deal.
            limits.append(max(limit - getattr(process.memory_info(), used), 0))
    return min(limits) // 2


def _container_limits() -> Iterator[int]:
    """Those of this process's Linux control group and its ancestors, in version 1 or 2."""
    for line in OWN_GROUPS.read_text().splitlines() if OWN_GROUPS.exists() else ():
        _, controllers, path = line.split(":", 2)
        if controllers == "" or "memory" in controllers.split(","):
            file = "memory.limit_in_bytes" if controllers else "memory.max"
            for group in (own := Path(path.lstrip("/")), *own.parents):
                with suppress(OSError, ValueError):  # not mounted here, or "max"
                    yield int((CONTROL_GROUPS / controllers / group / file).read_text())


def require_memory(n_bytes: int, what: str) -> None:
    """Refuse `what` before it starts if it cannot fit."""
    if n_bytes > 2e7 and n_bytes > (limit := memory_limit()):
        raise ValueError(
            f"{what} needs about {n_bytes / 1e9:,.1f} GB; the limit is {limit / 1e9:,.1f} GB, "
            "half of the memory that this process may have"
        )
