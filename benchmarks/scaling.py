"""CPU time and peak memory of every command and route, on one input and on ten times as much.

DATA holds the folders cmeie-44, bc5cdr and terms. The encoder is a tiny random one, which would otherwise
hide everything else. Each finished part is one file in --out and is not repeated. Needs Linux.
"""

import json
import re
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache, partial
from itertools import islice, product
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from benchmarks.usage import cpu_seconds, family, medical_terms, peak_megabytes, tiny_encoder
from benchmarks.workbench import (
    SPANLOOP,
    Project,
    Run,
    as_tasks,
    run,
    studio_login,
    studio_option,
    unlabelled,
    write,
)
from spanloop.backend.app import create_app
from spanloop.backend.service import Service
from spanloop.backend.settings import load_settings
from spanloop.backend.transfer.outputs import SUFFIXES
from spanloop.cli.main import main as spanloop
from spanloop.corpus import Document, Schema
from spanloop.corpus.formats import read_documents

# The file, and the documents of the small input: sentences in Chinese, abstracts in English.
CORPORA = {"chinese": ("cmeie-44/train.jsonl", 100), "english": ("bc5cdr/train.pubtator", 10)}
GROWTH = 10
_SMALL_TERMS = 1800
_SHORTEST_SECONDS = 0.2  # a quicker call is repeated, since the kernel counts in hundredths
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}

Cost = tuple[float, float]  # CPU seconds, and peak megabytes
Costs = Iterator[tuple[str, Cost]]


@dataclass(frozen=True)
class Input:
    documents: list[Document]
    others: list[Document]  # as many again
    terms: list[str]
    encoder: Path
    folder: Path
    login: Callable[[], dict[str, str]]


def _cost(done: Run) -> Cost:
    return done.cpu_seconds, done.megabytes


def measure(processes: Callable[[], list[Path]], action: Callable[[], object], *, once: bool = False) -> Cost:
    """What an action costs processes that are already running."""
    for process in processes():
        (process / "clear_refs").write_text("5")  # forget the peak so far
    before, started, calls = cpu_seconds(processes()), time.monotonic(), 0
    while not calls or (not once and time.monotonic() - started < _SHORTEST_SECONDS):
        action()
        calls += 1
    return (cpu_seconds(processes()) - before) / calls, peak_megabytes(processes())


def files(given: Input) -> Costs:
    gold, model = write(given.folder / "gold.jsonl", given.documents), given.folder / "model"
    others, predicted = write(given.folder / "others.jsonl", given.others), given.folder / "predicted.jsonl"
    commands: dict[str, list[object]] = {
        "train": [gold, "--out", model, "--encoder", given.encoder],
        "predict": [model, others, "--out", predicted],
        "evaluate": [others, predicted],
        "simulate": [gold, others, "--out", given.folder / "run", "--encoder", given.encoder, "--rounds", 1],
    }
    for format, suffix in SUFFIXES.items():
        converted = given.folder / (format if format == "brat" else format + suffix)
        commands[f"convert --to {format}"] = [gold, "--out", converted]
        commands[f"convert --from {format}"] = [converted, "--out", given.folder / f"from-{format}.jsonl"]
    for name, arguments in commands.items():
        yield name, _cost(run([SPANLOOP, *name.split(), *arguments], _ONE_THREAD))


@cache
def routes() -> list[tuple[str, bool]]:
    """Each route's rule, and whether it answers GET."""
    with TemporaryDirectory() as folder:
        rules = create_app(Service(load_settings(data_dir=Path(folder)))).url_map.iter_rules()
        return sorted((re.sub(r"<[^<>]*project_id>", "N", one.rule), "GET" in one.methods) for one in rules)


