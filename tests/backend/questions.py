"""Tasks of each kind, made and answered as the backend and the editor would."""

from collections import Counter

from spanloop.backend.fold import fold
from spanloop.backend.labeling import add_window_controls, parse_config
from spanloop.backend.mirror import Mirror
from spanloop.backend.results import question_result
from spanloop.backend.snapshot import Snapshot
from spanloop.backend.tasks import Task, question_data
from spanloop.corpus import Document
from spanloop.loop.asks import Ask
from tests import clinic

CONFIG = parse_config(add_window_controls(clinic.CONFIG))


class Tasks:
    """A project's tasks, with annotations in the order in which they are added."""

    def __init__(self):
        self.all = []

    def _add(self, data, result, **annotation):
        number = len(self.all) + 1
        answer = {"id": number, "result": result, "updated_at": 1e9 + number, **annotation}
        self.all.append(Task(id=number, data=data, annotations=[] if result is None else [answer], project=1))
        return self.all[-1]

    def source(self, text, result=None, **data):
        return self._add({"body": text, **data}, result)

    def ask(self, source, kind, result=None, *, window=None, spans=(), label=None, **annotation):
        text = source.data["body"]
        ask = Ask(str(source.id), window or (0, len(text)), kind, tuple(spans), label)
        return self._add(question_data(source, text, ask), result, **annotation)

    def document(self, source, notes=None):
        group = [task for task in self.all if task.source_id == source.id]
        return fold(group, CONFIG, Counter() if notes is None else notes)[0].document

    def snapshot(self):
        with Mirror(":memory:") as mirror:
            mirror.put(self.all)
            return Snapshot.read(mirror, CONFIG)


def prefill(known, kind, *, spans=(), label=None, window=None):
    """What the editor submits if nothing is touched."""
    known = Document("1", known) if isinstance(known, str) else known
    ask = Ask(known.id, window or (0, len(known.text)), kind, tuple(spans), label)
    result = question_result(ask, known, CONFIG)
    return [item | {"origin": "prediction"} if item["type"] == "labels" else item for item in result]


def regions(result):
    return [item for item in result if item["type"] == "labels"]
