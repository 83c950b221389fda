"""Runs the tests of one form together, so that they share its programs in `programs.py`."""

from tests.distributions.families import Form


def pytest_collection_modifyitems(items):
    def form_of(item):
        return item.callspec.params.get("form") if hasattr(item, "callspec") else None

    places = [i for i, item in enumerate(items) if isinstance(form_of(item), Form)]
    in_order = sorted((items[i] for i in places), key=lambda item: str(form_of(item)))
    for i, item in zip(places, in_order, strict=True):
        items[i] = item
