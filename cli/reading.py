"""How every command reads documents and writes its output."""

import io
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, TextIO, TypeVar

import click

from spanloop.corpus import Document
from spanloop.corpus.formats import READERS, FormatError, InputFile, Notes, Reader, read_documents
from spanloop.corpus.formats.files import DEFAULT_ENCODING

Command = TypeVar("Command", bound=Callable[..., Any])

INPUT_PATH = click.Path(exists=True, path_type=Path)
OUTPUT_PATH = click.Path(path_type=Path, allow_dash=True, readable=False)
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\ufffe\uffff]")
_ROWS_AT_ONCE = 1000


def text(typed: str) -> str:
    """The type of an argument that is words. An ASCII locale hands over each byte of UTF-8 as an escape."""
    try:
        return typed.encode(errors="surrogateescape").decode()
    except UnicodeError:
        raise ValueError("it is not UTF-8; set LANG to your terminal's encoding") from None


def counted(number: int, what: str) -> str:
    return f"{number:,} {what}{'' if number == 1 else 's'}"


def without_controls(cell: object) -> str:
    """Names come from task text, which must not steer the terminal or break a row."""
    return _CONTROL.sub(" ", str(cell))


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> int:
    """Print tab-separated rows, under their header if there are any, and say how many there were."""
    rest, count = iter(rows), 0
    while batch := list(islice(rest, _ROWS_AT_ONCE)):
        shown = batch if count else [columns, *batch]
        click.echo("\n".join("\t".join(map(without_controls, row)) for row in shown))
        count += len(batch)
    return count


def _read_studio(file: InputFile, config_path: Path | None = None) -> Iterator[Document]:
    from spanloop.backend.labeling import parse_config
    from spanloop.backend.transfer import saved

    config = parse_config("".join(InputFile(config_path).pieces())) if config_path else None
    return saved.read(file, config)


ALL_READERS: Mapping[str, Reader] = {**READERS, "label-studio": _read_studio}


def _check_encoding(context: click.Context, parameter: click.Parameter, name: str) -> str:
    try:
        "".encode(name)
    except (LookupError, UnicodeError) as error:
        raise click.BadParameter(f"{name!r} is no text encoding; try utf-8, gbk or utf-16") from error
    return name


encoding_option = click.option(
    "--encoding",
    default=DEFAULT_ENCODING,
    show_default=True,
    callback=_check_encoding,
    help="The input's text encoding, such as gbk.",
)


def _remember(context: click.Context, parameter: click.Parameter, value: object) -> None:
    context.meta[f"{__name__}.{parameter.name}"] = value


def _remembered(name: str) -> Any:
    context = click.get_current_context(silent=True)
    return context and context.meta.get(f"{__name__}.{name}")


_text_key_option = click.option(
    "--text-key",
    metavar="NAME",
    type=text,
    expose_value=False,
    callback=_remember,
    help="The column or JSON key that holds the text.  [default: text]",
)
_config_option = click.option(
    "--config",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    expose_value=False,
    callback=_remember,
    help="The labeling config of a saved Label Studio export.  [default: worked out from the tasks]",
)


def reading_options(command: Command) -> Command:
    """Add `--from` and `--encoding`, which arrive as `format` and `encoding`.

    `--text-key` and `--config` concern few formats, and go straight to `read`.
    """
    format_option = click.option(
        "--from",
        "format",
        type=click.Choice(list(ALL_READERS), case_sensitive=False),
        help="The input's format.  [default: recognised]",
    )
    return format_option(encoding_option(_text_key_option(_config_option(command))))


def read(
    *paths: Path,
    format: str | None = None,
    encoding: str = DEFAULT_ENCODING,
    notes: Notes | None = None,
) -> Iterator[Document]:
    """Stream the documents of files and folders in any format, in order."""
    text_key = _remembered("text_key")
    read_studio: Reader = partial(_read_studio, config_path=_remembered("config"))
    readers = {**ALL_READERS, "label-studio": read_studio}
    for path in paths:
        yield from read_documents(
            path, format=format, encoding=encoding, text_key=text_key, notes=notes, readers=readers
        )


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """A path at which to build a file or folder, which moves to `path` only if the block succeeds."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".spanloop-") as folder:
        draft = Path(folder, path.name)
        yield draft
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)


@contextmanager
def atomic_output(path: Path) -> Iterator[TextIO]:
    """A UTF-8 stream whose content reaches `path`, or for `-` standard output, only when complete."""
    if path.is_dir():
        raise FormatError(f"{path} is a folder; give --out the name of a file")
    if str(path) != "-" and (path.is_file() or not path.exists()):
        with staged(path) as draft, draft.open("w", encoding="utf-8", newline="") as stream:
            yield stream
        return
    # A pipe or a device cannot be replaced, so it gets a copy.
    with io.TextIOWrapper(tempfile.TemporaryFile(), encoding="utf-8", newline="") as spool:
        yield spool
        spool.seek(0)
        sys.stdout.flush()
        with click.open_file(path, "wb") as target:
            shutil.copyfileobj(spool.buffer, target)
            target.flush()
