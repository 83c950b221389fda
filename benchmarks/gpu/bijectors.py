def bijectors(shrink):
    yield from ()
