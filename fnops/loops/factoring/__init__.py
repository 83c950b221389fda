"""Ghost clipping: per-example norms and clipped sums without per-example gradients.

One example's gradient of a weight is usually `A.T @ B`. The left factor `A` holds the layer's
inputs and the right factor `B` its output cotangents, with one row for each token or pixel.

- The ghost norm is `|A.T @ B|² = sum((A @ A.T) * (B @ B.T))`. It needs only the two Gram matrices
  (Goodfellow, arXiv:1510.01799, for one row; Li et al., arXiv:2110.05679, for many).
- Book-keeping (Bu et al., arXiv:2210.00038) keeps the factors until the norms are known. The
  clipped sum is then one product of the scaled rows of all examples, with no second backward pass.
- Mixed ghost clipping materializes a weight's gradients instead where that is cheaper.

The factors are found in the jaxpr of one example's gradient, so no list of layers is needed.

While tracing, on the graph of `fnops.loops.graph`:
    `_splitting`       cuts a gradient into pieces, such as the slices of a weight.
    `_search`          reads a piece backwards to its `Term`s (`_terms`), by the `_rules`.
                       `_dot_general`, `_convolution` and `_lookup` make the terms, and `_loops`
                       lifts them out of a `scan`. `_head` cuts a fused head into its blocks.
    `_layout`          chooses for each piece between its factors and its gradient (`_costs`).
    `_plan`            gathers the pieces: those outside every stack, and those of one layer.
    `_schedule`        chooses between keeping and replaying the layers' factors, and the chunks.

For each chunk of examples:
    `_evaluation`      runs the graph, and gets the factors as arrays (`_building`, `_factors`).
    `_ghost_clipping`  gives the norms (`_gram`) and the clipped sums (`_outer_products`). It guards
                       against overflow (`_rescaling`) and rows that cancel (`_cancellation`).

To factor through another primitive, add its rule to the table in `_rules`.
"""
