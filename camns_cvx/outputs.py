"""A command's output folder, which keeps a list of the files that the command wrote there."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from .interrupts import ctrl_c_in_force
from .temporary import reserve_temporary_path


class OutputFolder:
    """The list has each file's checksum, so a file that was edited since counts as the user's."""

    def __init__(self, path: Path, command: str) -> None:
        self.path, self._list = path, path / f".camns-cvx-{command}"
        listed = self._list.read_text("utf-8").splitlines() if self._list.exists() else []
        self._listed = set(listed)
        self._names = {line.partition("  ")[2] for line in listed}

    def written(self) -> list[Path]:
        """The files that are still as the command wrote them."""
        found = sorted(path for path in self.path.glob("*") if path.name in self._names)
        return [path for path in found if path.is_file() and _line(path) in self._listed]

    @contextmanager
    def aside(self) -> Iterator[Path]:
        """A place to write first, so that a failure leaves nothing half done."""
        self.path.mkdir(parents=True, exist_ok=True)
        with reserve_temporary_path(self.path) as directory:
            directory.mkdir()
            yield directory

    def move_in(self, new: Sequence[Path], remove: Sequence[Path] = ()) -> None:
        """Ctrl-C comes before all of this, or waits for its end."""
        gone = {path.name for path in (*new, *remove)}
        lines = [*map(_line, new), *(_line(p) for p in self.written() if p.name not in gone)]
        ctrl_c = ctrl_c_in_force()
        ctrl_c.waits = True
        ctrl_c.raise_if_pressed()
        # Until the end, both runs' files are listed, so that a kill leaves none unaccounted for.
        self._write_list([*self._listed, *lines])
        for path in remove:
            path.unlink()
        for path in new:
            path.replace(self.path / path.name)
        self._write_list(lines)

    def _write_list(self, lines: list[str]) -> None:
        self._list.write_text("".join(f"{line}\n" for line in sorted(set(lines))), "utf-8")


def _line(path: Path) -> str:
    """As `sha256sum` writes it."""
    with path.open("rb") as file:
        return f"{hashlib.file_digest(file, 'sha256').hexdigest()}  {path.name}"
