"""Temporary paths beside an output, and the removal of those that a killed process left."""

import os
import re
import shutil
import socket
import time
import uuid
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

NAME_PATTERN = re.compile(r"\.camns-cvx-(?P<host>[0-9a-f]{8})-(?P<pid>\d+)-[0-9a-f]{32}\.partial")
# A process on another host of a shared file system cannot be looked up, so its path expires.
EXPIRY_SECONDS = 24 * 3600
# File systems round modification times by up to this much.
MTIME_RESOLUTION_SECONDS = 2


@contextmanager
def reserve_temporary_path(directory: Path) -> Iterator[Path]:
    """Yield an unused path in `directory`, and remove the file or directory there afterwards.

    Its name identifies this process, so that a later call can remove it if this one is killed.
    """
    host = f"{zlib.crc32(socket.gethostname().encode()):08x}"
    for path in directory.glob(".camns-cvx-*.partial"):
        with suppress(OSError):  # it belongs to another user, or was removed concurrently
            if _is_abandoned(path, host):
                _remove_path(path)
    path = directory / f".camns-cvx-{host}-{os.getpid()}-{uuid.uuid4().hex}.partial"
    try:
        yield path
    finally:
        _remove_path(path)


def _is_abandoned(path: Path, host: str) -> bool:
    import psutil  # on first use, to keep the package's import quick

    if (owner := NAME_PATTERN.fullmatch(path.name)) is None:
        return False
    modified = path.lstat().st_mtime
    if owner["host"] != host:
        return time.time() - modified > EXPIRY_SECONDS
    try:
        process = psutil.Process(int(owner["pid"]))
        is_reused_pid = process.create_time() > modified + MTIME_RESOLUTION_SECONDS
        return is_reused_pid or process.status() == psutil.STATUS_ZOMBIE
    except psutil.Error as error:
        return isinstance(error, psutil.NoSuchProcess)


def _remove_path(path: Path) -> None:
    if path.is_dir(follow_symlinks=False):
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
