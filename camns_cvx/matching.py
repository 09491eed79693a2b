"""Matching two sets of labels, so that data lines up with a result by name and not by position."""

import re
from collections import Counter
from typing import Any

import numpy as np

# Rounding on export may move a wavelength, but by under this share of the step to its neighbour.
ROUNDED = 0.01
MOST_NAMED = 3
# As `cx.read` names a file's mixture: "a.png", or "a.csv: early" if the file holds several.
FILE_NAME = re.compile(
    r"(.+?)\.(?:png|bmp|jpe?g|pgm|tiff?|np[yz]|mat|mtx|csv|tsv|txt|dat|xlsx|h5ad|hdr|img|sli|raw"
    r"|bin|hyspex|bsq|bil|bip|bcf|spx|dm[34]|emd|hspy|xml|e?msa|wdf|rpl|tvf|gz|bz2|xz|zip)(: .*)?",
    re.I,
)


def order_of(given: Any, known: Any, name: str, what: str, owner: str) -> np.ndarray | None:
    """Where each known label is among the given ones. None if they are matched by position.

    The other arguments word a refusal, as in "X", "samples" and "the fit".
    """
    if given is None or known is None or (hasattr(given, "equals") and given.equals(known)):
        return None
    given, known = _listed(given), _listed(known)
    if given == known:
        return None
    keys = given if set(given) == set(known) else _snapped(given, known)
    if keys == known:
        return None
    places, wanted = {key: i for i, key in enumerate(keys)}, set(known)
    missing = [label for label in known if label not in places]
    extra = [label for label, key in zip(given, keys, strict=True) if key not in wanted]
    if missing or extra:
        if _is_unlabelled(given, known) or _is_unlabelled(known, given):
            return None
        if _are_other_files(given, known):
            return None
        faults = [f"lacks {_named(missing)}"] if missing else []
        faults += [f"has {_named(extra)}, which {owner} lacks"] if extra else []
    elif repeated := [key for each in (keys, known) for key, n in Counter(each).items() if n > 1]:
        faults = [f"cannot be put in order, as more than one is called {_named(repeated)}"]
    else:
        return np.array([places[label] for label in known])
    raise ValueError(
        f"the {what} of {name} do not match those of {owner}: {name} {', and '.join(faults)}. "
        f"Give both the same labels or axis, or pass {name} as a plain array to match by position"
    )


def order_if_same(given: Any, known: Any) -> np.ndarray | None:
    """The same, where other labels are no fault."""
    try:
        return order_of(given, known, "", "", "")
    except ValueError:
        return None


def _listed(labels: Any) -> list[Any]:
    values = labels.tolist() if hasattr(labels, "tolist") else labels
    # One NaN does not equal another.
    return [None if isinstance(value, float) and value != value else value for value in values]


def _is_unlabelled(labels: list[Any], others: list[Any]) -> bool:
    """pandas numbers from 0 what has no labels, which says nothing of names or wavelengths."""
    is_numbering = all(type(label) is int and label == i for i, label in enumerate(labels))
    return is_numbering and not all(type(label) is int for label in others)


def _are_other_files(given: list[Any], known: list[Any]) -> bool:
    """Another scene's files have other names, which say nothing of their order."""
    found = [FILE_NAME.fullmatch(str(label)) for label in given + known]
    parts = [match.groups() for match in found if match]
    if len(given) != len(known) or len(parts) < len(found) or set(given) & set(known):
        return False
    stems, insides = zip(*parts, strict=True)
    new, old = stems[: len(given)], stems[len(given) :]
    # The same names in another format do tell the order, and so do the names inside the files.
    return (new == old or not set(new) & set(old)) and insides[: len(new)] == insides[len(new) :]


def _snapped(given: list[Any], known: list[Any]) -> list[Any]:
    """Each label as the known one with its value. A file's header has numbers as rounded text."""
    try:
        values, axis = (np.array([float(label) for label in each]) for each in (given, known))
    except TypeError, ValueError:
        return given
    axis, firsts = np.unique(axis, return_index=True)
    # Beyond 2**53, floats cannot tell one serial number from the next.
    if len(axis) < len(set(known)) or not np.all(np.abs(np.r_[axis, values]) < 2**53):
        return given
    nearest = np.searchsorted((axis[1:] + axis[:-1]) / 2, values)
    room = np.zeros(len(axis))
    if len(axis) > 1 and (np.any(axis % 1) or np.any(values % 1)):  # whole numbers are not rounded
        steps = np.diff(axis)
        room = ROUNDED * np.minimum(np.r_[steps, np.inf], np.r_[np.inf, steps])
    is_near = np.abs(values - axis[nearest]) <= room[nearest]
    return [known[firsts[at]] if is_near[i] else given[i] for i, at in enumerate(nearest)]


def _named(labels: list[Any]) -> str:
    labels = list(dict.fromkeys(labels))
    more = len(labels) - MOST_NAMED
    return ", ".join(map(repr, labels[:MOST_NAMED])) + f" and {more:,} more" * (more > 0)
