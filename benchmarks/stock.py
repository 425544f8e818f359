"""The baseline: the recipe of a stock Hugging Face backend for entities. It shares no code with spanloop.

It predicts with `transformers.pipeline` in float32, one text at a time, and retrains by tuning all layers.
It finds no relations. Each FILE is jsonl, and the GPU is used if one is visible.
"""

import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import torch
from transformers import (
    AutoModelForTokenClassification,
    AutoTokenizer,
    DataCollatorForTokenClassification,
    pipeline,
)

BATCH = 8
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
TAGS = ("O", "B-entity", "I-entity")

encoder_argument = click.argument("encoder")
file_argument = click.argument("file", type=click.Path(exists=True, path_type=Path))


def _load(encoder: str) -> tuple[Any, Any]:
    model = AutoModelForTokenClassification.from_pretrained(
        encoder, id2label=dict(enumerate(TAGS)), dtype=torch.float32
    )
    # An untrained head would see entities everywhere, and be slower than a trained one. This sees none.
    model.classifier.bias.data[0] = 20
    return model.to(DEVICE), AutoTokenizer.from_pretrained(encoder, model_max_length=512)


def _tagger(encoder: str) -> Callable[[str], list[dict[str, Any]]]:
    model, tokenizer = _load(encoder)
    tag = pipeline("ner", model=model, tokenizer=tokenizer, aggregation_strategy="simple", device=DEVICE)
    return lambda text: [
        {"start": one["start"], "end": one["end"], "labels": [one["entity_group"]]} for one in tag(text)
    ]


def _records(file: Path) -> list[dict[str, Any]]:
    with file.open(encoding="utf-8") as lines:
        return list(map(json.loads, lines))


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
def device() -> None:
    """Print the GPU's name, or nothing."""
    click.echo(torch.cuda.get_device_name() if DEVICE == "cuda" else "")


@main.command()
@encoder_argument
@file_argument
def predict(encoder: str, file: Path) -> None:
    """Print each text's entities."""
    tag = _tagger(encoder)
    for record in _records(file):
        click.echo(json.dumps(tag(record["text"])))


@main.command()
@encoder_argument
@click.argument("port", type=int)
def serve(encoder: str, port: int) -> None:
    """Answer /predict, with the model loaded once."""
    import waitress
    from flask import Flask, request

    tag, app = _tagger(encoder), Flask(__name__)

    @app.get("/health")
    def health() -> dict[str, Any]:
        return {"status": "UP"}

    @app.post("/predict")
    def predictions() -> dict[str, Any]:
        found = (tag(task["data"]["text"]) for task in request.get_json()["tasks"])
        return {"results": [{"result": [{"value": one} for one in entities]} for entities in found]}

    waitress.serve(app, host="127.0.0.1", port=port)


@main.command()
@encoder_argument
@file_argument
def epoch(encoder: str, file: Path) -> None:
    """Print the seconds of one epoch, after a short step that warms up."""
    model, tokenizer = _load(encoder)
    optimiser = torch.optim.AdamW(model.train().parameters(), lr=5e-5, fused=True)
    collate = DataCollatorForTokenClassification(tokenizer)

    def example(record: dict[str, Any]) -> dict[str, Any]:
        encoding = tokenizer(record["text"], truncation=True, return_offsets_mapping=True)
        tags = {at: 2 for span in record["spans"] for at in range(span["start"], span["end"])}
        tags |= {span["start"]: 1 for span in record["spans"]}
        labels = [tags.get(start, 0) if end else -100 for start, end in encoding.pop("offset_mapping")]
        return {**encoding, "labels": labels}

    def step(records: list[dict[str, Any]]) -> float:
        loss = model(**collate(list(map(example, records))).to(DEVICE)).loss
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        return float(loss.detach())  # waits for a GPU

    records = _records(file)
    step(records[:1])
    started = time.perf_counter()
    for start in range(0, len(records), BATCH):
        step(records[start : start + BATCH])
    click.echo(time.perf_counter() - started)


if __name__ == "__main__":
    main()
