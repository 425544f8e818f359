"""Time spanloop against a stock backend, on the same cores, and print the table of docs/performance.md.

DATA holds the folders cmeie-disease, cmeie-44 and ade. Each finished part is one file in --out and is
not repeated. Run it on an idle machine: the times are wall-clock times.
"""

import json
import os
import platform
import random
import shutil
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import astuple, dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import click
import httpx
import numpy as np

from benchmarks.workbench import (
    SPANLOOP,
    Project,
    Run,
    as_tasks,
    client,
    run,
    studio_login,
    studio_option,
    unlabelled,
    write,
)
from examples.local_studio import free_port, running
from spanloop.corpus import Document
from spanloop.corpus.formats import read_documents

STOCK = (sys.executable, str(Path(__file__).with_name("stock.py")))
STOCK_EPOCHS = 3
ENCODERS = {"chinese": "google-bert/bert-base-chinese", "english": "FacebookAI/roberta-base"}
LABELLED = {"chinese": "cmeie-disease/train.jsonl", "english": "ade/train.json"}
MORE_CHINESE = ("cmeie-44/train.jsonl", "cmeie-disease/test.jsonl", "cmeie-44/dev.jsonl")
TIMEOUTS = {"/health": 1, "/setup": 3, "/webhook": 1}  # Label Studio's, in seconds
# The defaults of a project's retrain_every and top_k.
ANSWERS, WINDOWS = 20, 50


@dataclass(frozen=True)
class Sizes:
    """In sentences."""

    first_labels: int  # for the models that read new text
    new: dict[str, int]  # for `spanloop predict`; /predict gets a quarter as many in bulk, a tenth singly
    labelled: int
    pool: int
    tuning_sample: int
    pool_sample: int
    cold_starts: int


FULL = Sizes(200, {"chinese": 400, "english": 1000}, 1000, 5000, 32, 80, 2)
SMALL = Sizes(20, {"chinese": 20, "english": 20}, 20, 60, 8, 8, 1)


@dataclass(frozen=True)
class Row:
    measure: str
    stock: str
    ours: str
    result: str
    target: str
    met: str


def _verdict(met: bool) -> str:
    return "yes" if met else "NO"


def _time(seconds: float) -> str:
    return f"{1000 * seconds:.1f} ms" if seconds < 1 else f"{seconds:,.1f} s"


def ratio(measure: str, stock: float, ours: float, target: float) -> Row:
    result = stock / ours
    return Row(measure, _time(stock), _time(ours), f"{result:.1f}x", f"{target}x", _verdict(result >= target))


