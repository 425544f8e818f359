"""A job's look at the labels themselves: likely errors, agreement, and annotators' work."""

from collections.abc import Sequence
from datetime import UTC, datetime

from spanloop.backend import annotators
from spanloop.backend.fold import Folded
from spanloop.backend.labeling import LabelingConfig
from spanloop.backend.records import Dismissed, Item, Label, Opinions, Review, Work
from spanloop.backend.state import ProjectState
from spanloop.backend.tasks import Task
from spanloop.backend.terms import TermStore
from spanloop.corpus import Document, Stretch
from spanloop.corpus.document import join_stretches, overlap
from spanloop.dictionary import Dictionary
from spanloop.loop.insight import opinions
from spanloop.loop.insight.claims import Claim, claims_of
from spanloop.loop.insight.suspects import Suspect, find_suspects
from spanloop.loop.learning import digest
from spanloop.loop.round import Progress

MOST_ITEMS = 1000
_CONTEXT = 80  # characters on either side of a label
_LONGEST_NAME = 200


def excerpt(text: str, stretches: Sequence[Stretch]) -> tuple[str, list[Stretch]]:
    """The text around some stretches, and their places in that."""
    marks = join_stretches((start, min(end, start + _LONGEST_NAME)) for start, end in stretches)
    shown, places, last = "", [], 0
    for low, high in join_stretches((max(0, start - _CONTEXT), end + _CONTEXT) for start, end in marks):
        shown += " … " if low > last else ""
        shift = len(shown) - low
        places += [(start + shift, end + shift) for start, end in marks if low <= start < high]
        shown, last = shown + text[low:high], high
    return shown + (" …" if last < len(text) else ""), places


def _task_to_mend(suspect: Suspect, folded: Folded, config: LabelingConfig) -> Task:
    """The latest answer that holds the label or, for a missing one, that was asked about its place."""
    claim = suspect.claim

    def fit(one: annotators.Submission) -> tuple[bool, bool, datetime]:
        was_asked = any(overlap(folded.ask_of(one.task).window, stretch) for stretch in claim.stretches)
        holds = suspect.labelled is not None and claim in claims_of(annotators.labels_of([one], config))
        return holds, was_asked, one.annotation.updated_at

    given = annotators.submissions([folded])
    return (max(given, key=fit) if len(given) > 1 else given[0]).task


def _key(suspect: Suspect) -> str:
    return digest(suspect.document.text, tuple(suspect.claim), suspect.labelled is None)


def _item(suspect: Suspect, folded: Folded, config: LabelingConfig) -> Item:
    text = suspect.document.text

    def spelled(claim: Claim | None) -> Label | None:
        if claim is None:
            return None
        head, *tail = (text[start:end][:_LONGEST_NAME] for start, end in claim.stretches)
        return Label(label=claim.label, head=head, tail=tail[0] if tail else None)

    claims = [claim for claim in (suspect.labelled, suspect.proposed) if claim]
    shown, marks = excerpt(text, [stretch for claim in claims for stretch in claim.stretches])
    task = _task_to_mend(suspect, folded, config)
    heard = [one for one in suspect.evidence if one.weight]
    return Item(
        key=_key(suspect),
        fault=suspect.fault,
        project=task.project,
        task=task.id,
        labelled=spelled(suspect.labelled),
        proposed=spelled(suspect.proposed),
        against=[one.remark for one in heard if one.claim == suspect.labelled],
        in_favour=[one.remark for one in heard if one.claim == suspect.proposed],
        excerpt=shown,
        marks=marks,
    )


def _review(
    suspects: Sequence[Suspect], answered: Sequence[Folded], config: LabelingConfig, dismissed: set[str]
) -> Review:
    """Dismissed items stay in the list, so that they can be brought back, but take no one's place."""
    folded_of = {folded.document.id: folded for folded in answered}
    items, room, more = [], MOST_ITEMS, 0
    for suspect in suspects:
        is_open = _key(suspect) not in dismissed
        if is_open and not room:
            more += 1
        else:
            room -= is_open
            items.append(_item(suspect, folded_of[suspect.document.id], config))
    return Review(items=items, more=more)


def refresh_review(
    state: ProjectState,
    config: LabelingConfig,
    *,
    answered: Sequence[Folded],
    training: Sequence[Document],
    dictionary: Dictionary,
    cross_validate: bool = False,
    encoder: str | None = None,
    progress: Progress | None = None,
) -> None:
    """Bring the review list and the work figures up to date, if anything has changed.

    `answered` has every text with an annotation, and `training` those of them that a model may learn.
    """
    if cross_validate:
        found = opinions.cross_validate(
            training, config.schema, encoder=encoder, cache_dir=state.vectors, progress=progress
        )
        texts = {digest(text): list(opinion.items()) for text, opinion in found.items()}
        Opinions(made_at=datetime.now(UTC), texts=texts).write(state)
    given, dismissed = annotators.submissions(answered), Dismissed.read(state).keys
    made_from = digest(
        [(one.annotation.id, one.annotation.updated_at.timestamp()) for one in given],
        [(one.id, one.text) for one in training],
        *(config.schema, dismissed, TermStore(state.folder).users_revision()),
    )
    if not cross_validate and made_from == Work.read(state).made_from == Review.read(state).made_from:
        return

    stored, versions = Opinions.read(state), annotators.own_versions(answered, config)
    texts_judged = {one.text: dict(own) for one in training if (own := stored.texts.get(digest(one.text)))}
    learned_from = {one.id for one in training}
    held_out = [
        config.schema.restrict(one.document) for one in answered if one.document.id not in learned_from
    ]
    suspects = find_suspects(
        training, opinions=texts_judged, dictionary=dictionary, versions=versions, held_out=held_out
    )
    review = _review(suspects, answered, config, set(dismissed))
    review.model_copy(update={"made_from": made_from}).write(state)
    total, people, kinds = annotators.tallies(given)
    texts_now = {digest(one.text) for one in training}
    Work(
        made_from=made_from,
        total=total,
        annotators=people,
        kinds=kinds,
        agreement=annotators.pairings(versions),
        cross_validated_at=stored.made_at,
        labelled_texts=len(texts_now),
        cross_validated_texts=len(texts_now & stored.texts.keys()),
    ).write(state)
