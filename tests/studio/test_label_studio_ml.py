"""Spanloop under label-studio-ml 1.0.9."""

import os
import sys
from pathlib import Path

import pytest

import spanloop.backend
from tests import clinic
from tests.studio.harness import wait_for, window_of

BIN = Path(sys.executable).parent
OWN_WSGI = """
import os
from label_studio_ml.api import init_app
from spanloop.backend.ml_adapter import SpanloopModel

if __name__ == "__main__":
    app = init_app(SpanloopModel, model_dir=os.path.dirname(__file__))
    app.run(host="127.0.0.1", port=int(os.environ["SPANLOOP_PORT"]))
"""


@pytest.mark.parametrize("wsgi", ["shipped", "own"])
def test_label_studio_ml_start_serves_the_loop(site, backend, tmp_path, wsgi):
    folder = Path(spanloop.backend.__file__).parent
    if wsgi == "own":
        (folder := tmp_path / "own").mkdir()
        (folder / "_wsgi.py").write_text(OWN_WSGI)
    backend.variables["PATH"] = f"{BIN}{os.pathsep}{os.environ['PATH']}"
    backend.start([BIN / "label-studio-ml", "start", folder])
    gold = clinic.sentences(8)
    project_id = site.new_project(gold[3:], labelled=gold[:3])
    backend_id = backend.connect(project_id)

    # label-studio-ml's own server first names the project to its model in a prediction.
    site.answer(site.next_task(project_id), gold)
    wait_for(lambda: backend.settled(project_id).annotations == 4, "the webhook")
    site.call("POST", f"ml/{backend_id}/train", {})
    model = wait_for(lambda: backend.settled(project_id).model, "a model")
    task = site.next_task(project_id)
    assert window_of(task) and task["predictions"][0]["model_version"] == model.version
    assert task["predictions"][0]["result"]
