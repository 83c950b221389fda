"""Runs timm's ResNet-18 in plain JAX on fnops, straight from its PyTorch weights."""

import argparse
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from PIL import Image, ImageOps
from safetensors import SafetensorError
from safetensors.numpy import load_file

import fnops

MODEL = "timm/resnet18.a1_in1k"
MEAN, STD = np.array([[[0.485, 0.456, 0.406]]]), np.array([[[0.229, 0.224, 0.225]]])
Weights = dict[str, np.ndarray]


def conv_bn(weights: Weights, conv: str, norm: str, x: Array, stride: int = 1) -> Array:
    kernel = weights[f"{conv}.weight"]  # Left in PyTorch's layout.
    # PyTorch pads both sides alike. At stride 2, "SAME" would not.
    padding, layouts = [(kernel.shape[-1] // 2,) * 2] * 2, ("NHWC", "OIHW", "NHWC")
    x = jax.lax.conv_general_dilated(
        x, jnp.asarray(kernel), (stride, stride), padding, dimension_numbers=layouts
    )
    stats = fnops.RunningStats(
        jnp.asarray(weights[f"{norm}.running_mean"]), jnp.asarray(weights[f"{norm}.running_var"])
    )
    scale, bias = weights[f"{norm}.weight"], weights[f"{norm}.bias"]
    return fnops.batch_norm(x, stats, scale, bias, training=False)[0]


def block(weights: Weights, name: str, x: Array, stride: int) -> Array:
    y = jax.nn.relu(conv_bn(weights, f"{name}.conv1", f"{name}.bn1", x, stride))
    y = conv_bn(weights, f"{name}.conv2", f"{name}.bn2", y)
    if stride > 1:
        x = conv_bn(weights, f"{name}.downsample.0", f"{name}.downsample.1", x, stride)
    return jax.nn.relu(x + y)


@jax.jit
@jax.default_matmul_precision("highest")  # Accelerators otherwise round the products.
def resnet18(weights: Weights, images: Array) -> Array:
    """From normalized images (batch, height, width, 3) to ImageNet logits (batch, 1000)."""
    x = jax.nn.relu(conv_bn(weights, "conv1", "bn1", images, stride=2))
    x = fnops.max_pool(x, (3, 3), strides=2, padding=1)
    for stage in (1, 2, 3, 4):
        x = block(weights, f"layer{stage}.0", x, stride=1 if stage == 1 else 2)
        x = block(weights, f"layer{stage}.1", x, stride=1)
    x = fnops.adaptive_avg_pool(x, (1, 1))[:, 0, 0]
    return x @ weights["fc.weight"].T + weights["fc.bias"][None]


def load_weights(folder: Path | None) -> Weights:
    """Reads a file, a folder's `model.safetensors`, or else the one on the Hugging Face hub."""
    if folder is None:
        from huggingface_hub import hf_hub_download

        try:
            folder = Path(hf_hub_download(MODEL, "model.safetensors")).parent
        except OSError as error:
            sys.exit(f"error: cannot download {MODEL} ({type(error).__name__}); pass --weights DIR")
    path = folder if folder.is_file() else folder / "model.safetensors"
    try:
        weights = load_file(path)
    except (OSError, SafetensorError) as error:
        sys.exit(f"error: {path}: {error}")
    deeper = "layer1.2.conv1.weight" in weights or "layer1.0.conv3.weight" in weights
    if deeper or not {"layer4.1.bn2.running_var", "fc.weight"} <= weights.keys():
        sys.exit(f"error: {path}: not a ResNet-18 with timm's or torchvision's names")
    return {name: w.astype(np.float32) for name, w in weights.items()}


def load_image(path: Path | None) -> np.ndarray:
    """The central 224 x 224 pixels, normalized as in training."""
    if path is None:
        from sklearn.datasets import load_sample_image

        image = Image.fromarray(np.asarray(load_sample_image("flower.jpg")))
    else:
        try:
            image = ImageOps.exif_transpose(Image.open(path)).convert("RGB")
        except OSError as error:
            sys.exit(f"error: {path}: {error.strerror or 'not a readable image'}")
    image = ImageOps.fit(image, (236, 236), Image.Resampling.BICUBIC).crop((6, 6, 230, 230))
    return ((np.asarray(image) / 255 - MEAN) / STD).astype(np.float32)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image", nargs="?", type=Path, help="default: a photograph of a flower")
    parser.add_argument("--weights", type=Path, metavar="DIR", help=f"default: download {MODEL}")
    args = parser.parse_args()
    image = load_image(args.image)
    probabilities = jax.nn.softmax(resnet18(load_weights(args.weights), image[None])[0])
    for index in np.argsort(probabilities)[::-1][:5]:
        print(f"ImageNet class {index:3}: {probabilities[index]:.3f}")


if __name__ == "__main__":
    main()
