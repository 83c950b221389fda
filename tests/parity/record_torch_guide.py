"""Records PyTorch's list of losses, and its side of each line in the porting guide.

Run by hand after changing such a line: python -m tests.parity.record_torch_guide
"""

import inspect

import torch
import torch.nn.functional as F

from tests.parity import guide
from tests.parity.fixtures import cotangent, save

REDUCING = {"reduction", "size_average", "reduce"}  # The last two are old spellings of the first.


def losses():
    """Each public function that takes a `reduction` or is named a loss, with its other options."""
    for name, function in vars(F).items():
        parameters = inspect.signature(function).parameters if inspect.isfunction(function) else {}
        if not name.startswith("_") and ("reduction" in parameters or name.endswith("_loss")):
            optional = {key for key, p in parameters.items() if p.default is not p.empty}
            yield name, sorted(optional - REDUCING)


def evaluate(call, tensors):
    arrays = {name: torch.tensor(x) for name, x in (guide.DIFFERENTIATED | guide.FIXED).items()}
    return eval(call, {"F": F, "torch": torch} | guide.NUMBERS | arrays | tensors)


def line(call):
    tensors = {
        name: torch.tensor(x, requires_grad=True)
        for name, x in guide.differentiated_in(call).items()
    }
    value = evaluate(call, tensors)
    gradients = torch.autograd.grad(value, tensors, torch.tensor(cotangent(value.shape)))
    is_mean = value.ndim == 0 and "reduction" not in call
    return {
        "value": value.detach().numpy(),
        "gradients": {name: gradient.numpy() for name, gradient in gradients.items()},
        "unreduced": evaluate(f"{call[:-1]}, reduction='none')", {}).numpy() if is_mean else None,
    }


if __name__ == "__main__":
    recording = {
        "losses": dict(losses()),
        "lines": {call: line(call) for call in guide.LINES},
        "differences": {call: evaluate(call, {}).numpy() for call, *_ in guide.DIFFERENCES},
    }
    save("torch_guide", torch.__version__, [recording])
