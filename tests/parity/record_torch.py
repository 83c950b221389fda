"""Records PyTorch's outputs and gradients. Run by hand: python -m tests.parity.record_torch"""

import itertools

import torch
import torch.nn.functional as F

from tests.parity.fixtures import cotangent, data, save

SPATIAL = {1: (11,), 2: (7, 6), 3: (5, 4, 6)}


def case(op, options, function, *inputs, channel_axis=None):
    """`fnops.<op>(*inputs, **options)` should equal `function(*inputs)`, which takes NCHW."""
    tensors = [torch.tensor(x, requires_grad=True) for x in inputs]
    x = tensors[0].movedim(-1, 1) if channel_axis == -1 else tensors[0]
    outputs = function(x, *tensors[1:])
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    outputs = [y.movedim(1, -1) if channel_axis == -1 else y for y in outputs]
    gradients = torch.autograd.grad(outputs[0], tensors, torch.tensor(cotangent(outputs[0].shape)))
    return {
        "op": op,
        "options": options if channel_axis is None else {**options, "channel_axis": channel_axis},
        "inputs": inputs,
        "outputs": [y.detach().numpy() for y in outputs],
        "gradients": [g.numpy() for g in gradients],
    }


def images(rank, axis, channels=2, ties=False):
    shape = (2, channels, *SPATIAL[rank]) if axis == 1 else (2, *SPATIAL[rank], channels)
    return data(*shape, seed=rank, ties=ties)


def bind(name, *args, **kwargs):
    return lambda x, *rest: getattr(F, name)(x, *args, *rest, **kwargs)


def pooling():
    grid = itertools.product(SPATIAL, [(2, 2, 0), (3, 2, 1), (2, 3, 1)], [False, True])
    for i, (rank, (size, stride, pad), ceil) in enumerate(grid):
        axis, dilation, counted = (1, -1)[i // 2 % 2], 1 + (i % 3 == 0), i % 4 in (1, 2)
        options = {"window": [size] * rank, "strides": stride, "padding": pad, "ceil_mode": ceil}
        yield case(
            "max_pool_with_indices",
            {**options, "dilation": dilation},
            bind(f"max_pool{rank}d", size, stride, pad, dilation, ceil, return_indices=True),
            images(rank, axis, ties=True),
            channel_axis=axis,
        )
        yield case(
            "avg_pool",
            {**options, "count_include_pad": counted},
            bind(f"avg_pool{rank}d", size, stride, pad, ceil, counted),
            images(rank, axis),
            channel_axis=axis,
        )
    for rank, axis in (1, 1), (2, -1), (3, 1):
        shape, x = [4, 3, 7][:rank], images(rank, axis, ties=True)
        for kind in ("avg", "max"):
            pool = bind(f"adaptive_{kind}_pool{rank}d", shape)
            yield case(f"adaptive_{kind}_pool", {"output_shape": shape}, pool, x, channel_axis=axis)
        options, pool = {"window": [2] * rank, "p": 3.0}, bind(f"lp_pool{rank}d", 3.0, 2)
        yield case("lp_pool", options, pool, abs(images(rank, axis)), channel_axis=axis)

        def unpool(x, rank=rank):
            y, indices = getattr(F, f"max_pool{rank}d")(x, 2, return_indices=True)
            return getattr(F, f"max_unpool{rank}d")(y, indices, 2, output_size=SPATIAL[rank])

        options = {"window": [2] * rank, "spatial_shape": SPATIAL[rank]}
        yield case("pool_and_unpool", options, unpool, x, channel_axis=axis)


def normalization():
    affine = data(4, seed=5), data(4, seed=6)
    for rank, axis in (1, -1), (2, 1), (2, -1), (3, 1):
        x = images(rank, axis, channels=4)
        for op, options, function in [
            ("batch_norm_alone", {}, bind("batch_norm", None, None, training=True)),
            ("instance_norm", {}, bind("instance_norm", None, None)),
            ("group_norm_of_two", {}, bind("group_norm", 2)),
        ]:
            yield case(op, options, function, x, *affine, channel_axis=axis)
        function = bind("local_response_norm", rank + 1, alpha=0.5)
        options = {"size": rank + 1, "alpha": 0.5}
        yield case("local_response_norm", options, function, x, channel_axis=axis)
    x, scale, bias = data(3, 4, 5), data(4, 5, seed=1), data(4, 5, seed=2)
    yield case("layer_norm", {"axis": [1, 2]}, bind("layer_norm", (4, 5)), x, scale, bias)
    yield case("rms_norm", {}, bind("rms_norm", (5,), eps=1e-6), x, scale[0])
    yield case("weight_norm", {"channel_axis": 0}, weight_norm, x, data(3, seed=3))
    yield case("spectral_norm_from_ones", {}, spectral_norm, scale)


def weight_norm(direction, gain):
    layer = torch.nn.utils.parametrizations.weight_norm(torch.nn.Conv1d(4, 3, 5))
    return layer.parametrizations.weight[0](gain[:, None, None], direction)


def spectral_norm(weight):
    layer = torch.nn.utils.spectral_norm(torch.nn.Linear(4, 5, bias=False))
    values = {"weight_orig": weight.T, "weight_u": torch.ones(5)}
    return torch.func.functional_call(layer, values, torch.eye(4)), values["weight_u"]


def running_statistics():
    for rank in SPATIAL:
        layer = getattr(torch.nn, f"BatchNorm{rank}d")(2, affine=False)
        batches = [i + (1 + i) * images(rank, 1)[..., :3] for i in range(4)]
        outputs = [layer.train(i < 3)(torch.tensor(x)).numpy() for i, x in enumerate(batches)]
        yield {
            "options": {"decay": 0.9, "unbiased_running_variance": True, "channel_axis": 1},
            "batches": batches,
            "outputs": outputs,
            "stats": [layer.running_mean.numpy(), layer.running_var.numpy()],
        }


if __name__ == "__main__":
    save("torch", torch.__version__, [*pooling(), *normalization(), *running_statistics()])
