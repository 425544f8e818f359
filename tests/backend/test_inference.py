"""The server's model, in its child process."""

import subprocess
import sys

from spanloop.model import load
from tests import clinic
from tests.stored.test_formats import state  # noqa: F401

SERVER = """
import multiprocessing, sys
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from spanloop.backend.inference import ChildsModel

model = ChildsModel(Path(sys.argv[1]), Path(sys.argv[2]))
first = model.predict(sys.argv[3:])
(child,) = multiprocessing.active_children()
child.kill()
try:
    again = model.predict(sys.argv[3:])
except BrokenProcessPool:  # The death had not been noticed yet.
    again = model.predict(sys.argv[3:])
assert again == first and "torch" not in sys.modules
print(ascii([[span.key for span in document.spans] for document in first]))
"""


def test_the_child_answers_as_the_model_does_and_is_replaced_when_it_dies(state):  # noqa: F811
    path, texts = state.model_path(state.status().model.version), [one.text for one in clinic.sentences(3)]
    expected = [[span.key for span in document.spans] for document in load(path).predict(texts)]
    answer = subprocess.check_output([sys.executable, "-c", SERVER, path, state.vectors, *texts], text=True)
    assert all(expected) and answer.strip() == ascii(expected)
