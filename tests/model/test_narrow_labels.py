"""The network learns from an answer no more than was asked."""

from dataclasses import replace

import torch

from spanloop.corpus import Schema
from spanloop.model.batches import make_answers, make_batch
from spanloop.model.device import pad_vectors
from spanloop.model.encoder import load_encoder
from spanloop.model.labels import Labels
from spanloop.model.lessons import Lessons, validation_texts
from spanloop.model.loss import total_loss
from spanloop.model.memory import Memory
from spanloop.model.network import Network
from tests.model.samples import marked

REVIEWED = marked("患[肺炎|疾病]和[贫血|疾病]。")


def gradients(encoder, document, link=-3):
    """Those of the tagger's and of the pair scorer's last bias."""
    encoder, labels = load_encoder(encoder), Labels.learn([], Schema(("疾病",), ("并发症",)), "pairs")
    (example,) = Lessons([document], encoder, Memory.learn([document], labels), ()).examples
    torch.manual_seed(0)
    network = Network(encoder.width, labels).eval()
    network.pair.bias.data[1] = link
    vectors = pad_vectors(encoder.vectors([example.chunk]))
    network.to(vectors.device)
    total_loss(network, vectors, make_batch([example], 1), make_answers([example.targets])).backward()
    return network.emissions.bias.grad, network.pair.bias.grad


def test_tagged_text_teaches_the_tagger_all_and_the_linker_nothing(encoder):
    tagger, linker = gradients(encoder, replace(REVIEWED, reviewed=(), tagged=REVIEWED.reviewed))
    full_tagger, full_linker = gradients(encoder, REVIEWED)
    assert torch.equal(tagger, full_tagger)
    # The second logit is the linker's: that the triple holds if both ends are entities.
    assert linker[1] == 0 and (full_linker > 0).all()


def test_where_only_entities_are_known_a_triple_follows_the_linker(encoder):
    tagged = replace(REVIEWED, reviewed=(), tagged=REVIEWED.reviewed)
    assert gradients(encoder, tagged, link=9)[1][0] < 0 < gradients(encoder, tagged, link=-9)[1][0]


def test_verdicts_on_pairs_are_enough_to_calibrate_on():
    verdict = replace(REVIEWED, spans=(), reviewed=(), checked_pairs=(((1, 3), (4, 6)),))
    documents = [replace(verdict, text=f"{verdict.text}{number}") for number in range(200)]
    assert len(validation_texts(documents)) == 20


def test_a_rejected_pair_lowers_the_link_and_teaches_no_tag(encoder):
    tagger, linker = gradients(
        encoder, replace(REVIEWED, spans=(), reviewed=(), checked_pairs=(((1, 3), (4, 6)),))
    )
    assert tagger.abs().max() < 1e-6
    assert (linker > 0).all()
