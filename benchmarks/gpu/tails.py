def tails(shrink):
    yield from ()
