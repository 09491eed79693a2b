import errno
import subprocess
import sys

import matplotlib
import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image

import camns_cvx as cx
from camns_cvx import figures
from camns_cvx.cli import main
from camns_cvx.datasets import mix, portraits, random_sources


@pytest.fixture
def table(tmp_path):
    data = mix(random_sources(2, 200, "peaks", pure=True), 4)
    path = tmp_path / "spectra.csv"
    np.savetxt(
        path,
        np.c_[400 + np.arange(200), data.X.T],
        delimiter=",",
        header="nm,=1+1,b,c,d",
        comments="",
    )
    return path, data


def test_python_m_runs_the_command_and_returns_its_exit_status(table, tmp_path):
    command = [sys.executable, "-m", "camns_cvx", "separate", table[0], "-n", "2", "-o", tmp_path]
    assert subprocess.run(command, capture_output=True).returncode == 0
    assert cx.Separation.load(tmp_path / "result.npz").sources.shape == (2, 200)
    repeated = subprocess.run(command, capture_output=True, text=True)
    assert repeated.returncode == 1 and "--overwrite" in repeated.stderr


def test_images_in_and_images_out(tmp_path, capsys):
    data = mix(portraits(size=96)[:3], seed=1)
    paths = [str(tmp_path / f"{i}.png") for i in range(3)]
    for path, image in zip(paths, data.X, strict=True):
        Image.fromarray(np.round(257 * image).astype(np.uint16)).save(path)
    assert main(["separate", *paths, "-n", "3", "-o", str(tmp_path / "out")]) == 0
    written = cx.read(sorted((tmp_path / "out").glob("source*.png")))
    assert cx.metrics.source_error(data.S, written) < -35
    assert cx.Separation.load(tmp_path / "out" / "result.npz").sources.shape == (3, 96, 96)
    assert (tmp_path / "out" / "summary.png").stat().st_size > 10_000
    assert "A2 pure samples" in capsys.readouterr().out


def test_a_table_keeps_its_axis_and_its_names_stay_text(table, tmp_path):
    path, data = table
    assert main(["separate", str(path), "-o", str(tmp_path / "out")]) == 0
    written = cx.read(tmp_path / "out" / "sources.csv")
    assert cx.metrics.source_error(data.S, written) < -100 and written.sample_labels[0] == 400
    assert "'=1+1" in (tmp_path / "out" / "mixing.csv").read_text("utf-8")


def test_nothing_is_overwritten_unasked(table, tmp_path, capsys):
    (tmp_path / "mixing.csv").write_text("mine")
    command = ["separate", str(table[0]), "-n", "2", "-o", str(tmp_path)]
    assert main(command) == 1 and "--overwrite" in capsys.readouterr().err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["mixing.csv", "spectra.csv"]
    assert (tmp_path / "mixing.csv").read_text() == "mine"
    assert main([*command, "--overwrite"]) == 0
    command[1] = str(tmp_path / "sources.csv")
    assert main([*command, "--overwrite"]) == 1 and "is an input" in capsys.readouterr().err


def test_a_full_disk_leaves_nothing(table, tmp_path, monkeypatch, capsys):
    def full(*arguments, **options):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(np, "savez", full)
    assert main(["separate", str(table[0]), "-o", str(tmp_path / "out")]) == 1
    assert "No space" in capsys.readouterr().err and not list((tmp_path / "out").iterdir())


@pytest.mark.parametrize(
    ("name", "n", "message"),
    [("absent.png", "2", "absent.png"), ("spectra.csv", "9", "fewer than")],
)
def test_bad_input_is_one_line(table, tmp_path, capsys, name, n, message):
    assert main(["separate", str(tmp_path / name), "-n", n, "-o", str(tmp_path / "out")]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert message in line and not (tmp_path / "out").exists()


def names(folder):
    return sorted(path.name for path in folder.iterdir() if not path.name.startswith(".camns"))


def test_overwrite_leaves_no_stale_sources_and_takes_nothing_else(table, tmp_path, capsys):
    out, images = tmp_path / "out", [str(tmp_path / f"{i}.png") for i in range(3)]
    for path, image in zip(images, mix(portraits(size=32)[:3], seed=1).X, strict=True):
        Image.fromarray(np.round(257 * image).astype(np.uint16)).save(path)
    assert main(["separate", *images, "-n", "3", "-o", str(out)]) == 0
    (out / "sources.bib").write_text("mine")
    again = ["separate", str(table[0]), "-n", "2", "-o", str(out), "--overwrite"]

    written = (out / "source_2.png").read_bytes()
    (out / "source_2.png").write_bytes(b"retouched")
    assert main(again) == 1 and "source_2.png would pass for" in capsys.readouterr().err
    (out / "source_2.png").write_bytes(written)
    assert main(again) == 0
    assert names(out) == ["mixing.csv", "result.npz", "sources.bib", "sources.csv", "summary.png"]


def test_the_papers_figures(tmp_path):
    assert main(["figures", "-o", str(tmp_path)]) == 0
    assert names(tmp_path) == ["figure1.png", "figure2.png", "figure3.png"]
    for name in names(tmp_path):
        assert np.asarray(Image.open(tmp_path / name).convert("L")).std() > 10
    assert main(["figures", "figure9", "-o", str(tmp_path)]) == 1


@pytest.mark.parametrize("suffix", ["png", "pdf", "svg"])
def test_a_figure_is_the_same_each_time(tmp_path, monkeypatch, suffix):
    command, path = (
        ["figures", "figure1", "--format", suffix, "-o", str(tmp_path)],
        tmp_path / f"figure1.{suffix}",
    )
    assert main(command) == 0
    first = path.read_bytes()
    monkeypatch.setenv("SOURCE_DATE_EPOCH", "1")
    with matplotlib.rc_context({"font.size": 20}):
        assert main(command) == 0
    assert path.read_bytes() == first and b"/Type3" not in first


def test_figures_replaces_only_what_it_drew(tmp_path, monkeypatch, capsys):
    command, path = ["figures", "figure1", "-o", str(tmp_path)], tmp_path / "figure1.png"
    monkeypatch.setitem(figures.FIGURES, "figure1", lambda: Figure((1, 1)))
    assert main(command) == 0
    first = path.read_bytes()
    monkeypatch.setitem(figures.FIGURES, "figure1", lambda: Figure((2, 1)))
    assert main(command) == 0 and path.read_bytes() != first
    path.write_bytes(edited := path.read_bytes() + b"mine")
    assert main(command) == 1 and "move it away" in capsys.readouterr().err
    assert path.read_bytes() == edited and names(tmp_path) == ["figure1.png"]
