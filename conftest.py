"""The names that doctests may use without importing them."""

import jax
import jax.numpy as jnp
import optax
import pytest

import fnops
import optim


@pytest.fixture(autouse=True)
def _doctest_names(doctest_namespace: dict[str, object]) -> None:
    doctest_namespace.update(jax=jax, jnp=jnp, optax=optax, fnops=fnops, optim=optim)
