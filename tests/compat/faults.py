"""Comparing a fault of JAX with the versions that its workaround names."""

import jax


def assert_fault(is_present, *, expected, remedy):
    """`remedy` says what to delete once no supported version of jax has the fault."""
    assert is_present or not expected, (
        f"jax {jax.__version__} has mended this fault. Record that in the workaround and in this "
        f"test. Once no supported version has the fault, {remedy}."
    )
    assert expected or not is_present, (
        f"jax {jax.__version__} has this fault too. Add it to the versions of the workaround."
    )


def raises(error_type, text, function):
    """Whether `function()` raises that error. Any other error fails the test."""
    try:
        function()
    except error_type as error:
        if text not in str(error):
            raise
        return True
    return False


def cpu_temporary_bytes(function, *shapes):
    with jax.default_device(jax.devices("cpu")[0]):
        lowered = jax.jit(function).lower(*(jax.ShapeDtypeStruct(shape, "f4") for shape in shapes))
        return lowered.compile().memory_analysis().temp_size_in_bytes
