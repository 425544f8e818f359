import os
from pathlib import Path

import pytest
from hypothesis import settings

# Tiny models gain nothing from more threads, and on a busy machine they lose a great deal.
os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile("seeded", derandomize=True, deadline=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """Public corpora and recorded requests, which live beside the checkout."""
    folder = Path(__file__).parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip(f"{folder} is absent")
    return folder
