"""Checks the ResNet example against timm on the real weights, and records a narrow stand-in.

Run by hand, with timm installed: PYTHONPATH=examples python -m tests.parity.record_timm
"""

import numpy as np
import port_resnet
import timm
import torch

from tests.parity.fixtures import data, made_up_weights, save


def logits(model, images):
    with torch.no_grad():
        return model.eval()(torch.tensor(images).movedim(-1, 1)).numpy()


if __name__ == "__main__":
    images = np.stack([port_resnet.load_image(None), data(224, 224, 3)])
    theirs = logits(timm.create_model(f"hf_hub:{port_resnet.MODEL}", pretrained=True), images)
    ours = port_resnet.resnet18(port_resnet.load_weights(None), images)
    print(f"timm {timm.__version__}: the logits differ by at most {abs(ours - theirs).max():.1e}")

    narrow = timm.create_model("resnet18", channels=(64, 8, 8, 8), num_classes=10)
    shapes = {name: list(w.shape) for name, w in narrow.state_dict().items()}
    narrow.load_state_dict({name: torch.tensor(w) for name, w in made_up_weights(shapes).items()})
    save(
        "timm", timm.__version__, [{"shapes": shapes, "logits": logits(narrow, data(2, 64, 50, 3))}]
    )
