"""Rewrites a bijector's links so that they pass through fewer values that can round to an end.

`Exp` followed by `Inverse(Exp())` underflows at -200, though together they are the identity.
"""

from fnops.bijectors import Bijector, Exp, Inverse, Sigmoid, Softplus, Tanh


def unconstrains(link: Bijector) -> bool:
    """Whether `link` is the inverse of a built-in map onto a bounded range, as `log` is."""
    return type(link) is Inverse and type(link.bijector) in (Exp, Softplus, Sigmoid, Tanh)


def fuse_pair(first: Bijector, second: Bijector) -> list[Bijector] | None:
    """Links that do what `first` and then `second` do, with no bounded value in between."""
    if not (isinstance(second, Inverse) and unconstrains(second)):
        return None
    inverted = second.bijector
    if type(first) is type(inverted):
        return []
    if type(first) not in (Exp, Softplus, Sigmoid) or type(inverted) not in (Exp, Softplus):
        return None
    # The two meet at the logarithm of the bounded value.
    to_log, from_log = first._log_of_forward() or [], inverted._log_of_forward() or []
    return [*to_log, *map(Inverse, reversed(from_log))]


def fuse_links(links: list[Bijector]) -> list[Bijector]:
    """Applies `fuse_pair` to neighbours, from the first link to the last."""
    fused: list[Bijector] = []
    for link in links:
        if fused and (replacement := fuse_pair(fused[-1], link)) is not None:
            fused[-1:] = replacement
        else:
            fused.append(link)
    return fused
