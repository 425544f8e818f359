import pytest

from spanloop.backend.app import create_app
from spanloop.backend.service import Service
from spanloop.backend.settings import load_settings
from tests.pages.sample import Sample


@pytest.fixture
def service(tmp_path):
    """Its dispatcher is never started, so nothing calls the address."""
    return Service(load_settings(data_dir=tmp_path / "data", studio_public_url="http://localhost:8080/"))


@pytest.fixture
def sample(service):
    return Sample(service)


@pytest.fixture
def client(service):
    return create_app(service).test_client()
