"""From a round's choices to the batch that is published: still open, and with its share of blind tasks."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from spanloop.backend import blind
from spanloop.backend.settings import ProjectOptions
from spanloop.backend.snapshot import Snapshot
from spanloop.corpus import Stretch
from spanloop.corpus.document import overlap
from spanloop.loop.asks import Ask, is_open


def still_open(asks: Sequence[Ask], before: Snapshot, now: Snapshot) -> list[Ask]:
    """Leave out what was answered, skipped, edited, deleted or held out while the round ran."""
    return [
        ask
        for ask in asks
        if (item := now.pool.get(ask.document_id))
        and item.document.text == before.texts[ask.document_id]
        and is_open(item, ask)
    ]


def _draw(
    snapshot: Snapshot, count: int, options: ProjectOptions, ranked: Collection[int], seed: int
) -> list[Ask]:
    sentences = snapshot.held_out_text.sentences
    count = min(count, options.blind_cap - len(sentences))
    # A sentence yields several windows, so a share of the tasks could be most of a small project's text.
    room = 2 * options.blind_share * sum(map(len, snapshot.texts.values())) - sum(map(len, sentences))
    if count <= 0 or room <= 0:
        return []
    # Someone may have a task of the last batch open. To pass over older picks too would leave the easy text.
    begun: dict[str, tuple[Stretch, ...]] = {}
    for ask, task in snapshot.waiting.items():
        if task.id in ranked:
            begun[ask.document_id] = (*begun.get(ask.document_id, ()), ask.window)
    pool = [
        replace(item, waiting=begun.get(name, ())) if item.waiting else item
        for name, item in snapshot.pool.items()
    ]
    return blind.draw(pool, count, np.random.default_rng([seed, len(sentences)]))


def with_blind_tasks(
    asks: Sequence[Ask], snapshot: Snapshot, options: ProjectOptions, ranked: Collection[int], seed: int
) -> tuple[list[Ask], blind.HeldOutText]:
    """The batch, and the held-out text once it is published. `ranked` are the tasks of the last batch."""
    kinds = [task.kind for folded in snapshot.answered for task in folded.windows if task.submitted]
    size = min(options.top_k, len(asks) + len(snapshot.blind))
    places = blind.places(size, options.blind_share, len(kinds), kinds.count("blind"))
    drawn = _draw(snapshot, len(places) - len(snapshot.blind), options, ranked, seed)
    sentences = (snapshot.texts[ask.document_id][slice(*ask.window)] for ask in drawn)
    held = blind.HeldOutText([*snapshot.held_out_text.sentences, *sentences])
    batch = [
        ask
        for ask in asks
        if not any(
            overlap(ask.window, stretch) for stretch in held.stretches(snapshot.texts[ask.document_id])
        )
    ]
    waiting = snapshot.blind + drawn
    for place, ask in zip(places, waiting, strict=False):
        batch.insert(place, ask)
    return (batch + waiting[len(places) :])[: options.top_k], held
