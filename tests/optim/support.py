import jax
import optax


def run(optimizer, params, gradients, state=None):
    """The parameters and state after one step for each entry of the leading axis of `gradients`."""

    def step(carry, gradient):
        params, state = carry
        updates, state = optimizer.update(gradient, state, params)
        return (optax.apply_updates(params, updates), state), None

    start = params, optimizer.init(params) if state is None else state
    return jax.lax.scan(step, start, gradients)[0]