def _project_commands(given: Input, site: Project) -> Costs:
    terms, label = given.folder / "terms.txt", Schema.of(given.documents).entities[0]
    terms.write_text("\n".join(given.terms), encoding="utf-8")
    some = given.terms[: len(given.terms) // 100]
    commands: dict[str, list[object]] = {
        "status": [],
        "export": ["--out", given.folder / "export.jsonl"],
        "export --suggestions": ["--out", given.folder / "suggested.jsonl"],
        "dictionary import": [terms, "--label", label],
        "dictionary list": [],
        "dictionary export": ["--out", given.folder / "terms.csv"],
        "dictionary block": some,
        "dictionary remove": some,
        "dictionary add": [*some, "--label", label],
        "facts list": [],
        "facts export": ["--out", given.folder / "facts.ttl"],
        "facts import": [given.folder / "facts.ttl"],
        "facts known": [],
        "facts remove": ["--all", "--yes"],
        "models list": [],
        "models pin": [site.status()["model"]],
        "models unpin": [],
        "models rollback": [],
        "tidy": ["--yes", "--idle-hours", 0],
    }
    for name, arguments in commands.items():
        yield name, _cost(site.spanloop(*name.split(), *arguments, "--project", site.id))


def _routes(given: Input, site: Project, alone: Callable[..., Cost]) -> Costs:
    queries = {"/projects/N/facts/export": {"to": "csv"}}
    label = Schema.of(given.documents).entities[0]
    forms = {
        "/projects/N": {"action": "unpin"},
        "/projects/N/review": {"action": "dismiss", "key": "none"},
        "/projects/N/dictionary": {"action": "add", "term": given.terms[0], "as": label},
    }

    def call(method: str, route: str) -> None:
        address, origin = route.replace("/N", f"/{site.id}"), str(site.backend.base_url).rstrip("/")
        form = forms[route] if method == "POST" else None
        response = site.backend.request(
            method, address, params=queries.get(route), data=form, headers={"Origin": origin}
        )
        if response.is_error:
            response.raise_for_status()

    for route, answers_get in routes():
        if answers_get and "<" not in route:
            # The first call also imports, and fills what the server keeps.
            if route.startswith("/projects/N/"):
                yield f"{route}, first call", alone(partial(call, "GET", route), once=True)
            yield route, alone(partial(call, "GET", route))
    for route in forms:
        yield f"{route}, POST", alone(partial(call, "POST", route))
    for route in ("/setup", "/webhook"):
        yield route, alone(partial(site.call, route))


def project(given: Input) -> Costs:
    site = Project(given.folder, given.login() | _ONE_THREAD | {"SPANLOOP_ENCODER": str(given.encoder)})
    cut, done = len(given.others) // 2, list[Run]()
    with site.imported([*given.documents, *unlabelled(given.others[:cut])]) as imported:
        yield "import", _cost(imported)
        with site.serving() as server:
            alone = partial(measure, lambda: [Path(f"/proc/{server.pid}")])

            def with_jobs(action: Callable[[], object]) -> Cost:
                return measure(partial(family, server.pid), lambda: (action(), site.settled()), once=True)

            yield "serve: the first round", with_jobs(lambda: done.append(site.connect()))
            yield "connect", _cost(done.pop())
            yield "serve: one annotation", with_jobs(site.next_answer())
            yield "/train, and its round", with_jobs(partial(site.call, "/train"))
            command = partial(site.spanloop, "preannotate", "--project", site.id)
            yield "preannotate: its jobs", with_jobs(lambda: done.append(command()))
            yield "preannotate", _cost(done.pop())
            yield "doctor", _cost(site.spanloop("doctor", "--project", site.id))
            tasks = as_tasks(given.others[cut:])
            site.call("/predict", tasks[:1])  # loads the model
            yield "/predict", alone(partial(site.call, "/predict", tasks), once=True)
            yield from _routes(given, site, alone)
            site.settled()
        yield from _project_commands(given, site)
        yield "disconnect", _cost(site.spanloop("disconnect", "--project", site.id))


PARTS = {"files": files, "project": project}


def _commands(group: click.Group) -> Iterator[str]:
    for name, command in group.commands.items():
        inner = _commands(command) if isinstance(command, click.Group) else [""]
        yield from (f"{name} {one}".strip() for one in inner)


def print_table(out: Path) -> None:
    click.echo(f"| Corpus | What | CPU s | at {GROWTH}x | Ratio | MB | at {GROWTH}x | Ratio |\n{'|---' * 8}|")
    names = []
    for corpus, part in product(CORPORA, PARTS):
        if (path := out / f"{corpus}-{part}.json").exists():
            small, large = json.loads(path.read_text())
            names += small
            for name in small:
                (seconds, more_seconds), (size, more_size) = zip(small[name], large[name], strict=True)
                growth = f"{more_seconds / seconds:.1f}" if seconds else ""
                click.echo(
                    f"| {corpus} | {name} | {seconds:.3g} | {more_seconds:.3g} | {growth} "
                    f"| {size:.0f} | {more_size:.0f} | {more_size / size:.1f} |"
                )
    known = [*_commands(spanloop), *(route for route, _ in routes())]
    left = [one for one in known if not any(re.match(rf"{re.escape(one)}($|[ :,])", name) for name in names)]
    click.echo(f"\nNot timed: {', '.join(left) or 'nothing'}")


@click.command(help=__doc__)
@click.argument("data", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--out", required=True, type=click.Path(file_okay=False, resolve_path=True, path_type=Path))
@click.option("--part", "parts", multiple=True, type=click.Choice(list(PARTS)), default=list(PARTS))
@click.option("--corpus", "corpora", multiple=True, type=click.Choice(list(CORPORA)), default=list(CORPORA))
@studio_option
def main(data: Path, out: Path, parts: Sequence[str], corpora: Sequence[str], running_studio: bool) -> None:
    out.mkdir(parents=True, exist_ok=True)
    terms = medical_terms(data)
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(TemporaryDirectory(dir=out)))
        login = cache(lambda: stack.enter_context(studio_login(scratch, is_running=running_studio)))
        for part, corpus in product(PARTS, corpora):
            if part not in parts or (path := out / f"{corpus}-{part}.json").exists():
                continue
            click.echo(f"{time.strftime('%X')} Measuring: {corpus}, {part}", err=True)
            file, small = CORPORA[corpus]
            documents = list(islice(read_documents(data / file), 2 * GROWTH * small))
            encoder, results = tiny_encoder(out / f"{corpus}-encoder", [one.text for one in documents]), []
            for factor in (1, GROWTH):
                size, folder = factor * small, scratch / "work"
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir()
                halves = documents[::2][:size], documents[1::2][:size]
                given = Input(*halves, terms[: factor * _SMALL_TERMS], encoder, folder, login)
                results.append(dict(PARTS[part](given)))
            path.write_text(json.dumps(results))
    print_table(out)


if __name__ == "__main__":
    main()
