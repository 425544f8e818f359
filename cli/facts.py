"""`spanloop facts`: what people have vetted, and what was known before."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import click

from spanloop.cli.options import data_dir_option, project_option
from spanloop.cli.reading import (
    INPUT_PATH,
    OUTPUT_PATH,
    Command,
    atomic_output,
    counted,
    encoding_option,
    print_table,
    read,
    reading_options,
    text,
)
from spanloop.cli.terms import open_project
from spanloop.corpus import SpanloopError
from spanloop.corpus.formats import FormatError, InputFile, Notes
from spanloop.dictionary.fact_export import FACT_FORMATS, SUMMARY_COLUMNS, TRIPLE_COLUMNS, describe, summary
from spanloop.dictionary.fact_files import read_facts, usual_types
from spanloop.dictionary.files import Labels
from spanloop.dictionary.vetted import Judged, VettedFact, is_found, select, vetted_facts

if TYPE_CHECKING:
    from spanloop.backend.known_facts import FactStore
    from spanloop.backend.settings import Settings


class _Facts(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """With options but no command, list the facts, or export them if there is somewhere to."""
        if args and args[0].startswith("-") and args[0] != "--help":
            args = [
                "export" if any(arg.partition("=")[0] in ("--out", "--to") for arg in args) else "list",
                *args,
            ]
        return super().parse_args(ctx, args)


@click.group(cls=_Facts)
def facts() -> None:
    """See the facts that people have vetted, and import those already known.

    `spanloop facts --project N` is short for `spanloop facts list --project N`.
    """


def _choice_options(command: Command) -> Command:
    for option in (
        reading_options,
        data_dir_option,
        click.option("--conflicts", is_flag=True, help="Only facts that someone judged otherwise."),
        click.option("--new", is_flag=True, help="Only facts that are not among the known ones."),
        click.option("--search", type=text, default="", help="Only facts that have these words."),
        click.option(
            "--project",
            "project_id",
            type=click.IntRange(min=1),
            metavar="N",
            help="The project. With labelled files, the one whose known facts to compare them with.",
        ),
        click.argument("files", metavar="[LABELLED_FILE]...", nargs=-1, type=INPUT_PATH),
    ):
        command = option(command)
    return command


def _from_project(settings: "Settings", project_id: int, notes: Notes) -> list[VettedFact]:
    from tqdm import tqdm

    from spanloop.backend.facts import mirrored_texts
    from spanloop.backend.labeling import parse_config
    from spanloop.backend.mirror import Mirror
    from spanloop.backend.state import ProjectState
    from spanloop.backend.terms import TermStore

    def gather(mirror: Mirror, label_config: str) -> list[VettedFact]:
        texts = mirrored_texts(mirror, parse_config(label_config), project_id, notes)
        judged = tqdm(texts, desc="Gathering", unit=" texts", delay=1, leave=False, disable=None)
        if state.registration() is None:
            return vetted_facts(judged)
        return vetted_facts(judged, TermStore(state.folder).facts.among)

    if settings.label_studio_url is None:
        state = ProjectState.find(settings.data_dir, project_id)
        registration = state.registration()
        if registration is None:
            raise SpanloopError("Set LABEL_STUDIO_URL and LABEL_STUDIO_API_KEY.")
        click.echo(
            "LABEL_STUDIO_URL is not set, so this is the project as the backend last read it.", err=True
        )
        with Mirror(state.mirror_path) as mirror:
            return gather(mirror, registration.label_config)

    from spanloop.backend.studio import Studio

    studio = Studio.configured(settings)
    project = studio.project(project_id)
    state = ProjectState(settings.data_dir, project.uid)
    if main := state.main():
        raise SpanloopError(f"Project {project_id} is a companion. Name its main project, {main.project_id}.")
    with TemporaryDirectory() as folder, Mirror(Path(folder, "tasks.sqlite")) as mirror:
        with tqdm(desc="Reading", unit=" tasks", delay=1, leave=False, disable=None) as bar:
            mirror.sync(studio, project_id, progress=lambda done, _: bar.update(done - bar.n))
        for lost in mirror.lost:
            notes.add("companion projects that were deleted, with their answers", f"project {lost}")
        return gather(mirror, project.label_config)


def _chosen(
    files: tuple[Path, ...],
    project_id: int | None,
    search: str,
    new: bool,
    conflicts: bool,
    data_dir: Path | None,
    format: str | None,
    encoding: str,
) -> list[VettedFact]:
    from spanloop.backend.settings import load_settings

    notes = Notes()
    if files:
        texts = map(Judged, read(*files, format=format, encoding=encoding, notes=notes))
        found = vetted_facts(texts, _known(project_id, data_dir).among) if project_id else vetted_facts(texts)
    elif project_id:
        found = _from_project(load_settings(data_dir=data_dir), project_id, notes)
    else:
        raise click.UsageError("give --project N, or a labelled file")
    notes.log()
    if new and found and found[0].is_new is None:
        click.echo("There are no known facts here to compare with; see `spanloop facts import`.", err=True)
    return select(found, search, new=new, conflicts=conflicts)


def _known(project_id: int, data_dir: Path | None) -> "FactStore":
    return open_project(project_id, data_dir)[1].facts


@facts.command("list")
@click.option("--evidence", is_flag=True, help="Under each fact, show its evidence and its conflicts.")
@_choice_options
def list_(evidence: bool, **choice: Any) -> None:
    """Show the vetted facts of a project, or of labelled files."""
    found = _chosen(**choice)

    def rows() -> Iterator[tuple[object, ...]]:
        for fact in found:
            yield summary(fact)
            if evidence:
                yield from (("", describe(one)) for one in fact.evidence)
                yield from (("", describe(one)) for one in fact.conflicts)

    print_table(SUMMARY_COLUMNS, rows())
    click.echo(f"{counted(len(found), 'vetted fact')}.", err=True)


@facts.command()
@click.option(
    "--out", type=OUTPUT_PATH, required=True, help="A .csv, .jsonl or .ttl file, or - for standard output."
)
@click.option(
    "--to",
    type=click.Choice(list(FACT_FORMATS), case_sensitive=False),
    help="The format to write.  [default: by the file's name; jsonl for -]",
)
@_choice_options
def export(out: Path, to: str | None, **choice: Any) -> None:
    """Write the vetted facts with their evidence."""
    named = (name for name, format in FACT_FORMATS.items() if format.suffix == out.suffix.lower())
    if (to := to or next(named, "jsonl" if str(out) == "-" else None)) is None:
        raise click.UsageError(f"end the name {out} in .csv, .jsonl or .ttl, or give --to")
    if out.exists() and any(out.samefile(file) for file in choice["files"]):
        raise FormatError(f"{out} is also the input, and would be lost; change --out")
    found = _chosen(**choice)
    with atomic_output(out) as stream:
        stream.writelines(FACT_FORMATS[to].write(found))
    click.echo(f"Exported {counted(len(found), 'fact')}.", err=True)


@facts.command("import")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--relation", type=text, help="The relation of rows that name none.  [default: the project's only one]"
)
@click.option("--head-type", type=text, help="The heads' entity label, where the file gives none.")
@click.option("--tail-type", type=text, help="The tails' entity label, where the file gives none.")
@click.option("--insist", is_flag=True, help="Suggest the facts however often annotators reject them.")
@encoding_option
@project_option
@data_dir_option
def import_(
    file: Path, insist: bool, encoding: str, project_id: int, data_dir: Path | None, **defaults: Any
) -> None:
    """Add known facts from a CSV, TSV, xlsx, JSON Lines or Turtle file."""
    from tqdm import tqdm

    from spanloop.backend.facts import stored_facts

    (state, store), source = open_project(project_id, data_dir), InputFile(file, encoding)
    with tqdm(desc="Reading", unit=" facts", delay=1, leave=False, disable=None) as bar:
        found = read_facts(
            source,
            state.config().schema,
            usual=lambda: usual_types(stored_facts(state)),
            progress=bar.update,
            **defaults,
        )
    source.notes.log()
    new = store.facts.add(found, insist=insist)
    present = f"; {len(found) - new:,} already there" if new < len(found) else ""
    click.echo(f"Imported {counted(new, 'known fact')}{present}.")


@facts.command()
@click.argument("search", type=text, default="")
@project_option
@data_dir_option
def known(search: str, project_id: int, data_dir: Path | None) -> None:
    """Show the imported facts, or those with the words of SEARCH, and how annotators judged them."""

    def rows() -> Iterator[tuple[object, ...]]:
        for fact, confirmed, rejected, is_dropped, insisted in _known(project_id, data_dir).entries():
            if is_found(fact, search):
                standing = (
                    "dropped: often rejected"
                    if is_dropped
                    else "always suggested"
                    if insisted
                    else "suggested"
                )
                yield *fact.row, confirmed, rejected, standing

    shown = print_table((*TRIPLE_COLUMNS, "confirmed", "rejected", "standing"), rows())
    click.echo(f"{counted(shown, 'known fact')}.", err=True)


@facts.command()
@click.argument("triple", type=text, metavar="[HEAD RELATION TAIL]", nargs=-1)
@click.option("--all", "everything", is_flag=True, help="Remove every known fact.")
@click.option("--yes", is_flag=True, help="With --all, do not ask first.")
@project_option
@data_dir_option
def remove(
    triple: tuple[str, ...], everything: bool, yes: bool, project_id: int, data_dir: Path | None
) -> None:
    """Remove imported facts. Vetted facts change only with their annotations."""
    if len(triple) != (0 if everything else 3):
        raise click.UsageError("give a head, a relation and a tail, with quotes around spaces, or else --all")
    state, store = open_project(project_id, data_dir)
    if everything:
        if not yes:
            click.confirm(f"Remove every known fact of project {project_id}?", abort=True)
        removed = store.facts.remove_all()
    else:
        head, label, tail = triple
        label = Labels(state.config().schema.relations).find(label) or label
        if not (removed := store.facts.remove(head, label, tail)):
            raise SpanloopError(f"{' '.join(triple)!r} is no known fact; `spanloop facts known` lists them")
    click.echo(f"Removed {counted(removed, 'known fact')}.")


COMMANDS = (facts,)
