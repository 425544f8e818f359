"""A project of 100,000 sentences, 10,000 annotations and a million terms, in a private Label Studio.

DATA holds the folders cmeie-disease and terms. The sentences are those of the first, made distinct by a case
number, and the terms are pairs from the second. The encoder is a tiny random one. Needs Linux.
"""

import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import cycle, islice, product
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import numpy as np

from benchmarks.usage import cpu_seconds, family, medical_terms, peak_megabytes, tiny_encoder
from benchmarks.workbench import Project, as_tasks, studio_login
from spanloop.backend.labeling import parse_config
from spanloop.backend.settings import ProjectOptions
from spanloop.backend.state import ProjectState
from spanloop.backend.transfer.to_tasks import annotation_result, config_xml
from spanloop.corpus import Document, Schema
from spanloop.corpus.formats import read_documents
from spanloop.sampling import TokenScores, select_windows

OPTIONS = ProjectOptions()
_IMPORTED_AT_ONCE = 5000
_LATE_COMMITS = 60  # the backend reads what is newer than this twice


def cases(documents: Sequence[Document], count: int) -> Iterator[Document]:
    for number, one in enumerate(islice(cycle(documents), count)):
        head = f"病例{number}："
        spans = tuple(replace(s, start=s.start + len(head), end=s.end + len(head)) for s in one.spans)
        yield Document(str(number), head + one.text, spans, one.relations)


def row(what: str, *figures: float | None) -> None:
    cells = ("" if one is None else f"{one:,.{int(one < 100)}f}" for one in figures)
    click.echo(f"| {what} | {' | '.join(cells)} |")


def selection(lengths: Sequence[int]) -> None:
    rng = np.random.default_rng(0)
    scores = [TokenScores(rng.random(length, np.float32), np.ones(length, bool)) for length in lengths]
    started, before = time.monotonic(), time.process_time()
    select_windows(scores, count=OPTIONS.top_k, min_length=OPTIONS.min_window, max_length=OPTIONS.max_window)
    seconds, peak = time.monotonic() - started, peak_megabytes([Path("/proc/self")])
    row(
        f"`select_windows` on all {len(lengths):,} sentences",
        seconds,
        time.process_time() - before,
        None,
        peak,
    )


def fill(site: Project, documents: Sequence[Document], sentences: int, annotations: int) -> None:
    config = config_xml(Schema.of(documents))
    site.id = site.api("POST", "/projects/", json={"title": "large", "label_config": config})["id"]
    field, rest = parse_config(config).field, cases(documents, sentences)
    while batch := list(islice(rest, _IMPORTED_AT_ONCE)):
        tasks = [
            {
                "data": {"text": one.text},
                "annotations": [{"result": annotation_result(one, field)}]
                if int(one.id) < annotations
                else [],
            }
            for one in batch
        ]
        site.api("POST", f"/projects/{site.id}/import", json=tasks)
    time.sleep(_LATE_COMMITS)


class Watch:
    """Prints a row for each step of a running backend."""

    def __init__(self, server: int) -> None:
        self._server = server
        self.studio = [one for one in family(os.getpid())[1:] if one not in family(server)]
        self.restart()

    def _now(self) -> tuple[float, float, float]:
        return time.monotonic(), cpu_seconds(family(self._server)), cpu_seconds(self.studio)

    def restart(self) -> None:
        self._start = self._now()

    def row(self, what: str) -> None:
        spent = (now - then for now, then in zip(self._now(), self._start, strict=True))
        row(what, *spent, peak_megabytes(family(self._server)))


def one_round(site: Project, watch: Watch, remark: str = "") -> None:
    for _ in range(OPTIONS.retrain_every - 2):
        site.next_answer()()
    submit = site.next_answer()
    site.settled()
    watch.restart()
    submit()
    state = ProjectState.find(site.folder / "data", site.id)
    site.until(lambda _: not state.has_work(), "the job to end")
    watch.row(f"One annotation, until the backend is idle{remark}")
    submit, before = site.next_answer(), site.settled()
    watch.restart()
    submit()
    site.wait_for_queue(before)
    watch.row(f"A later round, from the last annotation to the new queue{remark}")
    site.settled()


def live(site: Project, documents: Sequence[Document], terms: Path) -> None:
    with site.serving() as server:
        watch = Watch(server.pid)
        site.connect()
        first = site.until(lambda status: status.rounds, "the first queue")
        watch.row("From connecting to the first tasks in the queue")
        site.until(lambda one: first.model or (one.model and one.rounds > first.rounds), "a model")
        watch.row("... to the first model's windows")
        site.settled()
        watch.row("... to idle, with the next round's texts encoded")
        one_round(site, watch)

        label = Schema.of(documents).entities[0]
        done = site.spanloop("dictionary", "import", terms, "--label", label, "--project", site.id)
        row("`dictionary import` of the terms", done.seconds, done.cpu_seconds, None, done.megabytes)
        site.call("/webhook")
        site.settled()
        one_round(site, watch, ", with the terms")
        for what, text in (
            ("The server's first /predict on new text", documents[0]),
            ("Its second", documents[1]),
        ):
            watch.restart()
            site.call("/predict", as_tasks([text]))
            watch.row(f"{what}, with the terms")
        row("The server process alone", None, None, None, peak_megabytes(family(server.pid)[:1]))
        row("Label Studio", None, None, None, peak_megabytes(watch.studio))


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--out", required=True, type=click.Path(file_okay=False, resolve_path=True, path_type=Path))
@click.option("--sentences", default=100_000, show_default=True)
@click.option("--annotations", default=10_000, show_default=True)
@click.option("--terms", "term_count", default=1_000_000, show_default=True)
def main(data: Path, out: Path, sentences: int, annotations: int, term_count: int) -> None:
    out.mkdir(parents=True, exist_ok=True)
    documents, words = list(read_documents(data / "cmeie-disease" / "train.jsonl")), medical_terms(data)
    encoder = tiny_encoder(out / "encoder", [one.text for one in cases(documents, len(documents))])
    terms = out / "terms.txt"
    with terms.open("w", encoding="utf-8") as file:
        file.writelines(f"{first}{second}\n" for second, first in islice(product(words, words), term_count))
    click.echo("| What | Seconds | CPU s, spanloop | CPU s, Label Studio | Peak MB |\n|---|---|---|---|---|")
    with TemporaryDirectory(dir=out) as scratch, studio_login(Path(scratch), is_running=False) as login:
        site = Project(Path(scratch), login | {"SPANLOOP_ENCODER": str(encoder), "OMP_NUM_THREADS": "1"})
        try:
            fill(site, documents, sentences, annotations)
            live(site, documents, terms)
        finally:
            if (log := site.folder / "backend.log").exists():
                log.replace(out / log.name)
    selection([len(one.text) for one in cases(documents, sentences)])


if __name__ == "__main__":
    main()
