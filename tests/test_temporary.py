"""A write removes the temporary files of killed processes, and no others."""

import os
import subprocess
import sys
import time

import numpy as np

import camns_cvx as cx
from camns_cvx.outputs import OutputFolder

WRITER = """
import pathlib, sys, numpy as np, camns_cvx as cx
from camns_cvx.outputs import OutputFolder

def write_and_block(file, **arrays):
    print("writing", flush=True)
    sys.stdin.read()

np.savez = write_and_block
with OutputFolder(pathlib.Path(sys.argv[1]), "separate").aside() as directory:
    (directory / "mixing.csv").touch()
    cx.Separation.of(np.eye(2), np.eye(2), np.eye(2)).save(directory.parent / "other.npz")
"""


def save_result(directory):
    cx.Separation.of(np.eye(2), np.eye(2), np.eye(2)).save(directory / "result.npz")
    return sorted(path.name for path in directory.iterdir())


def test_save_removes_temporary_paths_only_after_their_process_has_ended(tmp_path):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", WRITER, tmp_path], **pipes) as writer:
        assert writer.stdout.readline().strip() == b"writing"
        assert len(save_result(tmp_path)) == 3
        writer.kill()
    assert save_result(tmp_path) == ["result.npz"]


def test_path_of_another_host_expires_and_other_files_stay(tmp_path):
    recent, expired = (tmp_path / f".camns-cvx-00000000-{pid}-{'0' * 32}.partial" for pid in (1, 2))
    unrelated = tmp_path / ".camns-cvx-notes.partial"
    for path, age_seconds in ((recent, 60), (expired, 1e6), (unrelated, 1e6)):
        path.touch()
        os.utime(path, (time.time() - age_seconds,) * 2)
    with OutputFolder(tmp_path, "separate").aside():
        pass
    assert set(tmp_path.iterdir()) == {recent, unrelated}
