"""`spanloop train` and `spanloop predict`."""

import atexit
import gc
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import tee
from pathlib import Path
from typing import Any

import click

from spanloop.cli.reading import INPUT_PATH, OUTPUT_PATH, atomic_output, read, reading_options
from spanloop.corpus.formats import InputFile, cmeie, jsonl

cache_option = click.option(
    "--cache-dir",
    type=click.Path(file_okay=False, path_type=Path),
    help="Keep the encoder's vectors here, so that known text is not encoded again. "
    "SPANLOOP_CACHE_GB limits them, to 10 GB by default.",
)


def prepare_for_torch() -> None:
    """Call before importing spanloop.model, in a command whose process ends with it."""
    # Threads that spin while they wait are several times slower than one thread on a busy machine.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    # torch and transformers make a million lasting objects. Searching these for garbage, as they
    # are made and again at exit, would take a third of a short run.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)


@contextmanager
def _stage_bars() -> Iterator[Callable[[str, int, int], None]]:
    from tqdm import tqdm

    bars: dict[str, Any] = {}

    def show(stage: str, done: int, total: int) -> None:
        if stage not in bars:
            bars[stage] = tqdm(desc=stage.capitalize(), total=total, disable=None)
        bars[stage].update(done - bars[stage].n)
        if done == total:
            bars[stage].close()

    try:
        yield show
    finally:
        for bar in bars.values():
            bar.close()


@click.command()
@click.argument("files", nargs=-1, required=True, type=INPUT_PATH)
@click.option("--out", required=True, type=click.Path(path_type=Path), help="The model folder to write.")
@click.option(
    "--effort",
    type=click.Choice(["auto", "quick", "full"]),
    default="auto",
    show_default=True,
    help="quick leaves the encoder frozen; full also tunes it; auto is full on a GPU and quick on a CPU.",
)
@click.option("--encoder", help="A Hugging Face model id or a folder.  [default: by the text's language]")
@click.option(
    "--decoder",
    type=click.Choice(["pairs", "roles"]),
    default="pairs",
    show_default=True,
    help="Score pairs of entities, or tag each relation's heads and tails as the SDSAL paper does.",
)
@click.option(
    "--schema",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A CMeIE schema file: the labels, and the types that each relation joins.  [default: learned]",
)
@click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0, show_default=True)
@cache_option
@reading_options
def train(
    files: tuple[Path, ...], out: Path, schema: Path | None, format: str | None, encoding: str, **options: Any
) -> None:
    """Train a model on the labelled documents in FILES."""
    documents = [
        document for document in read(*files, format=format, encoding=encoding) if document.is_labelled
    ]
    options["schema"] = schema and cmeie.read_schema(InputFile(schema, encoding))

    prepare_for_torch()
    from spanloop import model
    from spanloop.model.folder import check_destination

    check_destination(out)
    with _stage_bars() as progress:
        extractor = model.train(documents, progress=progress, **options)
    extractor.save(out)
    click.echo(
        f"Saved {out}: {extractor.effort} effort on {extractor.encoder_name}; documents: {len(documents)}, "
        f"entity labels: {len(extractor.schema.entities)}, "
        f"relation labels: {len(extractor.schema.relations)}",
        err=True,
    )


@click.command()
@click.argument("model", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("file", type=INPUT_PATH)
@click.option(
    "--out", default="-", type=OUTPUT_PATH, help="The jsonl file to write.  [default: standard output]"
)
@click.option("--encoder", help="Where the model's encoder is now, if it has moved.")
@cache_option
@reading_options
def predict(
    model: Path,
    file: Path,
    out: Path,
    encoder: str | None,
    cache_dir: Path | None,
    format: str | None,
    encoding: str,
) -> None:
    """Find entities and relations in FILE: one document out for each in, in order."""
    if out.exists() and out.samefile(file):
        raise click.BadParameter(
            f"{out} is the input, whose labels would be lost; name another file", param_hint="--out"
        )

    prepare_for_torch()
    from tqdm import tqdm

    from spanloop.model import load

    with atomic_output(out) as stream:
        sources, texts = tee(read(file, format=format, encoding=encoding))
        analyses = load(model, encoder=encoder, cache_dir=cache_dir).analyse(
            document.text for document in texts
        )
        predicted = (
            replace(analysis.document, id=source.id)
            for source, analysis in zip(sources, analyses, strict=True)
        )
        with tqdm(predicted, desc="Predicting", unit=" documents", disable=None) as counted:
            stream.writelines(jsonl.write(counted))


COMMANDS = (train, predict)
