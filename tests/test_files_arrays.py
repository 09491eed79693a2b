import gzip
import importlib

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse as sp

from camns_cvx.files import read, write_sources

SPECTRA = np.random.default_rng(0).random((3, 40))
NM = np.linspace(400, 595, 40)
COUNTS = sp.csr_array(np.random.default_rng(0).poisson(0.5, (6, 9)))


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save_mat_73(path, variables):
    def add(group, name, value):
        if isinstance(value, dict):
            item, kind = group.create_group(name), "struct"
            for field in value.items():
                add(item, *field)
        elif value.dtype == object:
            item, kind = group.create_dataset(name, (1, 1), h5py.ref_dtype), "cell"
        else:
            item, kind = group.create_dataset(name, data=np.atleast_2d(value).T), "double"
        item.attrs["MATLAB_class"] = np.bytes_(kind)

    with h5py.File(path, "w", userblock_size=512) as file:
        for variable in variables.items():
            add(file, *variable)
    with open(path, "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


@pytest.mark.parametrize("save", [scipy.io.savemat, save_mat_73])
def test_a_vector_is_not_taken_for_the_data_in_a_struct_or_cell(save):
    save("a.mat", {"data": {"raw": {"spectra": SPECTRA}, "nm": NM}, "nm": NM})
    assert np.array_equal(read("a.mat"), SPECTRA)
    assert np.array_equal(read("a.mat", variable="data.nm"), [NM])
    save("a.mat", {"data": {"spectra": SPECTRA, "dark": SPECTRA / 9}})
    with pytest.raises(ValueError, match=r"option variable .*data\.spectra"):
        read("a.mat")
    cell = np.empty(1, dtype=object)
    cell[0] = SPECTRA
    save("a.mat", {"runs": cell, "nm": NM})
    with pytest.raises(ValueError, match="option variable"):
        read("a.mat")


@pytest.mark.parametrize("axis", [NM, 1e7 / np.linspace(400, 4000, 40)], ids=["even", "uneven"])
@pytest.mark.parametrize("where", ["first row", "last row", "first column", "last column"])
def test_an_axis_inside_an_array(axis, where):
    end, kind = where.split()
    lines = np.vstack([axis, SPECTRA] if end == "first" else [SPECTRA, axis])
    np.save("a.npy", lines if kind == "row" else lines.T)
    with pytest.raises(ValueError, match=f"its {where} .* option spectral_axis"):
        read("a.npy")
    found = read("a.npy", spectral_axis=end)
    assert np.array_equal(found, SPECTRA) and np.array_equal(found.sample_labels, axis)
    assert read("a.npy", spectral_axis="none").values.size == lines.size


def test_a_short_axis_does_not_tell_the_direction():
    np.save("a.npy", np.c_[NM[:5], SPECTRA.T[:5]])
    with pytest.raises(ValueError, match="option axis"):
        read("a.npy", spectral_axis="first")
    assert np.array_equal(read("a.npy", spectral_axis="first", axis=1), SPECTRA[:, :5])


def test_decays_are_data_but_their_times_are_not():
    decays = np.exp(-np.outer([1, 2, 3], NM / 100))
    np.save("a.npy", decays)
    assert np.array_equal(read("a.npy"), decays)
    np.save("a.npy", np.vstack([NM, decays]))
    with pytest.raises(ValueError, match="first row"):
        read("a.npy")


@pytest.mark.parametrize("name", ["a.npz", "a.mtx", "a.mtx.gz", "a.mat"])
def test_sparse_stays_sparse(tmp_path, name):
    sp.save_npz("a.npz", COUNTS.tocsc())
    scipy.io.savemat("a.mat", {"counts": COUNTS})
    scipy.io.mmwrite("a.mtx", COUNTS)
    (tmp_path / "a.mtx.gz").write_bytes(gzip.compress((tmp_path / "a.mtx").read_bytes()))
    dense = COUNTS.toarray()
    for found, right in (read(name, axis=1), dense.T), (read([name] * 2, axis=0), [*dense] * 2):
        assert sp.issparse(found.values) and np.array_equal(found, right)
    write_sources(dense[:2], read(name), tmp_path)
    assert np.array_equal(read(next(tmp_path.glob("sources.*"))), dense[:2])


def test_h5ad(tmp_path):
    cells, genes = pd.DataFrame(index=list("abcdef")), pd.DataFrame(index=list("rstuvwxyz"))
    anndata.AnnData(COUNTS, cells, genes, layers={"twice": 2 * COUNTS}).write_h5ad("a.h5ad")
    found = read("a.h5ad")
    assert sp.issparse(found.values) and np.array_equal(found, COUNTS.toarray())
    assert found.mixture_labels == list("abcdef") and found.sample_labels[0] == "r"
    found = read("a.h5ad", variable="twice", axis=1)
    assert np.array_equal(found, 2 * COUNTS.toarray().T) and found.mixture_labels[0] == "r"


def test_an_instruments_map(tmp_path):
    cube = np.random.default_rng(0).random((2, 3, 40))
    axes = [
        {"name": name, "size": size, "offset": offset, "scale": 5, "units": "nm"}
        | {"navigate": at < 2, "index_in_array": at}
        for at, (name, size, offset) in enumerate([("y", 2, 0), ("x", 3, 0), ("E", 40, 400)])
    ]
    metadata = {"General": {"title": "map"}, "Signal": {"signal_type": ""}}
    signal = {"data": cube, "axes": axes, "metadata": metadata, "original_metadata": {}}
    importlib.import_module("rsciio.ripple").file_writer("a.rpl", signal)
    found = read("a.rpl")
    assert np.array_equal(found, cube.reshape(6, 40)) and np.array_equal(found.sample_labels, NM)
    assert found.mixture_labels[1] == "y=0, x=5"
    write_sources(SPECTRA, found, tmp_path)
    assert np.array_equal(read("sources.csv"), SPECTRA)
    bands = read("a.rpl", axis=-1)
    assert np.array_equal(bands, cube.transpose(2, 0, 1)) and bands.mixture_labels[1] == "405"


def test_a_vector_named_x_is_not_taken_for_the_matrix_beside_it():
    np.savez("a.npz", X=NM, Y=SPECTRA)
    assert np.array_equal(read("a.npz"), SPECTRA)
    np.savez("a.npz", X=np.array([{}]), Y=SPECTRA)
    with pytest.raises(ValueError, match="no array of numbers named 'X'"):
        read("a.npz")
