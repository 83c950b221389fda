"""Finding, in the jaxpr of one example's gradient, the weights whose gradient is a thin product."""
