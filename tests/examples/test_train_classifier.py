import gzip
import re
import struct
import subprocess
import sys
from pathlib import Path

import idx
import numpy as np
import pytest

SCRIPT = Path(__file__).parents[2] / "examples/train_classifier.py"
IMAGES, LABELS = "train-images-idx3-ubyte", "train-labels-idx1-ubyte"


def encode(array):
    header = bytes([0, 0, 8, array.ndim]) + struct.pack(f">{array.ndim}I", *array.shape)
    return header + array.astype(np.uint8).tobytes()


def stripes(count, size=7):
    """Images whose label is the row that is lit."""
    labels = np.arange(count) % 3
    return 255 * (np.arange(size)[:, None] == 2 * labels[:, None, None]).repeat(size, 2), labels


@pytest.fixture
def folder(tmp_path):
    for name, array in zip((IMAGES, LABELS), stripes(60), strict=True):
        (tmp_path / name).write_bytes(encode(array))
    for name, array in zip((IMAGES, LABELS), stripes(9), strict=True):
        (tmp_path / f"{name.replace('train', 't10k')}.gz").write_bytes(gzip.compress(encode(array)))
    return tmp_path


def train(*arguments):
    command = [sys.executable, SCRIPT, *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def accuracy(finished):
    assert finished.returncode == 0, finished.stderr
    return float(re.fullmatch(r"test accuracy: (\d\.\d{4})", finished.stdout.splitlines()[-1])[1])


def test_the_demo_learns_the_digits():
    assert accuracy(train()) >= 0.98


@pytest.mark.extended
def test_trains_on_idx_files_and_plots(folder):
    plot = folder / "curves.png"
    assert accuracy(train("--data", folder, "--epochs", "40", "--plot", plot)) == 1
    assert plot.read_bytes().startswith(b"\x89PNG")


def test_a_bad_file_gets_one_line(folder):
    (folder / LABELS).unlink()
    finished = train("--data", folder)
    assert (finished.returncode, finished.stdout) == (1, "")
    assert finished.stderr == f"error: {folder / LABELS}: no such file, with or without .gz\n"


def test_reads_plain_gzipped_and_renamed_files(folder):
    (folder / IMAGES).rename(folder / "train-images.idx3-ubyte")
    np.testing.assert_equal(idx.read_folder(folder), (stripes(60), stripes(9)))


@pytest.mark.parametrize(
    ("name", "spoil", "cause"),
    [
        (IMAGES, lambda data: data[:-1], "truncated: shape"),
        (IMAGES, lambda data: data[:10], "truncated: 10 bytes"),
        (IMAGES, lambda data: b"", "truncated: 0 bytes"),
        (IMAGES, lambda data: data + b"\n", "too long"),
        (IMAGES, lambda data: gzip.compress(data)[:-12], "truncated: the gzip stream"),
        (IMAGES, lambda data: gzip.compress(data)[:-8] + bytes(8), "corrupt gzip"),
        (IMAGES, lambda data: b"<html>404</html>", "not an IDX file of images"),
        (IMAGES, lambda data: encode(np.zeros((0, 7, 7))), "empty"),
        (LABELS, lambda data: encode(stripes(60)[0]), "not an IDX file of labels"),
        (LABELS, lambda data: encode(np.zeros(59)), "holds 59 labels"),
        ("t10k-images-idx3-ubyte.gz", lambda data: encode(stripes(9, 8)[0]), "its images have"),
    ],
)
def test_errors_name_the_file_and_the_cause(folder, name, spoil, cause):
    path = folder / name
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(idx.DataError, match=f"^{re.escape(str(path))}: {cause}"):
        idx.read_folder(folder)
