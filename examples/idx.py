"""A reader for folders of IDX files, the format of MNIST and Fashion-MNIST."""

import gzip
import math
import os
import struct
import zlib
from pathlib import Path

import numpy as np

Split = tuple[np.ndarray, np.ndarray]  # Images (n, height, width) and labels (n,), as uint8.

_FILES = ("train-images", 3), ("train-labels", 1), ("t10k-images", 3), ("t10k-labels", 1)


class DataError(Exception):
    """Data that cannot be used. The message is one line: the file, then the cause."""


def read_folder(folder: Path) -> tuple[Split, Split]:
    """The training split and the test split, from `folder` or torchvision's folders within it."""
    if not os.path.isdir(folder):
        raise DataError(f"{folder}: not a folder; pass the folder that holds the four IDX files")
    folder = _locate(folder)
    train, test = _read_split(folder, "train"), _read_split(folder, "t10k")
    if train[0].shape[1:] != test[0].shape[1:]:
        raise DataError(
            f"{_find(folder, 't10k-images', 3)}: its images have shape {test[0].shape[1:]}, "
            f"but the training images have {train[0].shape[1:]}"
        )
    return train, test


def _locate(folder: Path) -> Path:
    """`folder` if it has all four files, or else the only place that has any of them."""

    def has(place: Path) -> list[bool]:
        return [any(map(os.path.isfile, _spellings(place, *file))) for file in _FILES]

    if all(has(folder)):
        return folder
    # torchvision keeps each data set in ROOT/NAME/raw, and `folder` may be ROOT or ROOT/NAME.
    places = [folder, folder / "raw", *(child / "raw" for child in sorted(folder.glob("*")))]
    found = [place for place in places if any(has(place))]
    if not found:
        raise DataError(
            f"{folder}: no IDX files such as train-images-idx3-ubyte, with or without .gz; "
            f"looked in {folder}, {folder / 'raw'}, {folder / 'MNIST/raw'}, "
            f"{folder / 'FashionMNIST/raw'} and every other {folder / '*/raw'}"
        )
    if not all(place.samefile(found[0]) for place in found):
        raise DataError(
            f"{folder}: ambiguous: it holds several data sets; "
            f"pass one of {', '.join(str(place) for place in found if place != folder)}"
            + (", or complete the four files in the folder itself" if folder in found else "")
        )
    return found[0]


def _read_split(folder: Path, split: str) -> Split:
    image_file, label_file = (
        _find(folder, f"{split}-images", 3),
        _find(folder, f"{split}-labels", 1),
    )
    images, labels = _read(image_file, 3), _read(label_file, 1)
    if len(images) != len(labels):
        raise DataError(
            f"{label_file}: holds {len(labels)} labels, but {image_file.name} holds "
            f"{len(images)} images"
        )
    return images, labels


def _spellings(folder: Path, stem: str, rank: int) -> list[Path]:
    """Unpacked before gzipped. Some unpacking tools turn the last dash of the name into a dot."""
    return [folder / f"{stem}{dash}idx{rank}-ubyte{end}" for dash in "-." for end in ("", ".gz")]


def _find(folder: Path, stem: str, rank: int) -> Path:
    paths = _spellings(folder, stem, rank)
    for path in paths:
        if path.is_file():
            return path
    raise DataError(f"{paths[0]}: no such file, with or without .gz")


def _read(path: Path, rank: int) -> np.ndarray:
    """An IDX file is two zero bytes, a type, the rank, big-endian sizes, and then the values."""
    try:
        data = path.read_bytes()
        if data.startswith(b"\x1f\x8b"):
            data = gzip.decompress(data)
    except EOFError:
        raise DataError(f"{path}: truncated: the gzip stream ends early") from None
    except (gzip.BadGzipFile, zlib.error) as error:
        raise DataError(f"{path}: corrupt gzip data ({error})") from None
    except OSError as error:
        raise DataError(f"{path}: {error.strerror}") from None

    magic, header = bytes([0, 0, 8, rank]), 4 + 4 * rank
    if not magic.startswith(data[:4]):
        raise DataError(
            f"{path}: not an IDX file of {'images' if rank == 3 else 'labels'}: "
            f"it starts with {data[:4].hex(' ')}, not {magic.hex(' ')}"
        )
    if len(data) < header:
        raise DataError(f"{path}: truncated: {len(data)} bytes are less than the header")
    shape = struct.unpack(f">{rank}I", data[4:header])
    expected, found = math.prod(shape), len(data) - header
    if found != expected:
        cause = "truncated" if found < expected else "too long"
        raise DataError(f"{path}: {cause}: shape {shape} needs {expected} bytes, found {found}")
    if not expected:
        raise DataError(f"{path}: empty: its shape is {shape}")
    return np.frombuffer(data, np.uint8, offset=header).reshape(shape)
