import jax
from jax.experimental import checkify

from fnops._compat import checkify_table
from fnops._compat.checkify_effect import check_under_checkify
from tests.compat.faults import assert_fault, raises


def test_checkify_refuses_an_unknown_call(monkeypatch):
    expected = checkify_table.NEEDED
    monkeypatch.setattr(checkify_table, "NEEDED", False)
    checked = checkify.checkify(lambda x: check_under_checkify(x > 0, "not positive"))
    assert_fault(
        raises(NotImplementedError, "Checkify rule", lambda: jax.eval_shape(checked, 1.0)),
        expected=expected,
        remedy="delete _compat/checkify_table.py",
    )
