"""A result as one .npz file. The format is described in docs/api.md."""

import json
import math
import os
import zipfile
import zlib
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from ..inputs import Layout, is_frame
from ..limits import require_memory
from ..stage import StageSummary, dense
from ..temporary import reserve_temporary_path
from .diagnostics import Diagnostics, Doubt
from .labels import Arrays, packed, unpacked
from .noise import NoiseModel
from .record import Record

FORMAT = 3


def _members(result: Record) -> Arrays:
    arrays = {"sources": np.asarray(result.sources), "mixing": np.asarray(result.mixing)}
    for stage, columns in result.history.items():
        arrays |= {f"history/{stage}/{name}": column for name, column in columns.items()}
    arrays |= {
        k: v for k in ("C", "d", "starts", "offset") if (v := getattr(result, k)) is not None
    }
    # By number, since not every name suits a member of a zip file.
    arrays |= {f"variables/{i}": dense(v) for i, v in enumerate(result.variables.values())}
    if result.noise_model is not None:
        arrays |= {f"noise/{name}": value for name, value in vars(result.noise_model).items()}
    if (mask := result.left_out) is not None:
        arrays["left_out"] = np.flatnonzero(mask) if any(mask.strides) else np.zeros(0, int)
    for i, rival in enumerate(result.rivals.values()):
        arrays |= {f"rivals/{i}/{name}": value for name, value in _members(rival).items()}
    diagnostics = asdict(result.diagnostics)
    arrays |= {name: diagnostics.pop(name) for name in ("purity", "purest_samples")}
    summaries = {
        name: s if isinstance(s, StageSummary) else s.summary() for name, s in result.stages.items()
    }
    record = {
        "format": FORMAT,
        "version": result.version,
        "converged": bool(result.converged),
        "rule": result.rule,
        "seed": result.seed,
        "is_frame": is_frame(result.sources),
        "diagnostics": diagnostics,
        "stages": {name: asdict(summary) for name, summary in summaries.items()},
        "history": {stage: list(columns) for stage, columns in result.history.items()},
        "steps": list(map(str, result.steps)),
        "rivals": list(result.rivals),
        "variables": list(result.variables),
        "data_shape": None if mask is None else mask.shape,
    }
    for name in ("mixture_labels", "sample_labels"):
        record[name] = packed(getattr(result, name), name, arrays)
    return arrays | {"record": np.array(json.dumps(record, default=_plain))}


def save(result: Record, path: str | os.PathLike[str]) -> None:
    arrays = _members(result)
    path = Path(path)
    try:
        with reserve_temporary_path(path.parent) as temporary:
            with temporary.open("wb") as file:
                np.savez(file, **arrays)  # type: ignore[arg-type]
            temporary.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from error


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.number | np.bool_) else str(value)


def load[R: Record](path: str | os.PathLike[str], kind: type[R]) -> R:
    try:
        with open(path, "rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
            assert arrays.zip is not None
            require_memory(sum(member.file_size for member in arrays.zip.infolist()), "it")
            return _result(dict(arrays), kind)
    except (
        ValueError,
        LookupError,
        TypeError,
        EOFError,
        MemoryError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        raise ValueError(f"{path} cannot be opened as a saved result: {error}") from error


def _under(prefix: str, arrays: Arrays) -> Arrays:
    return {k.removeprefix(prefix): v for k, v in arrays.items() if k.startswith(prefix)}


def _mask(places: np.ndarray, shape: list[int]) -> np.ndarray:
    if not len(places):
        return np.broadcast_to(False, shape)
    require_memory(math.prod(shape), "its mask")
    mask = np.zeros(shape, bool)
    mask.flat[places] = True
    return mask


def _result[R: Record](arrays: Arrays, kind: type[R]) -> R:
    """Each format only adds to the one before, so what a file lacks gets its default."""
    record = json.loads(str(arrays["record"]))
    if record["format"] > FORMAT:
        raise ValueError(f"camns_cvx {record['version']} wrote it, in a later format; upgrade")
    as_frame = record["is_frame"] and find_spec("pandas") is not None
    labels = [
        unpacked(record[name], name, arrays, as_frame)
        for name in ("mixture_labels", "sample_labels")
    ]
    S = arrays["sources"]
    layout = Layout(S.shape[1:], labels[0], labels[1], as_frame)
    scalars: dict[str, Any] = {
        name: tuple(v) if isinstance(v, list) else v for name, v in record["diagnostics"].items()
    }
    scalars["doubts"] = tuple(
        Doubt(**each | {"sources": tuple(each["sources"])}) for each in scalars.get("doubts", ())
    )
    noise: dict[str, Any] = _under("noise/", arrays)
    shape = record.get("data_shape")
    rivals = enumerate(record.get("rivals", ()))
    variables = enumerate(record.get("variables", ()))
    return kind(
        sources=layout.as_sources(S),
        mixing=layout.as_mixing(arrays["mixing"]),
        history={
            stage: {name: arrays[f"history/{stage}/{name}"] for name in names}
            for stage, names in record["history"].items()
        },
        converged=record["converged"],
        diagnostics=Diagnostics(
            purity=arrays["purity"], purest_samples=arrays["purest_samples"], **scalars
        ),
        stages={name: StageSummary(**summary) for name, summary in record["stages"].items()},
        rule=record["rule"],
        seed=record["seed"],
        mixture_labels=labels[0],
        sample_labels=labels[1],
        version=record["version"],
        C=arrays.get("C"),
        d=arrays.get("d"),
        starts=arrays.get("starts"),
        steps=record.get("steps", []),
        rivals={name: _result(_under(f"rivals/{i}/", arrays), kind) for i, name in rivals},
        left_out=_mask(arrays["left_out"], shape) if shape else None,
        noise_model=NoiseModel(**noise) if noise else None,
        variables={name: arrays[f"variables/{i}"] for i, name in variables},
        offset=arrays.get("offset"),
    )
