"""What a loss needs from each row of logits, in a form that can be computed part by part.

A softmax is a sum of `exp(logit - max_logit)`. We call such a constant an anchor. The sums over two
sets of classes can be added once both are rescaled to common anchors, so the logits need not exist
at once. A loss must not depend on the choice of anchors, and no gradient flows through them.

A loss's formula takes a function `summarize`, which gives it a statistic's anchors and sums. The
same formula then runs on whole logits, in blocks of classes and in blocks of tokens.
"""
