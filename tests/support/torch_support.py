"""Fixtures of the tests of drupe.torch. Importing this skips them where there is no PyTorch."""

import pytest

torch = pytest.importorskip("torch")


@pytest.fixture(autouse=True)
def seed_and_threads():
    """One thread unless a test asks for more: OpenMP's spin, and crawl beside other tests."""
    before = torch.get_num_threads()
    torch.manual_seed(0)
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.fixture
def fallbacks(monkeypatch, capsys):
    """Gives what has been said about falling back since it was last called."""
    monkeypatch.setenv("DRUPE_VERBOSE", "1")
    return lambda: capsys.readouterr().err
