"""The file format of the recordings: a JSON index, and the arrays that it refers to."""

import json
import types
from pathlib import Path

import numpy as np

FOLDER = Path(__file__).parent


def data(*shape, seed=0, ties=False):
    values = np.random.default_rng(seed).standard_normal(shape)
    return (np.round(values) if ties else np.round(values * 2**14) / 2**14).astype(np.float32)


def cotangent(shape):
    """A fixed pattern, which so need not be stored."""
    return (np.arange(np.prod(shape, dtype=int)) % 7 - 2.5).reshape(shape).astype(np.float32)


def loss_inputs():
    """What the recordings of losses share."""
    x, y = 2 * data(6, 5), data(6, 5, seed=1)
    soft = np.exp(y) / np.exp(y).sum(1, keepdims=True)
    return types.SimpleNamespace(
        x=x,
        y=y,
        z=data(6, 5, seed=2),
        soft=soft,
        hard=(y > 0).astype("f4"),
        ids=[4, 0, 2, 2, 1, 3],
        some_ignored=[4, -100, 2, 2, -100, 3],
        per_class=1 + data(5, seed=3) ** 2,
        per_row=1 + data(6, seed=4) ** 2,
    )


def made_up_weights(shapes):
    """Seeded weights of a sensible size for a network with batch norm."""
    weights = {name: data(*shape, seed=i) for i, (name, shape) in enumerate(shapes.items())}
    return {
        name: np.asarray(1 + w**2 if "_var" in name else w / np.prod(w.shape[1:]) ** 0.5, "f4")
        for name, w in weights.items()
    }


def save(name, version, cases):
    """A case is a dict of JSON values and arrays, nested in any way."""
    parts, stored = [], {}

    def store(array):
        array = np.asarray(array, np.float32)
        if array.tobytes() not in stored:
            stored[array.tobytes()] = sum(part.size for part in parts)
            parts.append(array.ravel())
        return {"start": stored[array.tobytes()], "shape": array.shape}

    index = json.dumps({"version": version, "cases": list(cases)}, default=store)
    np.savez_compressed(FOLDER / f"{name}.npz", index=index.encode(), values=np.concatenate(parts))


def load(name):
    with np.load(FOLDER / f"{name}.npz") as file:
        index, values = file["index"].item(), file["values"]

    def restore(node):
        if node.keys() != {"start", "shape"}:
            return node
        return values[node["start"] :][: np.prod(node["shape"], dtype=int)].reshape(node["shape"])

    return json.loads(index, object_hook=restore)["cases"]
