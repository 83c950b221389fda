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


def download(place, count=60):
    """Leaves each file both gzipped and unpacked, as torchvision does."""
    place.mkdir(parents=True, exist_ok=True)
    for split, arrays in ("train", stripes(count)), ("t10k", stripes(9)):
        for name, array in zip((IMAGES, LABELS), arrays, strict=True):
            path = place / name.replace("train", split)
            path.write_bytes(encode(array))
            path.with_suffix(".gz").write_bytes(gzip.compress(encode(array)))


def train(*arguments):
    command = [sys.executable, SCRIPT, *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def accuracy(finished):
    assert finished.returncode == 0, finished.stderr
    return float(re.fullmatch(r"test accuracy: (\d\.\d{4})", finished.stdout.splitlines()[-1])[1])


@pytest.mark.extended
def test_the_demo_learns_the_digits():
    assert accuracy(train()) >= 0.98


@pytest.mark.extended
def test_trains_on_a_torchvision_root_and_plots(tmp_path):
    download(tmp_path / "MNIST/raw")
    plot = tmp_path / "curves.png"
    assert accuracy(train("--data", tmp_path, "--epochs", "40", "--plot", plot)) == 1
    assert plot.read_bytes().startswith(b"\x89PNG")


@pytest.mark.extended
def test_a_bad_file_gets_one_line(folder):
    (folder / LABELS).unlink()
    finished = train("--data", folder)
    assert (finished.returncode, finished.stdout) == (1, "")
    assert finished.stderr == f"error: {folder / LABELS}: no such file, with or without .gz\n"


def test_reads_plain_gzipped_and_renamed_files(folder):
    (folder / IMAGES).rename(folder / "train-images.idx3-ubyte")
    np.testing.assert_equal(idx.read_folder(folder), (stripes(60), stripes(9)))


@pytest.mark.parametrize("place", [".", "raw", "MNIST/raw", "FashionMNIST/raw", "KMNIST/raw"])
def test_finds_the_files_where_torchvision_leaves_them(tmp_path, place):
    download(tmp_path / place)
    (tmp_path / "other/raw").mkdir(parents=True)
    (tmp_path / "notes.txt").touch()
    np.testing.assert_equal(idx.read_folder(tmp_path), (stripes(60), stripes(9)))


def test_says_where_it_looked(tmp_path):
    (tmp_path / "MNIST/raw").mkdir(parents=True)
    with pytest.raises(idx.DataError, match="no IDX files") as error:
        idx.read_folder(tmp_path)
    looked = re.split(", | and every other ", str(error.value).split("looked in ")[1])
    places = ".", "raw", "MNIST/raw", "FashionMNIST/raw", "*/raw"
    assert looked == [str(tmp_path / place) for place in places]


def test_several_data_sets_are_ambiguous_and_each_can_be_named(tmp_path):
    fashion, mnist = tmp_path / "FashionMNIST/raw", tmp_path / "MNIST/raw"
    download(fashion, 30)
    download(mnist)
    with pytest.raises(idx.DataError, match=f"ambiguous.* {re.escape(f'{fashion}, {mnist}')}$"):
        idx.read_folder(tmp_path)
    assert [len(idx.read_folder(place)[0][0]) for place in (fashion, mnist.parent)] == [30, 60]


def test_a_link_to_the_same_data_set_is_not_a_second_one(tmp_path):
    download(tmp_path / "MNIST/raw")
    (tmp_path / "digits").symlink_to("MNIST")
    assert len(idx.read_folder(tmp_path)[0][0]) == 60


def test_the_folders_own_files_come_first_and_are_never_passed_over(folder):
    download(folder / "MNIST/raw", 30)
    assert len(idx.read_folder(folder)[0][0]) == 60
    (folder / LABELS).unlink()
    with pytest.raises(idx.DataError, match=r"ambiguous.*or complete the four files"):
        idx.read_folder(folder)


def test_an_unfinished_download_names_the_missing_file(tmp_path):
    download(tmp_path / "MNIST/raw")
    missing = tmp_path / "MNIST/raw" / LABELS
    missing.unlink()
    np.testing.assert_equal(idx.read_folder(tmp_path)[0], stripes(60))
    missing.with_suffix(".gz").unlink()
    with pytest.raises(idx.DataError, match=f"^{re.escape(str(missing))}: no such file"):
        idx.read_folder(tmp_path)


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
