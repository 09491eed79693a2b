"""The `camns-cvx` command."""

import argparse
import re
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from .errors import InterruptWarning
from .interrupts import watching_ctrl_c
from .outputs import OutputFolder
from .version import __version__

READ_OPTIONS: dict[str, dict[str, Any]] = {
    "variable": {"help": "the array, sheet, layer or signal to take"},
    "axis": {
        "type": lambda text: int(text) if text.lstrip("-").isdigit() else text,
        "help": 'the axis that counts the mixtures, or "files" if each file is one',
    },
    "spectra": {"choices": ("rows", "columns"), "help": "how a table holds its spectra"},
    "spectral_axis": {"choices": ("first", "last", "none"), "help": "where a table's axis is"},
    "decimal": {"metavar": "MARK", "help": "a table's decimal mark"},
    "encoding": {"help": "a table's text encoding; UTF-8 by default"},
}
NUMBERED_SOURCE = re.compile(r"source_\d+\.\w+")


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message}\n")


def _parser() -> Parser:
    parser = Parser(prog="camns-cvx", description="Separate mixtures of non-negative signals.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    separate = commands.add_parser("separate", help="separate the mixtures in some files")
    separate.add_argument("files", nargs="+", type=Path, metavar="FILE")
    separate.add_argument("-n", "--n-sources", type=int, metavar="N", help="estimated if not given")
    separate.add_argument("-o", "--output", type=Path, required=True, metavar="DIR")
    separate.add_argument("--overwrite", action="store_true", help="replace an earlier run in DIR")
    separate.add_argument("--seed", type=int, default=0)
    for name, settings in READ_OPTIONS.items():
        separate.add_argument(f"--{name.replace('_', '-')}", **settings)
    separate.set_defaults(run=_separate)

    figures = commands.add_parser("figures", help="draw the paper's three figures")
    figures.add_argument("names", nargs="*", metavar="NAME", help="draw these instead")
    figures.add_argument("--all", action="store_true", help="the manual's too, which are slow")
    figures.add_argument("-o", "--output", type=Path, default=Path("figures"), metavar="DIR")
    figures.add_argument("--format", choices=("png", "pdf", "svg"), default="png")
    figures.set_defaults(run=_figures)
    return parser


def _figures(options: argparse.Namespace) -> None:
    from . import figures

    for name in options.names:
        if name not in figures.FIGURES:
            raise ValueError(f"there is no figure {name!r}; there are {', '.join(figures.FIGURES)}")
    for name in figures.FIGURES if options.all else options.names or figures.PAPER:
        print(figures.write(name, options.output, options.format), flush=True)


def _separate(options: argparse.Namespace) -> None:
    from . import files, separate

    folder = options.output
    output = OutputFolder(folder, "separate")
    _require_free([folder / "result.npz"], options)  # before the work, as well as after it
    given = {name: getattr(options, name) for name in READ_OPTIONS}
    mixtures = files.read(options.files, **given)
    result = separate(mixtures, options.n_sources, seed=options.seed)
    with output.aside() as aside:
        files.write_sources(result.sources, mixtures, aside)
        files.write_mixing(result.mixing, mixtures, aside / "mixing.csv")
        result.save(aside / "result.npz")
        result.plot().savefig(aside / "summary.png", dpi=120)
        new = sorted(aside.iterdir())
        targets = [folder / path.name for path in new]
        stale = [path for path in output.written() if path not in targets]
        _require_free([*targets, *stale], options)
        _require_no_other_sources(folder, [*targets, *stale])
        output.move_in(new, remove=stale)
    print(f"{result}\n\nwrote {', '.join(path.name for path in new)} in {folder}")
    if stale:
        print(f"removed {', '.join(path.name for path in stale)}, from an earlier run")


def _require_no_other_sources(folder: Path, known: list[Path]) -> None:
    """Such a file may hold the user's own work, so it is not removed."""
    suffixes = {path.suffix for path in known if NUMBERED_SOURCE.fullmatch(path.name)}
    for path in sorted(set(folder.iterdir()) - set(known)):
        if NUMBERED_SOURCE.fullmatch(path.name) and path.suffix in suffixes:
            raise ValueError(
                f"{path} would pass for a source of this run, and is not as this command wrote it; "
                "move it away, or choose another folder"
            )


def _require_free(targets: list[Path], options: argparse.Namespace) -> None:
    for target in filter(Path.exists, targets):
        if target.is_dir() or any(
            path.exists() and target.samefile(path) for path in options.files
        ):
            raise ValueError(f"{target} is an input or a folder; choose another output folder")
        if not options.overwrite:
            raise ValueError(f"{target} exists; pass --overwrite, or choose another folder")


def _say(message: Any) -> None:
    print("camns-cvx:", *str(message).split(), file=sys.stderr)


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    try:
        with watching_ctrl_c(), warnings.catch_warnings(record=True) as heard:
            import matplotlib

            matplotlib.use("Agg")
            warnings.simplefilter("error", InterruptWarning)
            options.run(options)
        for warning in heard:  # held back, so that a failure is one line
            _say(warning.message)
    except (ValueError, TypeError, OSError, ImportError, MemoryError) as error:
        _say(str(error) or "out of memory")
        return 1
    except KeyboardInterrupt, InterruptWarning:
        _say("interrupted")
        return 130
    return 0
