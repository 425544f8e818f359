"""A data folder as the jobs would leave it, made without Label Studio or a model."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

from spanloop.backend.labeling import add_window_controls
from spanloop.backend.mirror import Mirror
from spanloop.backend.review import refresh_review
from spanloop.backend.state import ModelRecord, Status
from spanloop.backend.terms import TermStore
from spanloop.corpus import Document, Relation, Span
from spanloop.loop.held_out import score_held_out
from tests import clinic
from tests.backend.questions import CONFIG, Tasks, prefill

FULL, EMPTY = "1.1798899953", "2.1798899953"
MARKUP = '<img src=x onerror="alert(1)">'
TITLE = f"门诊记录 {MARKUP}\u202e\ud83d"
ANN, BO = (
    {"completed_by": n, "created_username": f"{name}@example.com, {n}"} for n, name in ((1, "ann"), (2, "bo"))
)
SENTENCES = clinic.sentences(130)
HELD_OUT = SENTENCES[100:]


def _as_suggested(document):
    spans = tuple(replace(span, score=0.9, source="model") for span in document.spans)
    relations = tuple(replace(link, score=0.9) for link in document.relations)
    return Document(document.id, document.text, spans, relations)


def _record(number, right):
    """A model that gets so many of the held-out sentences right, and finds only the drug in the others."""
    predicted = [
        one if index < right else one.with_spans(one.spans[:1]) for index, one in enumerate(HELD_OUT)
    ]
    return ModelRecord(
        version=f"spanloop-{number}",
        encoder="tiny",
        trained_at=datetime(2027, 1, 2, tzinfo=UTC) + timedelta(hours=number),
        annotations=20 * number,
        tasks=18 * number,
        changed=0.2 if number > 1 else None,
        held_out=score_held_out(HELD_OUT, predicted),
        refused="F1 on triples fell" if right == 3 else None,
    )


class Sample:
    """Ann labels with care. Bo submits what is suggested, and on ten of Ann's texts that lacks the link."""

    def __init__(self, service):
        for uid in (FULL, EMPTY):
            service.setup(uid, add_window_controls(clinic.CONFIG))
            service.state(uid).take_requests()
            service.state(uid).finish_requests()
        service.state(EMPTY).save_status(Status(title="A new project", rank_tag="spanloop"))
        self.state, self.tasks = service.state(FULL), Tasks()
        sources = [self.tasks.source(one.text) for one in SENTENCES]
        for source, one in zip(sources[:40], SENTENCES, strict=False):
            self.tasks.ask(source, "window", clinic.answer(one), lead_time=20, **ANN)
        for source, one in zip(sources[100:], HELD_OUT, strict=True):
            self.tasks.ask(source, "blind", clinic.answer(one), lead_time=30, **ANN)
        for index in range(30, 100):
            shown = replace(SENTENCES[index], relations=()) if index < 40 else SENTENCES[index]
            seconds = 9000 if index == 50 else 2
            self.tasks.ask(
                sources[index], "window", prefill(_as_suggested(shown), "window"), lead_time=seconds, **BO
            )

        text = f"\u202e\x1b{MARKUP}导致头痛"
        spans = Span(2, 2 + len(MARKUP), "药物"), Span(len(text) - 2, len(text), "症状")
        self.turned = Document("", text, spans, (Relation(1, 0, "引起"),))
        self.turned_task = self.tasks.ask(
            self.tasks.source(text), "window", clinic.answer(self.turned), **ANN
        )

        history = [_record(number, right) for number, right in enumerate((6, 11, 15, 17, 3, 20, 21), 1)]
        for record in history[-4:]:
            self.state.model_path(record.version).mkdir(parents=True)
        snapshot = self.refresh()
        counts = {"annotations": len(snapshot.annotations), "held_out_texts": len(snapshot.held_out)}
        self.state.save_status(
            Status(title=TITLE, rank_tag="spanloop", history=history, model=history[-1], rounds=8, **counts)
        )

    def refresh(self, **options):
        """What a job does once it has read the tasks."""
        with Mirror(self.state.mirror_path) as mirror:
            mirror.put(self.tasks.all)
        snapshot, terms = self.tasks.snapshot(), TermStore(self.state.folder)
        terms.learn_from(snapshot.training)
        dictionary = terms.dictionary(CONFIG.schema.entities)
        refresh_review(
            self.state,
            CONFIG,
            answered=snapshot.answered,
            training=snapshot.training,
            dictionary=dictionary,
            **options,
        )
        return snapshot

    def change_status(self, **changes):
        self.state.save_status(self.state.status().model_copy(update=changes))
