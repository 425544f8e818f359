"""`spanloop dictionary`: see and change a project's terms."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from spanloop.cli.options import data_dir_option, project_option
from spanloop.cli.reading import (
    OUTPUT_PATH,
    atomic_output,
    counted,
    encoding_option,
    print_table,
    staged,
    text,
    without_controls,
)
from spanloop.corpus.formats import FormatError, InputFile
from spanloop.corpus.formats.tables import csv_lines
from spanloop.dictionary import Entry
from spanloop.dictionary.entries import TermError, clean_term
from spanloop.dictionary.files import COLUMNS, Labels, read_terms

if TYPE_CHECKING:
    from spanloop.backend.state import ProjectState
    from spanloop.backend.terms import Group, TermStore

_SHEET_ROWS = 2**20

_origin_option = click.option(
    "--origin",
    type=click.Choice(["learned", "own", "blocked", "dropped"]),
    help="Only entries of this origin, or the own ones that annotators kept rejecting.",
)


def open_project(project_id: int, data_dir: Path | None) -> tuple["ProjectState", "TermStore"]:
    from spanloop.backend.settings import load_settings
    from spanloop.backend.state import ProjectState
    from spanloop.backend.terms import TermStore

    state = ProjectState.find(load_settings(data_dir=data_dir).data_dir, project_id)
    return state, TermStore(state.folder)


def _open(project_id: int, data_dir: Path | None) -> tuple["TermStore", Labels]:
    state, store = open_project(project_id, data_dir)
    return store, Labels(state.config().schema.entities)


def _add(store: "TermStore", entries: Iterable[Entry], verb: str, *, unblock: bool = False) -> None:
    added = store.add(entries, unblock=unblock)
    present = f"; {added.present:,} already there" if added.present else ""
    blocked = f"; {added.blocked:,} left out as blocked" if added.blocked else ""
    click.echo(f"{verb} {counted(added.new, 'term')}{present}{blocked}.")


@click.group()
def dictionary() -> None:
    """See and change the terms that a project suggests."""


@dictionary.command("import")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--label", type=text, help="The label of terms that have no type.  [default: the project's only one]"
)
@click.option("--insist", is_flag=True, help="Suggest the terms however often annotators reject them.")
@encoding_option
@project_option
@data_dir_option
def import_(
    file: Path, label: str | None, insist: bool, encoding: str, project_id: int, data_dir: Path | None
) -> None:
    """Add the terms of a text, CSV, TSV or xlsx file."""
    from tqdm import tqdm

    store, labels = _open(project_id, data_dir)
    source = InputFile(file, encoding)
    with tqdm(desc="Reading", unit=" terms", delay=1, leave=False, disable=None) as bar:
        entries = read_terms(source, labels, label=label, progress=bar.update)
    source.notes.log()
    _add(store, (replace(e, insisted=e.origin == "own") for e in entries) if insist else entries, "Imported")


@dictionary.command()
@click.argument("terms", type=text, nargs=-1, required=True)
@click.option("--label", type=text, help="The terms' label.  [default: the project's only one]")
@project_option
@data_dir_option
def add(terms: tuple[str, ...], label: str | None, project_id: int, data_dir: Path | None) -> None:
    """Always suggest these terms, even if annotators reject them. Quote a term that has spaces."""
    store, labels = _open(project_id, data_dir)
    if (label := labels.default(label)) is None:
        raise TermError(f"the project has several labels; give --label with one of {labels}")
    entries = [Entry(clean_term(term), label, origin="own", insisted=True) for term in terms]
    dropped = sum(old.is_dropped and old.label == label for new in entries for old in store.lookup(new.term))
    _add(store, entries, "Added", unblock=True)
    if dropped:
        click.echo(f"{counted(dropped, 'term')} that annotators kept rejecting will be suggested again.")


@dictionary.command()
@click.argument("terms", type=text, nargs=-1, required=True)
@click.option("--label", type=text, help="Block the terms only under this label.")
@project_option
@data_dir_option
def block(terms: tuple[str, ...], label: str | None, project_id: int, data_dir: Path | None) -> None:
    """Keep the dictionary from suggesting these terms."""
    store, labels = _open(project_id, data_dir)
    label = "" if label is None else labels.require(label)
    _add(store, [Entry(clean_term(term), label, origin="blocked") for term in terms], "Blocked")


@dictionary.command()
@click.argument("terms", type=text, nargs=-1)
@click.option("--all", "all_own", is_flag=True, help="Remove every added or imported term. Blocks stay.")
@click.option("--yes", is_flag=True, help="With --all, do not ask first.")
@project_option
@data_dir_option
def remove(terms: tuple[str, ...], all_own: bool, yes: bool, project_id: int, data_dir: Path | None) -> None:
    """Undo add, import or block for these terms."""
    if bool(terms) == all_own:
        raise click.UsageError("name the terms to remove, or give --all, but not both")
    store, _ = _open(project_id, data_dir)
    if all_own:
        if not yes:
            click.confirm(f"Remove every added or imported term of project {project_id}?", abort=True)
        click.echo(f"Removed {counted(store.remove_own(), 'term')}.")
        return
    terms = tuple(map(clean_term, terms))
    learned = "learned from annotations; to stop its suggestions, use `spanloop dictionary block`"
    for term in terms:
        origins = {entry.origin for entry in store.lookup(term)}
        if origins <= {"learned"}:
            raise TermError(
                f"{term!r} is {learned if origins else 'not in the dictionary'}. Nothing changed."
            )
    click.echo(f"Removed {counted(store.remove(terms), 'term')}.")
    for term in terms:
        if any(entry.is_trusted for entry in store.lookup(term)):
            click.echo(f"{term!r} is also {learned}.", err=True)


@dictionary.command("list")
@click.argument("search", type=text, default="")
@click.option("--label", type=text, help="Only entries with this label.")
@_origin_option
@project_option
@data_dir_option
def list_(
    search: str, label: str | None, origin: "Group | None", project_id: int, data_dir: Path | None
) -> None:
    """Show the entries, or those whose term contains SEARCH."""
    store, labels = _open(project_id, data_dir)

    def row(entry: Entry) -> tuple[object, ...]:
        is_retired = entry.is_trusted and entry.label not in labels.names
        return (
            *(entry.term, entry.label or "(any)", entry.origin, entry.confirmed, entry.rejected),
            "yes" if entry.is_trusted and not is_retired else "no",
            "" if entry.precision is None else f"{entry.precision:.0%}",
            "not suggested: the config lacks its label" if is_retired else entry.standing,
        )

    entries = store.entries(search, origin=origin, label=labels.require(label) if label else None)
    if not print_table((*COLUMNS[:5], "suggested", "precision", "standing"), map(row, entries)):
        click.echo("No terms found.", err=True)


@dictionary.command()
@click.option(
    "--out", type=OUTPUT_PATH, required=True, help="A .csv, .tsv, .txt or .xlsx file, or - for CSV."
)
@click.option("--label", type=text, help="Only entries with this label.")
@_origin_option
@project_option
@data_dir_option
def export(
    out: Path, label: str | None, origin: "Group | None", project_id: int, data_dir: Path | None
) -> None:
    """Write the entries as a table that `import` reads."""
    store, labels = _open(project_id, data_dir)
    rows: list[tuple[str | int, ...]] = [COLUMNS]
    for e in store.entries(origin=origin, label=labels.require(label) if label else None):
        rows.append((e.term, e.label, e.origin, e.confirmed, e.rejected, "yes" if e.insisted else ""))
    if out.suffix.lower() == ".xlsx":
        _write_sheet(rows, out)
    else:
        with atomic_output(out) as stream:
            stream.writelines(
                csv_lines(rows, delimiter="\t" if out.suffix.lower() in (".tsv", ".txt") else ",")
            )
    click.echo(f"Exported {counted(len(rows) - 1, 'term')}.", err=True)


def _write_sheet(rows: list[tuple[str | int, ...]], out: Path) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    if len(rows) > _SHEET_ROWS:
        raise FormatError(f"{len(rows):,} rows are more than a sheet holds; export to a .csv file instead")
    book = Workbook(write_only=True)
    sheet = book.create_sheet("terms")

    def cell(value: str | int) -> object:
        if isinstance(value, int):
            return value
        words = WriteOnlyCell(sheet, without_controls(value))
        words.data_type = "s"  # or a leading = would make a formula
        return words

    for row in rows:
        sheet.append([cell(value) for value in row])
    with staged(out) as draft:
        book.save(draft)


COMMANDS = (dictionary,)
