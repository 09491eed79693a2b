import sys

import h5py
import imagecodecs
import numpy as np
import pytest
import scipy.io
import tifffile
from PIL import Image

from camns_cvx.files import read, write_sources

CUBE = (np.arange(60).reshape(3, 4, 5) * 1001).astype("<u2")


def save_envi(path, cube, extra=""):
    path.write_text(
        "ENVI\nsamples = 5\nlines = 4\nbands = 3\ndata type = 12\n"
        f"interleave = bil\nbyte order = 1\n{extra}"
    )
    path.with_suffix(".img").write_bytes(cube.transpose(1, 0, 2).astype(">u2").tobytes())


SAVE = {
    "npy": np.save,
    "npz": lambda path, cube: np.savez(path, cube=cube, count=3),
    "mat": lambda path, cube: scipy.io.savemat(path, {"cube": cube, "count": 3}),
    "tif": lambda path, cube: tifffile.imwrite(path, cube, photometric="minisblack"),
    "hdr": save_envi,
    "png": lambda path, cube: path.write_bytes(
        imagecodecs.png_encode(cube.transpose(1, 2, 0).copy())
    ),
}


@pytest.mark.parametrize("kind", SAVE)
def test_read_write_and_cut_short(tmp_path, kind):
    path = tmp_path / f"x.{kind}"
    SAVE[kind](path, CUBE)
    assert np.array_equal(read(path), CUBE)
    if kind != "png":
        sources = np.where(CUBE[:2] == 0, np.nan, CUBE[:2] / 8)
        write_sources(sources, read(path), tmp_path)
        np.testing.assert_array_equal(read(tmp_path / f"sources.{kind}"), sources)
    data = path.with_suffix(".img") if kind == "hdr" else path
    data.write_bytes(data.read_bytes()[: data.stat().st_size // 2])
    with pytest.raises(ValueError, match=f"x.{kind}: "):
        read(path)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
@pytest.mark.parametrize("kind", SAVE)
def test_full_disk_is_an_error(tmp_path, kind):
    SAVE[kind](tmp_path / f"x.{kind}", CUBE)
    name = {"png": "source_0.png", "hdr": "sources.img"}.get(kind, f"sources.{kind}")
    (tmp_path / name).symlink_to("/dev/full")
    with pytest.raises(OSError):
        write_sources(CUBE, read(tmp_path / f"x.{kind}"), tmp_path)


def test_images_keep_their_depth(tmp_path):
    paths = [tmp_path / f"{name}.png" for name in "abc"]
    for path, pixels in zip(paths, CUBE, strict=True):
        Image.fromarray(pixels).save(path)
    found = read(paths)
    assert np.array_equal(found, CUBE) and found.mixture_labels == ["a.png", "b.png", "c.png"]
    write_sources(CUBE[:1] * 1e-9, found, tmp_path)
    assert read(tmp_path / "source_0.png").values.max() == 65535
    Image.new("L", (5, 4)).save(paths[1])
    with pytest.raises(ValueError, match="one depth"):
        read(paths)


def test_envi_bad_bands_and_no_data(tmp_path):
    extra = "bbl = {1, 0, 1}\nwavelength = {400, 500, 600}\ndata ignore value = 1001\n"
    save_envi(tmp_path / "x.hdr", CUBE, extra)
    found = read(tmp_path / "x.img")
    np.testing.assert_array_equal(found, np.where(CUBE == 1001, np.nan, CUBE)[::2])
    assert found.mixture_labels == ["400", "600"]


def test_mat_73_is_column_major(tmp_path):
    with h5py.File(tmp_path / "x.mat", "w", userblock_size=512) as file:
        file.create_dataset("Y", data=CUBE.T).attrs["MATLAB_class"] = np.bytes_("uint16")
    with (tmp_path / "x.mat").open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")
    assert np.array_equal(read(tmp_path / "x.mat", axis=-1), np.moveaxis(CUBE, -1, 0))


def test_refusals(tmp_path, monkeypatch):
    np.save(tmp_path / "objects.npy", np.array([{}]))
    np.savez(tmp_path / "two.npz", a=CUBE, b=CUBE)
    scipy.sparse.save_npz(tmp_path / "huge.npz", scipy.sparse.coo_array((10**13, 10**4)))
    causes = {
        "objects.npy": "Python objects",
        "two.npz": "option variable",
        "huge.npz": "the limit",
    }
    for name, cause in causes.items():
        with pytest.raises(ValueError, match=cause):
            read(tmp_path / name)
    SAVE["tif"](tmp_path / "x.tif", CUBE)
    monkeypatch.setitem(sys.modules, "tifffile", None)
    with pytest.raises(ImportError, match=r"\.\[tiff\]"):
        read(tmp_path / "x.tif")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8-sig"])
def test_an_envi_header_from_windows(tmp_path, encoding):
    path = tmp_path / "x.hdr"
    save_envi(path, CUBE)
    text = path.read_text() + "description = {10 µm slit}\n"
    path.write_text(text, encoding, newline="\r\n")
    assert np.array_equal(read(path), CUBE)
    path.write_text(text + "band names = {1 µm, 2 µm, 3 µm}\n", encoding, newline="\r\n")
    assert read(path, encoding=encoding).mixture_labels[0] == "1 µm"
    if encoding == "cp1252":
        with pytest.raises(ValueError, match="option encoding"):
            read(path)
