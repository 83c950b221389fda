"""Draws docs/speed-ups.svg from the table in docs/benchmarks.md: python -m benchmarks.chart"""

from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

DOCS = Path(__file__).parents[1] / "docs"
# A label, and how its row of the table starts.
SHOWN = {
    "Max pooling 3x3": "max 3x3/2 pad 1, (32, 56, 56, 64) |",
    "Average pooling 3x3": "avg 3x3/2 pad 1, (32, 56, 56, 64) |",
    "Batch norm": "batch norm, (32, 56, 56, 64) |",
    "Layer norm": "layer norm",
    "RMS norm": "RMS norm",
    "CNN training step": "CNN step",
    "Softmax cross-entropy": "softmax cross-entropy",
    "Linear cross-entropy": "linear cross-entropy, 4096 x 256 x 32000 |",
    "LAMB": "LAMB, 13.8",
    "LARS": "LARS, 13.8",
    "AdaMax-clip": "AdaMax-clip, 13.8",
    "SGLD": "SGLD, 13.8",
    "Pairwise distances": "distances, (1024, 128) twice |",
    "Nearest code": "nearest_code, (16384",
}


def speed_up(start: str) -> float:
    lines = (DOCS / "benchmarks.md").read_text(encoding="utf-8").splitlines()
    row = next(line for line in lines if line.startswith(f"| {start}"))
    return float(row.split("|")[4].strip().removesuffix("x"))


def main() -> None:
    ratios, labels = zip(
        *sorted((speed_up(row), label) for label, row in SHOWN.items()), strict=True
    )
    figure = Figure(figsize=(7, 4.5), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(labels, [r - 1 for r in ratios], left=1, color="#4051b5")
    axes.bar_label(bars, [f"{ratio:.3g}x" for ratio in ratios], padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlim=(0.45, 2 * ratios[-1]))
    axes.set_xlabel("Speed-up over flax, optax or jax.numpy (2 CPU cores)")
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.spines[["top", "right"]].set_visible(False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "fnops"}):
        figure.savefig(DOCS / "speed-ups.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
