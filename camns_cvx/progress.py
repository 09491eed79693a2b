"""Progress bars that appear only where a person is watching."""

import sys
from typing import Any

QUIET_SECONDS = 1.0


class _NoBar:
    def update(self) -> None: ...

    def close(self) -> None: ...


def progress_bar(name: str, total: int | None, show: bool | None) -> Any:
    """A bar with `update()` and `close()`.

    With `show=None` it appears after a second, in a notebook or a terminal only.
    """
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    if not (watched if show is None else show):
        return _NoBar()
    # The plain bar works in notebooks too, where `tqdm.auto` warns unless ipywidgets is there.
    from tqdm import tqdm

    return tqdm(desc=name, total=total, leave=False, delay=0 if show else QUIET_SECONDS)
