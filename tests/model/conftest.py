import pytest

from spanloop.model import train
from tests.model.samples import sentences
from tests.tiny_encoder import build_tiny_encoder


@pytest.fixture(scope="package")
def encoder(tmp_path_factory):
    texts = [document.text for document in sentences()]
    return str(
        build_tiny_encoder(tmp_path_factory.mktemp("encoder"), [*texts, "甲乙丙丁与互为因果且导致性2型"])
    )


@pytest.fixture(scope="package")
def extractor(encoder):
    return train(sentences()[:24], encoder=encoder, effort="quick")
