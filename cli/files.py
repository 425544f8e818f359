"""`spanloop evaluate`, `convert`, `export` and `import`."""

import json
import os
import tempfile
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click

from spanloop.backend.transfer.outputs import FILE_WRITERS, SUFFIXES
from spanloop.cli.options import data_dir_option, project_option
from spanloop.cli.reading import (
    ALL_READERS,
    INPUT_PATH,
    OUTPUT_PATH,
    atomic_output,
    read,
    reading_options,
    staged,
    text,
)
from spanloop.corpus import Document, Schema, SpanloopError
from spanloop.corpus.formats import FormatError, InputFile, Notes, brat, cmeie, jsonl, read_documents
from spanloop.corpus.scoring import Score
from spanloop.corpus.scoring import evaluate as score_documents

if TYPE_CHECKING:
    from tqdm import tqdm

_to_option = click.option(
    "--to",
    type=click.Choice(list(SUFFIXES), case_sensitive=False),
    default="jsonl",
    show_default=True,
    help="The format to write.",
)
_out_option = click.option(
    "--out",
    type=OUTPUT_PATH,
    required=True,
    help="The file to write, - for standard output; for brat, a folder.",
)


def _bar(name: str, unit: str, items: Iterable[Document] | None = None, total: int | None = None) -> "tqdm":
    from tqdm import tqdm

    return tqdm(items, desc=name, unit=f" {unit}", total=total, delay=0.5, leave=False, disable=None)


def _save(documents: Iterable[Document], format: str, out: Path, notes: Notes) -> None:
    """Write, and then say what was read and what the format could not hold."""
    totals = {"documents": 0, "spans": 0, "relations": 0}

    def counted() -> Iterator[Document]:
        for document in _bar("Writing", "documents", documents):
            totals["documents"] += 1
            totals["spans"] += len(document.spans)
            totals["relations"] += len(document.relations)
            yield document

    if format == "brat":
        # A folder may hold someone's own annotations, so it is never replaced.
        if str(out) == "-" or (out.exists() and not (out.is_dir() and not any(out.iterdir()))):
            raise FormatError(f"brat is written to a new or empty folder, and {out} is not one; change --out")
        with staged(out) as folder:
            folder.mkdir()
            for name, content in brat.write_files(counted(), notes):
                # Names are UTF-8 in any locale, as reading takes them to be.
                (folder / os.fsdecode(name.encode())).write_bytes(content.encode())
    else:
        with atomic_output(out) as stream:
            stream.writelines(FILE_WRITERS[format](counted(), notes))
    summary = ", ".join(f"{count:,} {name if count != 1 else name[:-1]}" for name, count in totals.items())
    click.echo(
        f"Read {summary}; wrote {format} to {'standard output' if str(out) == '-' else out}.", err=True
    )
    notes.log()


@click.command()
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=INPUT_PATH)
@_to_option
@_out_option
@reading_options
def convert(files: tuple[Path, ...], to: str, out: Path, format: str | None, encoding: str) -> None:
    """Convert corpus files, or a saved Label Studio export, to another format."""
    if out.exists() and any(out.samefile(file) for file in files):
        raise FormatError(f"{out} is also the input, and would be lost; change --out")
    notes = Notes()
    _save(read(*files, format=format, encoding=encoding, notes=notes), to, out, notes)


@click.command()
@project_option
@_to_option
@_out_option
@click.option("--suggestions", is_flag=True, help="Fill unreviewed text from the model and the dictionary.")
@data_dir_option
def export(project_id: int, to: str, out: Path, suggestions: bool, data_dir: Path | None) -> None:
    """Write a project's texts and labels, with windows folded into their documents."""
    from spanloop.backend.settings import load_settings
    from spanloop.backend.studio import Studio
    from spanloop.backend.transfer.export import project_documents

    settings = load_settings(data_dir=data_dir)
    studio = Studio.configured(settings)
    notes = Notes()
    with _bar("Reading", "tasks") as bar:

        def progress(done: int, total: int) -> None:
            bar.total = total
            bar.update(done - bar.n)

        folder = settings.data_dir if suggestions else None
        project = studio.project(project_id)
        documents = project_documents(studio, project, notes, suggestions_from=folder, progress=progress)
        _save(documents, to, out, notes)


def _importable(documents: Iterable[Document], schema: Schema | None, notes: Notes) -> Iterator[Document]:
    """People's labels on texts that are not blank; with a schema, only the labels that it has."""

    def size(document: Document) -> int:
        return len(document.spans) + len(document.relations)

    for document in documents:
        where = f"document {document.id}"
        known = document.without_suggestions()
        fitting = schema.restrict(known) if schema else known
        notes.add("suggestions of a model or dictionary, left out", where, size(document) - size(known))
        notes.add(
            "spans and relations that the project has no label for, left out",
            where,
            size(known) - size(fitting),
        )
        if document.text.strip():
            yield fitting
        else:
            notes.add("blank documents, left out", where)


