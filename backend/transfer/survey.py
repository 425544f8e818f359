"""What a saved export shows of its project's labeling config."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from spanloop.backend.labeling import CONTEXT_LABEL, LabelingConfig, TextField
from spanloop.backend.tasks import QUESTION_KEY, Task
from spanloop.corpus.formats import FormatError, InputFile
from spanloop.corpus.formats.files import Record, whole_number

ADDRESS = re.compile(r"\s*(?:(?:https?|s3|gs|azure-blob|file)://\S+|/(?:data|tasks|storage-data)/\S+)\s*")
_CONTEXT_CONTROL = re.compile(f"(?:spanloop_)*{CONTEXT_LABEL}")


def strings(value: Any, path: str = "") -> Iterator[tuple[str, str]]:
    """Each string in a task's data, with its path."""
    if isinstance(value, str):
        yield "text" if path == "$undefined$" else path, value
    elif isinstance(value, dict):
        for key, item in value.items():
            yield from strings(item, f"{path}.{key}" if path else key)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from strings(item, f"{path}[{index}]")


def quoted_from(value: Record, texts: dict[str, str]) -> list[str]:
    """The paths of the texts that have a region's quoted text at its offsets."""
    start, end = whole_number(value.get("start")), whole_number(value.get("end"))
    if type(start) is not int or type(end) is not int:
        return []
    return [path for path, text in texts.items() if text[start:end] and text[start:end] == value.get("text")]


class _Field(TextField):
    """Its `value` is a path from `strings`, which need not be one that a config could spell."""

    def text_of(self, data: Mapping[str, Any]) -> str:
        return dict(strings(dict(data))).get(self.value, "")


class Survey:
    """An export does not hold its labeling config, so work out from the tasks what folding needs of it."""

    def __init__(self) -> None:
        self.paths: Counter[str] = Counter()
        self.regions: Counter[str] = Counter()  # by Text tag
        self.votes: dict[str, Counter[str]] = {}  # by Text tag: the paths that its regions quote
        self.context: dict[str, str] = {}  # by Text tag
        self.relations: dict[str, None] = {}
        self.addresses: Counter[str] = Counter()  # the paths that hold a URL
        self.asks_otherwise = False  # whether annotations may be about something else than spans

    def add(self, task: Task) -> None:
        texts = dict(strings({key: value for key, value in task.data.items() if key != QUESTION_KEY}))
        self.paths.update(texts.keys())
        self.addresses.update(path for path, text in texts.items() if ADDRESS.fullmatch(text))
        for item in (item for annotation in task.submitted for item in annotation.result):
            value, name, control = item.get("value"), str(item.get("to_name")), str(item.get("from_name"))
            if item.get("type") == "relation" and isinstance(item.get("labels"), list):
                self.relations |= dict.fromkeys(label for _, label in strings(item["labels"]) if label)
            elif item.get("type") == "labels" and isinstance(value, dict):
                self.regions[name] += 1
                if "text" in value:
                    self.votes.setdefault(name, Counter()).update(quoted_from(value, texts))
                if value.get("labels") == [CONTEXT_LABEL] and _CONTEXT_CONTROL.fullmatch(control):
                    self.context[name] = control
            else:
                self.asks_otherwise = True

    def _path(self, name: str, file: InputFile) -> str:
        if votes := self.votes.get(name):
            return max(votes, key=lambda path: (votes[path], path == name))
        if name in self.paths:
            return name
        if name not in self.votes and ("text" in self.paths or len(self.paths) == 1):
            return "text" if "text" in self.paths else next(iter(self.paths))
        if name in self.votes and self.addresses:
            return self.addresses.most_common(1)[0][0]  # so that the refusal names the real cause
        raise FormatError(
            f"{file.path}: cannot tell which of {list(self.paths)!s:.200} is the text {name!r}; "
            "name it with --text-key, or give the project's labeling config with --config"
        )

    def config(self, file: InputFile) -> LabelingConfig:
        # Windows are cut from one text, and it comes first.
        names = sorted(self.regions, key=lambda name: (name not in self.context, -self.regions[name]))
        if file.text_key and file.text_key not in self.paths:
            raise FormatError(
                f"{file.path}: no task has {file.text_key!r}; choose from {list(self.paths)!s:.200}"
            )
        fields: list[TextField] = []
        for name in names or ["text"]:
            path = file.text_key if file.text_key and not fields else self._path(name, file)
            fields.append(_Field(name, path, {}, self.context.get(name)))
        return LabelingConfig(tuple(fields), tuple(self.relations))
