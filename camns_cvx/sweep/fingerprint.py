"""A digest of a function or a value, which is the same in the next process if they are."""

import dis
import functools
import hashlib
import pickle
import sys
from annotationlib import Format, get_annotations
from collections.abc import Iterator
from pathlib import Path
from types import CellType, CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any
from weakref import WeakKeyDictionary

import cvxpy as cp
import numpy as np

LIBRARIES = {*sys.stdlib_module_names, __name__.partition(".")[0]} - {"__main__"}


def fingerprint(value: Any) -> str:
    digest = hashlib.blake2b(digest_size=8)
    pickler = _Pickler(digest)
    pickler.add(value)
    for definition in pickler.definitions:  # The list grows as one leads to another.
        for part in _members(definition) if isinstance(definition, type) else _parts(definition):
            pickler.add(part)
    return digest.hexdigest()


class _Pickler(pickle.Pickler):
    """Pickle gives a function or a class by its name, which an edit leaves as it was."""

    def __init__(self, digest: Any) -> None:
        super().__init__(SimpleNamespace(write=digest.update), protocol=5)
        self.fast = True  # Otherwise the bytes depend on which equal objects are the same one.
        self.definitions: list[Any] = []
        self._digest = digest

    def add(self, value: Any) -> None:
        try:
            self.dump(value)
        except Exception:
            # This usually holds an address, so such a value counts as new in each process.
            self._digest.update(repr(value).encode())

    def persistent_id(self, value: Any) -> Any:
        is_own_class = isinstance(value, type) and _is_own(value.__module__)
        if is_own_class or isinstance(value, FunctionType):
            if value not in self.definitions:
                self.definitions.append(value)
            return self.definitions.index(value)
        if isinstance(value, CodeType):  # Its file and lines differ in each run of a notebook.
            names = value.co_names, value.co_varnames
            return [value.co_code, value.co_exceptiontable, value.co_consts, *names]
        if isinstance(value, ModuleType | type):
            return value.__name__
        if isinstance(value, set | frozenset):
            return sorted(map(fingerprint, value))
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            return [str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).digest()]
        if isinstance(value, cp.Parameter):  # Its id depends on what ran before.
            return [value.shape, value.value]
        if isinstance(value, WeakKeyDictionary):  # the dispatch cache of `singledispatch`
            return type(value).__name__
        if isinstance(value, property):
            return [value.fget, value.fset]
        if isinstance(value, functools.cached_property):
            return [value.func]
        if isinstance(value, staticmethod | classmethod | functools._lru_cache_wrapper):
            return [value.__wrapped__]
        return None


@functools.cache
def _is_own(module: str | None) -> bool:
    """Whether this is the researcher's code, which changes between runs, and not a library's."""
    file = getattr(sys.modules.get(module or ""), "__file__", None) or ""
    is_installed = {"site-packages", "dist-packages"} & set(Path(file).parts)
    return not is_installed and str(module).partition(".")[0] not in LIBRARIES


def _members(kind: type) -> Iterator[Any]:
    yield kind.__name__, kind.__bases__
    yield from get_annotations(kind, format=Format.FORWARDREF).items()
    for name, member in vars(kind).items():
        # Python stores metadata under these names, such as the class's first line number. The
        # function that evaluates annotations closes over the class namespace, which has addresses.
        is_method = isinstance(member, FunctionType) and not name.startswith("__annotate")
        if is_method or not name.startswith(("__", "_abc_")):
            yield name, member


def _parts(function: FunctionType) -> Iterator[Any]:
    """The code, the defaults, and the variables from outside that the code names."""
    yield from (function.__code__, function.__defaults__, function.__kwdefaults__)
    known, steps = function.__globals__, list(_steps(function.__code__))
    outside = [cell.cell_contents for cell in function.__closure__ or () if cell != CellType()]
    if _is_own(known.get("__name__")):
        outside += [known.get(step.argval) for step in steps if step.opname == "LOAD_GLOBAL"]
    attributes = [step.argval for step in steps if step.opname == "LOAD_ATTR"]
    opened = set()
    for value in outside:  # The list grows by what the code may take from a module.
        yield value
        if isinstance(value, ModuleType) and _is_own(value.__name__) and value not in opened:
            opened.add(value)
            outside += [vars(value).get(name) for name in attributes]


def _steps(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _steps(constant)
