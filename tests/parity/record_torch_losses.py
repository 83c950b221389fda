"""Records the losses and norms of PyTorch and torchvision.

Run by hand, with both installed: python -m tests.parity.record_torch_losses
"""

import functools
import itertools

import numpy as np
import torch
import torch.nn.functional as F
from torchvision import ops

from tests.parity.fixtures import data, loss_inputs, save
from tests.parity.record_torch import bind, case

D = loss_inputs()
REDUCTIONS = ("none", "sum", "mean")


def cross_entropy():
    ids, weights = torch.tensor(D.some_ignored), torch.tensor(D.per_class)
    for reduction, smoothing, weighted in itertools.product(REDUCTIONS, (0.0, 0.1), (False, True)):
        theirs = {"reduction": reduction, "label_smoothing": smoothing}
        ours = {**theirs, "class_weights": D.per_class if weighted else None}
        theirs["weight"] = weights if weighted else None
        yield case("softmax_cross_entropy", ours, bind("cross_entropy", **theirs), D.x, D.soft)
        ours = {**ours, "labels": D.some_ignored, "ignore_index": -100}
        ours["reduction"] = reduction.replace("mean", "weighted_mean")
        yield case("softmax_cross_entropy", ours, bind("cross_entropy", ids, **theirs), D.x)
        if not weighted:
            del ours["class_weights"]

            def head(x, w, b, theirs=theirs):
                return F.cross_entropy(F.linear(x, w.T, b), ids, **theirs)

            yield case(
                "linear_with_bias", {**ours, "chunk_size": 2}, head, D.x, data(5, 5), data(5)
            )
    pixels = np.arange(12).reshape(2, 2, 3) % 5
    function = bind("cross_entropy", torch.tensor(pixels), reduction="none")
    yield case(
        "softmax_cross_entropy", {"labels": pixels.tolist(), "axis": 1}, function, data(2, 5, 2, 3)
    )


def reducible():
    low = data(2, 6, 2)
    boxes = np.concatenate([low, low + 0.5 + data(2, 6, 2, seed=1) ** 2], -1)
    weighting = {"pos_weight": D.per_class, "weights": D.per_row[:, None]}
    tensors = {k.rstrip("s"): torch.tensor(v) for k, v in weighting.items()}
    table = [
        (
            "sigmoid_cross_entropy",
            weighting,
            F.binary_cross_entropy_with_logits,
            tensors,
            D.x,
            D.soft,
        ),
        ("sigmoid_focal_loss", {}, ops.sigmoid_focal_loss, {}, D.x, D.hard),
        ("sigmoid_focal_loss", {"alpha": None}, ops.sigmoid_focal_loss, {"alpha": -1}, D.x, D.soft),
        ("squared_error", {}, F.mse_loss, {}, D.x, D.y),
        ("absolute_error", {}, F.l1_loss, {}, D.x, D.y),
        ("huber_loss", {"delta": 1.5}, F.huber_loss, {"delta": 1.5}, D.x, D.y),
        ("poisson_loss", {}, F.poisson_nll_loss, {}, D.x, D.y**2),
        ("triplet_loss", {}, F.triplet_margin_loss, {"eps": 0}, D.x, D.y, D.z),
        ("box_iou_loss", {}, ops.generalized_box_iou_loss, {}, *boxes),
        ("box_iou_loss", {"kind": "diou"}, ops.distance_box_iou_loss, {}, *boxes),
    ]
    for (op, ours, function, theirs, *inputs), r in itertools.product(table, REDUCTIONS):
        bound = functools.partial(function, **theirs, reduction=r)
        yield case(op, {**ours, "reduction": r}, bound, *inputs)
    yield case("box_iou_loss", {"kind": "iou"}, lambda a, b: 1 - ops.box_iou(a, b).diag(), *boxes)


def distillation(student):
    log_q, p = F.log_softmax(student / 2, 1), F.softmax(torch.tensor(D.y) / 2, 1)
    return 4 * F.kl_div(log_q, p, reduction="batchmean")


def multiscale(a, b, target):
    def level(flow):
        (h, w), (full_h, full_w) = flow.shape[1:3], target.shape[1:3]
        small = F.interpolate(target.movedim(-1, 1), (h, w), mode="bilinear").movedim(1, -1)
        return (flow - small * torch.tensor([w / full_w, h / full_h])).norm(dim=-1).sum() / 2

    return 0.3 * level(a) + 0.1 * level(b)


def others():
    options = {"teacher_logits": D.y, "temperature": 2.0, "reduction": "mean"}
    yield case("distillation_loss", options, distillation, D.x)
    yield case(
        "multiscale_of_two", {}, multiscale, data(2, 3, 4, 2), data(2, 2, 3, 2), data(2, 7, 8, 2)
    )
    for order in 1, 2, 3.5, np.inf:
        function = functools.partial(torch.linalg.vector_norm, ord=order, dim=1)
        yield case("norm", {"ord": order, "axis": 1}, function, D.x)
        yield case("normalize", {"ord": order}, bind("normalize", order), D.x)
    yield case("cosine_similarity", {}, F.cosine_similarity, D.x, D.y)
    yield case("pairwise_distances", {}, torch.cdist, D.x, D.y[:4])


if __name__ == "__main__":
    save("torch_losses", torch.__version__, [*cross_entropy(), *reducible(), *others()])
