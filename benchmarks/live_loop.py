"""Run the live loop against gold labels, in a real Label Studio, and score each round's model.

python -m benchmarks.live_loop TRAIN TEST --out FOLDER
"""

import json
import random
import secrets
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import click
import httpx

from examples.local_studio import environment, free_port, label_studio, running
from spanloop.backend.labeling import parse_config
from spanloop.backend.results import to_result
from spanloop.backend.state import ProjectState, Status
from spanloop.corpus import Document
from spanloop.corpus.formats import read_documents
from spanloop.corpus.formats.jsonl import to_json
from spanloop.corpus.scoring import evaluate
from spanloop.loop.simulation.annotator import reveal
from spanloop.model import load

SPANLOOP = str(Path(sys.executable).with_name("spanloop"))


def settled(state: ProjectState) -> Status:
    while state.has_work():
        if error := state.status().error:
            raise click.ClickException(error)
        time.sleep(1)
    return state.status()


@click.command(help=__doc__)
@click.argument("train", type=click.Path(exists=True, path_type=Path))
@click.argument("test", type=click.Path(exists=True, path_type=Path))
@click.option("--out", type=click.Path(exists=False, path_type=Path), required=True, help="A new folder.")
@click.option(
    "--seed-texts", default=100, show_default=True, help="Random texts labelled whole at the start."
)
@click.option("--windows", default=100, show_default=True, help="Windows answered in each round.")
@click.option("--rounds", default=3, show_default=True)
def main(train: Path, test: Path, out: Path, seed_texts: int, windows: int, rounds: int) -> None:
    out.mkdir(parents=True)
    gold = {document.text: document for document in read_documents(train)}
    held_out = list(read_documents(test))
    seeds = set(random.Random(0).sample(sorted(gold), seed_texts))
    pool = (one if text in seeds else Document(one.id, text) for text, one in gold.items())
    (out / "pool.jsonl").write_text("".join(json.dumps(to_json(one)) + "\n" for one in pool))

    port, backend_port, token = free_port(), free_port(), secrets.token_hex(20)
    url, data_dir = f"http://127.0.0.1:{port}", out.absolute() / "spanloop"
    variables = {
        "LABEL_STUDIO_URL": url,
        "LABEL_STUDIO_API_KEY": token,
        "SPANLOOP_DATA_DIR": str(data_dir),
        "SPANLOOP_PORT": str(backend_port),
    }
    with ExitStack() as stack:
        stack.enter_context(label_studio(out.absolute() / "studio", port=port, password=token, token=token))
        backend_url = f"http://127.0.0.1:{backend_port}"
        stack.enter_context(running([SPANLOOP, "serve"], variables, out / "backend.log", url=backend_url))
        # Twice the windows that are answered, so that only the count of annotations starts a round.
        options = json.dumps({"top_k": 2 * windows, "retrain_every": windows})
        for command in (
            ["import", str(out / "pool.jsonl"), "--create", "live loop"],
            ["connect", "--project", "1", "--extra-params", options],
        ):
            subprocess.run([SPANLOOP, *command], env=environment(variables), check=True)
        api = httpx.Client(base_url=f"{url}/api", headers={"Authorization": f"Token {token}"}, timeout=120)
        state = ProjectState.find(data_dir, 1)
        field = parse_config(api.get("/projects/1").json()["label_config"]).field

        characters = sum(map(len, seeds))
        for number in range(rounds + 1):
            for _ in range(windows if number else 0):
                task = api.get("/projects/1/next/").raise_for_status().json()
                window = task["data"]["window_start"], task["data"]["window_end"]
                result = to_result(reveal(gold[field.text_of(task["data"])], window), field)
                answer = {"result": [item | {"origin": "manual"} for item in result]}
                api.post(f"/tasks/{task['id']}/annotations/", json=answer).raise_for_status()
                characters += window[1] - window[0]
            model = settled(state).model
            assert model is not None
            extractor = load(state.model_path(model.version), cache_dir=state.vectors)
            report = evaluate(held_out, extractor.predict(one.text for one in held_out))
            click.echo(
                f"round {number}: {model.annotations} annotations, {characters} characters, {model.encoder}: "
                f"entity F1 {100 * report.entities.f1:.1f}, triple F1 {100 * report.triples.f1:.1f}"
            )


if __name__ == "__main__":
    main()
