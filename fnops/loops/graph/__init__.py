"""The jaxpr of one example's gradient, as a graph that can be read backwards and run in part.

`_values`        has the graph's `Value`s and `Step`s, and runs those that some targets need.
`_scan`          is the step of a `scan`, which can be asked for more results than it had.
`_inlining`      builds a graph from a jaxpr.
`_batched_scan`  runs a `scan` on a whole chunk, so that its body can sum over the examples.
`_cost`          estimates the memory and the time of running a graph on a chunk.
"""
