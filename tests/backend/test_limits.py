"""Input past a limit is refused by a real server whose memory and CPU time are capped."""

import json
import socket
import sys

import httpx
import pytest

from examples.local_studio import free_port, running
from spanloop.backend.app import MAX_REQUEST_BYTES, MAX_TASKS
from tests import clinic

CAPPED_SERVER = """
import resource
resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
from spanloop.cli.main import main
main(["serve"])
"""
ENTITIES = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(12))
LABELS = "".join(f'<Label value="{number}"/>' for number in range(30_000))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("capped"), free_port()
    variables = {
        "SPANLOOP_DATA_DIR": str(folder / "data"),
        "SPANLOOP_PORT": str(port),
        "OMP_NUM_THREADS": "1",
    }
    url = f"http://127.0.0.1:{port}"
    with (
        running([sys.executable, "-c", CAPPED_SERVER], variables, folder / "log", url=url),
        httpx.Client(base_url=url, timeout=120, trust_env=False) as client,
    ):
        yield client


def predict(server, *, config=clinic.CONFIG, tasks="[]"):
    body = f'{{"project": "1.1", "label_config": {json.dumps(config)}, "tasks": {tasks}}}'
    return server.post("/predict", content=body)


@pytest.mark.parametrize(
    ("cause", "part"),
    [
        ("nested over", {"tasks": "[" * 5_000_000}),
        ("nested over", {"tasks": "[" * 150 + "]" * 150}),
        ("at most", {"tasks": json.dumps([{}] * (MAX_TASKS + 1))}),
        ("DOCTYPE", {"config": f'<!DOCTYPE v [<!ENTITY e0 "x">{ENTITIES}]><View>&e12;</View>'}),
        ("deep", {"config": "<View>" * 70_000 + "</View>" * 70_000}),
        ("characters long", {"config": "<View/>" * 3_000_000}),
        ("labels", {"config": clinic.CONFIG.replace("</Labels>", LABELS + "</Labels>")}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_input_past_a_limit_is_refused(server, cause, part):
    response = predict(server, **part)
    assert response.status_code == 400 and cause in response.json()["error"]


def test_an_oversized_request_is_refused_before_it_is_sent(server):
    with socket.create_connection(("127.0.0.1", server.base_url.port)) as connection:
        head = f"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: {MAX_REQUEST_BYTES + 1}\r\n\r\n"
        connection.sendall(head.encode())
        assert b" 413 " in connection.recv(100)


def test_a_huge_text_still_gets_its_prediction(server):
    response = predict(server, tasks=json.dumps([{"data": {"body": "头痛" * 2_000_000}}]))
    assert [prediction["result"] for prediction in response.json()["results"]] == [[]]
