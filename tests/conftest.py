import pytest


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """The duals double the table of cases, and most of them take conic solves."""
    for item in items:
        name = getattr(item, "callspec", None) and item.callspec.params.get("name")
        if isinstance(name, str) and name.endswith("-dual"):
            item.add_marker(pytest.mark.slow)