@click.command("import")
@click.argument("files", metavar="FILE...", nargs=-1, required=True, type=INPUT_PATH)
@click.option(
    "--project", "project_id", type=click.IntRange(min=1), metavar="N", help="The project to add to."
)
@click.option(
    "--create", "title", type=text, metavar="TITLE", help="Make a project of this title, unless there is one."
)
@click.option(
    "--schema",
    "schema_path",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="With --create: a CMeIE schema file that gives the labels.  [default: those in the files]",
)
@click.option("--known-labels-only", is_flag=True, help="Leave out labels that the project lacks.")
@reading_options
def import_(
    files: tuple[Path, ...],
    project_id: int | None,
    title: str | None,
    schema_path: Path | None,
    known_labels_only: bool,
    format: str | None,
    encoding: str,
) -> None:
    """Add texts and their labels to a project. What it already has is not added again."""
    if (project_id is None) == (title is None):
        raise click.UsageError("Give either --project N or --create TITLE.")
    if schema_path and title is None:
        raise click.UsageError("--schema goes with --create.")

    from spanloop.backend.labeling import parse_config
    from spanloop.backend.settings import load_settings
    from spanloop.backend.studio import Studio
    from spanloop.backend.transfer.importing import check_labels, import_documents, project_titled

    studio = Studio.configured(load_settings())
    project = studio.project(project_id) if project_id else None
    schema = cmeie.read_schema(InputFile(schema_path, encoding)) if schema_path else None
    notes = Notes()
    with tempfile.TemporaryDirectory() as folder:
        # Everything is read before anything is sent, so a bad line leaves the project as it was.
        spool = Path(folder, "documents.jsonl")
        with spool.open("w", encoding="utf-8") as stream:
            documents = read(*files, format=format, encoding=encoding, notes=notes)
            stream.writelines(jsonl.write(_bar("Reading", "documents", documents)))
        found = Schema.of(read_documents(spool))
        if project is None:
            if schema and not known_labels_only:
                check_labels(found, schema, str(schema_path))
            project = project_titled(studio, title or "", schema or found)
        schema = parse_config(project.label_config).schema
        if not known_labels_only:
            check_labels(found, schema, f"The labeling config of project {project.id}")
        total = sum(1 for _ in _importable(read_documents(spool), schema, notes))

        def each_pass() -> Iterator[Document]:
            documents = _importable(read_documents(spool), schema, Notes())
            yield from _bar("Importing and checking", "documents", documents, total)

        done = import_documents(studio, project, each_pass, notes)
    click.echo(
        f"Project {project.id} ({studio.url}/projects/{project.id}): {done.added:,} added, "
        f"{done.present:,} already there, {done.labelled:,} with their labels read back and checked."
    )
    notes.log()


def _width(text: str) -> int:
    return sum(1 + (unicodedata.east_asian_width(character) in "WF") for character in text)


def _score_rows(name: str, score: Score) -> Iterator[tuple[str, str]]:
    for label, one in [(name, score), *((f"  {label}", one) for label, one in score.per_label.items())]:
        rates = "".join(f"{100 * rate:10.1f}" for rate in (one.precision, one.recall, one.f1))
        yield label, rates + "".join(f"{count:10}" for count in (one.correct, one.predicted, one.gold))


@click.command()
@click.argument("gold", type=INPUT_PATH)
@click.argument("predicted", type=INPUT_PATH)
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with rates from 0 to 1.")
@reading_options
def evaluate(gold: Path, predicted: Path, as_json: bool, format: str | None, encoding: str) -> None:
    """Score predictions strictly: entities and triples, overall and per label.

    The two files hold the same texts in the same order. The reading options describe GOLD.
    """
    notes = Notes()
    labelled = False

    def truths() -> Iterator[Document]:
        nonlocal labelled
        for document in read(gold, format=format, encoding=encoding, notes=notes):
            labelled |= document.without_suggestions().is_labelled
            yield document

    report = score_documents(
        truths(), read_documents(predicted, readers=ALL_READERS), unplaced=notes.unplaced
    )
    if not labelled:
        raise SpanloopError(
            f"{gold} has no labels to score against (suggestions aside); give the labelled file first"
        )
    notes.log()
    if as_json:
        click.echo(json.dumps(report.to_json(), ensure_ascii=False, indent=1))
        return
    headings = "".join(
        f"{name:>10}" for name in ("precision", "recall", "F1", "correct", "predicted", "gold")
    )
    rows = [
        ("", headings),
        *_score_rows("entities", report.entities),
        *_score_rows("triples", report.triples),
    ]
    width = max(_width(label) for label, _ in rows)
    for label, figures in rows:
        click.echo(label + " " * (width - _width(label)) + figures)


COMMANDS = (evaluate, convert, export, import_)