def timed(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def _characters(documents: Sequence[Document]) -> int:
    return sum(len(document.text) for document in documents)


class Bench:
    def __init__(self, data: Path, out: Path, cache: Path, sizes: Sizes, options: dict[str, Any]) -> None:
        self.data, self.out, self.cache, self.sizes, self.options = data, out, cache, sizes, options
        self.variables = {"SPANLOOP_PRECISION": options["precision"], "CUDA_VISIBLE_DEVICES": ""}
        self.stack = ExitStack()

    @cached_property
    def _login(self) -> dict[str, str]:
        login = studio_login(self.folder("label-studio"), is_running=self.options["running_studio"])
        return self.stack.enter_context(login)

    def folder(self, name: str) -> Path:
        """Empty, so that a part that was cut short leaves no vectors to the next attempt."""
        shutil.rmtree(self.out / name, ignore_errors=True)
        (self.out / name).mkdir()
        return self.out / name

    def encoder(self, language: str) -> str:
        return str(self.options["encoder"] or ENCODERS[language])

    def project(self, name: str, language: str) -> Project:
        variables = self._login | self.variables | {"SPANLOOP_ENCODER": self.encoder(language)}
        return Project(self.folder(name), variables)

    def sentences(self, *files: str) -> list[Document]:
        """Each text once, in a random order within each file."""
        by_text: dict[str, Document] = {}
        for file in files:
            documents = list(read_documents(self.data / file))
            random.Random(0).shuffle(documents)
            for document in documents:
                by_text.setdefault(document.text, document)
        return list(by_text.values())

    @contextmanager
    def stock_server(self, language: str) -> Iterator[httpx.Client]:
        port = free_port()
        command, url = [*STOCK, "serve", self.encoder(language), str(port)], f"http://127.0.0.1:{port}"
        with running(command, self.variables, self.out / "stock.log", url=url), client(url) as server:
            yield server


def _predict(project: Project, tasks: Sequence[dict[str, Any]], to: httpx.Client | None = None) -> float:
    """The seconds that one call takes."""
    started = time.perf_counter()
    results = project.call("/predict", tasks, to)["results"]
    seconds = time.perf_counter() - started
    if len(results) != len(tasks) or any("dictionary" in one.get("model_version", "") for one in results):
        raise click.ClickException(f"/predict did not use the model. See {project.folder / 'backend.log'}.")
    return seconds


def _f1(gold: Path, predicted: Run) -> float:
    gold.with_name("predicted.jsonl").write_text(predicted.output, encoding="utf-8")
    report = run([SPANLOOP, "evaluate", gold, gold.with_name("predicted.jsonl"), "--json"], {}).output
    return 100 * float(json.loads(report)["triples"]["f1"])


def new_text(bench: Bench, language: str) -> Iterator[Row]:
    sizes, documents, name = bench.sizes, bench.sentences(LABELLED[language]), language.capitalize()
    labelled, pool = documents[: sizes.first_labels], documents[sizes.first_labels : sizes.first_labels + 20]
    new = documents[-sizes.new[language] :]
    tasks = as_tasks(new)
    warming, bulk, singles = tasks[:4], tasks[4 : 4 + len(new) // 4], tasks[-(len(new) // 10) :]
    project, through_route = bench.project(language, language), []
    with project.imported([*labelled, *unlabelled(pool)]), project.serving():
        project.connect()
        project.wait_for_queue()
        model = project.settled()["model_folder"]
        with bench.stock_server(language) as stock:
            for server in (stock, None):
                for part in warming[:1], warming[1:]:
                    _predict(project, part, server)
                in_bulk = _predict(project, bulk, server)
                through_route.append((in_bulk, sum(_predict(project, [task], server) for task in singles)))

    file, one = write(project.folder / "new.jsonl", new), write(project.folder / "one.jsonl", new[:1])
    commands = ([*STOCK, "predict", bench.encoder(language)], [SPANLOOP, "predict", model])
    starts = [run([*command, one], bench.variables).seconds for command in commands]
    theirs, ours = (run([*command, file], bench.variables) for command in commands)
    yield ratio(
        f"New {name} text, `spanloop predict`, {len(new):,} sentences", theirs.seconds, ours.seconds, 2.5
    )
    yield ratio("The same, less start-up", theirs.seconds - starts[0], ours.seconds - starts[1], 2.5)
    exact = run([*commands[1], file], bench.variables | {"SPANLOOP_PRECISION": "float32"})
    before, after = _f1(file, exact), _f1(file, ours)
    yield Row(
        "The same, triple F1 against spanloop in float32",
        *(
            f"{before:.1f}",
            f"{after:.1f}",
            f"{after - before:+.1f}",
            "-0.5",
            _verdict(after >= before - 0.5 > 0),
        ),
    )
    in_bulk_times, single_times = zip(*through_route, strict=True)
    yield ratio(f"New {name} text, /predict, {len(bulk)} tasks in one call", *in_bulk_times, target=2.5)
    yield ratio(f"New {name} text, /predict, {len(singles)} calls of one task", *single_times, target=2.5)


@contextmanager
def _probing(project: Project, times: dict[str, list[float]], pause: float) -> Iterator[None]:
    """Call each of the quick routes again and again, for the length of the block."""
    done = threading.Event()

    def probe(route: str) -> None:
        while not times[route] or not done.is_set():
            times[route].append(timed(partial(project.call, route)))
            done.wait(pause)

    with ThreadPoolExecutor(len(TIMEOUTS)) as pool:
        probes = [pool.submit(probe, route) for route in TIMEOUTS]
        try:
            yield
        finally:
            done.set()
        for finished in probes:
            finished.result()


def _against_timeouts(times: dict[str, list[float]], when: str) -> Iterator[Row]:
    for route, timeout in TIMEOUTS.items():
        p99, limit = float(np.percentile(times[route], 99)), timeout / 5
        yield Row(
            f"{route} {when}, p99 of {len(times[route])} calls",
            *("", _time(p99), f"slowest {_time(max(times[route]))}", _time(limit), _verdict(p99 < limit)),
        )


def _round_texts(bench: Bench) -> tuple[list[Document], list[Document], Document]:
    """What is labelled, the pool, and a text that is in neither."""
    sizes, documents = bench.sizes, bench.sentences(LABELLED["chinese"], *MORE_CHINESE)
    rest = unlabelled(documents[sizes.labelled :])
    return documents[: sizes.labelled], rest[: sizes.pool], rest[-1]


def _stock_scoring(bench: Bench, stock: httpx.Client, pool: Sequence[Document]) -> float:
    """The seconds for the whole pool, from a sample."""
    sample = random.Random(0).sample(pool, bench.sizes.pool_sample)

    def call(documents: Sequence[Document]) -> None:
        stock.post("/predict", json={"tasks": as_tasks(documents)}).raise_for_status()

    call(sample[:2])
    return timed(partial(call, sample)) * _characters(pool) / _characters(sample)


def one_round(bench: Bench) -> Iterator[Row]:
    sizes, project = bench.sizes, bench.project("round", "chinese")
    labelled, pool, unseen = _round_texts(bench)
    (project.folder / "data").mkdir()
    (project.folder / "data" / "vectors").symlink_to(bench.cache)
    busy: dict[str, list[float]] = defaultdict(list)
    cold: dict[str, list[float]] = defaultdict(list)
    with project.imported([*labelled, *pool]):
        with project.serving():
            project.connect()
            # The first round is not timed, so these webhooks may slow it down.
            with _probing(project, busy, pause=0.2):
                project.wait_for_queue()
            project.settled()
            for _ in range(ANSWERS - 1):
                project.next_answer()()
            submit, before = project.next_answer(), project.settled()
            round_seconds = timed(lambda: (submit(), project.wait_for_queue(before)))
            model, windows = project.settled()["model_folder"], project.queued_windows(WINDOWS)
            with bench.stock_server("chinese") as stock:
                scoring = _stock_scoring(bench, stock, pool)
                latencies = [
                    [_predict(project, [task], server) for task in windows] for server in (stock, None)
                ]
        for _ in range(sizes.cold_starts):
            # At its worst: the server also loads the model, for a text that it has no answer to.
            with project.serving(), _probing(project, cold, pause=0.05):
                _predict(project, as_tasks([unseen]))

    shutil.copytree(model, project.folder / "model")
    tuned = labelled[: sizes.tuning_sample]
    command = [*STOCK, "epoch", bench.encoder("chinese"), write(project.folder / "tuned.jsonl", tuned)]
    epoch = float(run(command, bench.variables).output) * _characters(labelled) / _characters(tuned)
    yield ratio(
        f"One round, {len(labelled):,} labelled and {len(pool):,} pooled "
        f"(stock: from {len(tuned)} and {sizes.pool_sample})",
        *(STOCK_EPOCHS * epoch + scoring, round_seconds, 30),
    )
    theirs, ours = np.percentile(latencies, 95, axis=1)
    yield ratio(f"/predict for a queued window, p95 of {len(windows)}", theirs, ours, 20)
    yield from _against_timeouts(busy, "during a round")
    yield from _against_timeouts(cold, "from a cold start")


def rescoring(bench: Bench) -> Iterator[Row]:
    model, folder, pool = bench.out / "round" / "model", bench.folder("rescoring"), _round_texts(bench)[1]
    if not model.exists():
        raise click.UsageError("Rescoring needs the model and the vectors of --part round.")
    with bench.stock_server("chinese") as stock:
        theirs = _stock_scoring(bench, stock, pool)
    command = [SPANLOOP, "predict", model, "--cache-dir", bench.cache]
    start, whole = (
        run([*command, write(folder / "pool.jsonl", texts)], bench.variables).seconds
        for texts in (pool[:1], pool)
    )
    measure = f"Rescoring {len(pool):,} known sentences (stock: from {bench.sizes.pool_sample})"
    yield ratio(measure, theirs, whole - start, 25)
    yield ratio("The same, with start-up on spanloop's side alone", theirs, whole, 25)


def on_gpu(bench: Bench) -> Iterator[Row]:
    measures = {"GPU: bulk prediction": 10, "GPU: a full-effort epoch": 2}
    if gpu := run([*STOCK, "device"], {}).output.strip():
        for (measure, target), times in zip(measures.items(), _gpu_times(bench), strict=True):
            yield ratio(f"{measure}, {gpu}", *times, target)
    else:
        for measure, target in measures.items():
            yield Row(measure, "", "", "not measured", f"{target}x", "")


def _gpu_times(bench: Bench) -> Iterator[tuple[float, float]]:
    from spanloop.model import train
    from spanloop.model.training import FULL as PLAN

    folder, encoder = bench.folder("gpu"), bench.encoder("chinese")
    documents = bench.sentences(LABELLED["chinese"], *MORE_CHINESE)
    labelled, pool = documents[: bench.sizes.labelled], documents[-bench.sizes.pool :]
    steps: list[tuple[int, int, float]] = []

    def note(stage: str, done: int, total: int) -> None:
        if stage == "tuning" and done < total - 1:
            steps.append((done, total, time.perf_counter()))

    train(labelled, encoder=encoder, effort="full", progress=note).save(folder / "model")
    (first, total, started), (last, _, ended) = steps[0], steps[-1]
    # The total allows for one epoch beyond the plan's, which takes in the validation cut.
    our_epoch = (ended - started) / (last - first) * total / (PLAN.most_epochs + 1)

    file, one = write(folder / "pool.jsonl", pool), write(folder / "one.jsonl", pool[:1])
    commands = ([*STOCK, "predict", encoder], [SPANLOOP, "predict", folder / "model"])
    theirs, ours = (run([*each, file], {}).seconds - run([*each, one], {}).seconds for each in commands)
    yield theirs, ours
    yield (
        float(run([*STOCK, "epoch", encoder, write(folder / "labelled.jsonl", labelled)], {}).output),
        our_epoch,
    )


def help_imports(bench: Bench) -> Iterator[Row]:
    code = (
        "import atexit, sys; from spanloop.cli.main import main; "
        "atexit.register(lambda: print('Imported:', *{'torch', 'label_studio_sdk'} & set(sys.modules))); "
        "main(['--help'])"
    )
    done = run([sys.executable, "-c", code], {})
    heavy = done.output.rpartition("Imported:")[2].strip()
    measure = "`spanloop --help`: imports of torch and the SDK"
    yield Row(measure, "", _time(done.seconds), heavy or "neither", "neither", _verdict(not heavy))


PARTS: dict[str, Callable[[Bench], Iterator[Row]]] = {
    "chinese": partial(new_text, language="chinese"),
    "english": partial(new_text, language="english"),
    "round": one_round,
    "rescoring": rescoring,
    "gpu": on_gpu,
    "help": help_imports,
}


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--out", required=True, type=click.Path(file_okay=False, resolve_path=True, path_type=Path))
@click.option("--part", "parts", multiple=True, type=click.Choice(list(PARTS)), default=list(PARTS))
@click.option(
    "--cache-dir",
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    help="A vector cache for the round's known text. New text never uses it.  [default: in --out]",
)
@click.option("--encoder", help="One encoder for both sides and both languages.")
@click.option("--precision", default="auto", help="Spanloop's SPANLOOP_PRECISION on the CPU.")
@click.option("--small", is_flag=True, help="A few sentences only, to try the benchmark itself.")
@studio_option
def main(
    data: Path, out: Path, parts: Sequence[str], cache_dir: Path | None, small: bool, **options: Any
) -> None:
    cache = cache_dir or out / "cache"
    for folder in (out, cache):
        folder.mkdir(parents=True, exist_ok=True)
    bench = Bench(data, out, cache, SMALL if small else FULL, options)
    conditions = (
        f"{platform.machine()}, {os.cpu_count()} cores, "
        f"OMP_NUM_THREADS {os.environ.get('OMP_NUM_THREADS', 'unset')}, precision {options['precision']}, "
        f"{options['encoder'] or 'base encoders'}, {'small' if small else 'full'} sizes"
    )
    record = out / "conditions.txt"
    if record.exists() and record.read_text() != conditions:
        raise click.UsageError(f"{out} holds a run with {record.read_text()}. Give another --out.")
    record.write_text(conditions)
    with bench.stack:
        for part in parts:
            if not (out / f"{part}.json").exists():
                click.echo(f"{time.strftime('%X')} Measuring: {part}", err=True)
                (out / f"{part}.json").write_text(json.dumps(list(map(astuple, PARTS[part](bench)))))
    click.echo(f"{conditions}\n\n| Measure | Stock | Spanloop | Result | Target | Met |\n{'|---' * 6}|")
    for path in filter(Path.exists, (out / f"{part}.json" for part in PARTS)):
        for cells in json.loads(path.read_text()):
            click.echo(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
