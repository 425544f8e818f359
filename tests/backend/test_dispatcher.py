import pytest

from spanloop.backend.dispatcher import Dispatcher
from spanloop.backend.publishing import rank_score
from spanloop.backend.settings import load_settings
from spanloop.backend.state import ProjectState, Registration, Status


class ListRunner:
    def __init__(self):
        self.waiting = []

    def has_job(self, uid):
        return uid in self.waiting

    def submit(self, uid):
        self.waiting.append(uid)


@pytest.fixture
def parts(tmp_path):
    state, runner = ProjectState(tmp_path, "1.1"), ListRunner()
    state.register(Registration(label_config=""))
    return state, runner, Dispatcher(load_settings(data_dir=tmp_path, poll_seconds=10_000), runner)


def test_a_burst_leaves_one_job_running_and_one_waiting(parts):
    state, runner, dispatcher = parts

    def burst():
        for now in range(50):
            state.request("check")
            dispatcher.tick(now)

    burst()
    assert runner.waiting.pop() and not runner.waiting
    with state.lock():
        state.take_requests()
        burst()
        assert not runner.waiting
        state.finish_requests()
    dispatcher.tick(50)
    assert runner.waiting == ["1.1"]


def test_unfinished_work_is_retried_ever_later_unless_a_person_asks(parts):
    state, runner, dispatcher = parts
    state.request("check")
    starts = []
    for now in range(1200):
        dispatcher.tick(now)
        if runner.waiting and runner.waiting.pop():
            state.take_requests()
            starts.append(now)
    assert starts == [0, 3, 8, 17, 34, 67, 132, 261, 518, 819, 1120]
    state.request("train")
    dispatcher.tick(1200)
    assert runner.waiting


def test_connected_projects_are_polled(parts):
    state, _, dispatcher = parts
    state.save_status(Status(rank_tag="title"))
    for now, expected in ((0, {"catch-up"}), (9_999, set()), (10_000, {"check"})):
        dispatcher.tick(now)
        assert state.take_requests() == expected
        state.finish_requests()


def test_a_later_round_sorts_wholly_before_an_earlier_one():
    tick = 1_800_000_000
    scores = [rank_score(moment, position) for moment in (tick + 1, tick) for position in range(5000)]
    assert scores == sorted(set(scores)) and scores[0] > 0 and scores[-1] < 1
