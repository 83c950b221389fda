"""Ghost clipping: per-example norms and clipped sums without per-example gradients.

One example's gradient of a weight is usually `A.T @ B`. The left factor `A` holds the layer's
inputs and the right factor `B` its output cotangents, with one row for each token or pixel.

- The ghost norm is `|A.T @ B|² = sum((A @ A.T) * (B @ B.T))`. It needs only the two Gram matrices
  (Goodfellow, arXiv:1510.01799, for one row; Li et al., arXiv:2110.05679, for many).
- Book-keeping (Bu et al., arXiv:2210.00038) keeps the factors until the norms are known. The
  clipped sum is then one product of the scaled rows of all examples, with no second backward pass.
- Mixed ghost clipping materializes a weight's gradients instead where that is cheaper.

The factors are found in the jaxpr of one example's gradient, so no list of layers is needed.

While tracing:
    `_graph`           turns the jaxpr into a graph of `Value`s.
    `_rules`           reads a gradient backwards to its `Term`s (`_terms`), by one rule for each
                       primitive. `_dot_general`, `_convolution` and `_lookup` make the terms.
    `_plan`            chooses for each weight between its factors and its gradient.

For each chunk of examples:
    `_evaluation`      runs the graph under `vmap`, and gives the factors as arrays (`_factors`).
    `_ghost_clipping`  gives the norms (`_gram`) and the clipped sums (`_outer_products`). It guards
                       against overflow (`_rescaling`) and rows that cancel (`_cancellation`).

To factor through another primitive, add its rule to the tables in `_rules`.
"""
