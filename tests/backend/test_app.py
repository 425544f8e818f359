"""The routes, with no Label Studio and no jobs behind them."""

import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from spanloop.backend.app import MAX_REQUEST_BYTES, create_app
from spanloop.backend.labeling import add_window_controls
from spanloop.backend.server import serve
from spanloop.backend.service import Service
from spanloop.backend.settings import SettingsError, load_settings
from spanloop.backend.state import WEBHOOK_HEADER, ModelRecord, StateError, Status
from spanloop.backend.terms import TermStore
from spanloop.dictionary import Entry, learn
from tests import clinic

UID = "3.1798899953"
CONFIG = add_window_controls(clinic.CONFIG)
SETUP = {"project": UID, "schema": CONFIG}
EVENT = {"action": "ANNOTATION_CREATED", "project": {"id": 3, "created_at": "2027-01-02T14:25:53.541860Z"}}


@pytest.fixture
def service(tmp_path):
    return Service(load_settings(data_dir=tmp_path / "data"))


@pytest.fixture
def client(service):
    return create_app(service).test_client()


def predict(client, *tasks):
    response = client.post("/predict", json={"project": UID, "label_config": CONFIG, "tasks": tasks})
    assert response.status_code == 200, response.text
    return response.json["results"]


def test_every_recorded_request_is_answered(client, shared):
    for path in sorted((shared / "label-studio/payloads").glob("*.json")):
        recorded = json.loads(path.read_text(encoding="utf-8"))
        response = client.open(recorded["path"], method=recorded["method"], json=recorded.get("body"))
        assert response.status_code == 200, path.name
        if recorded["path"] == "/predict":
            assert len(response.json["results"]) == len(recorded["body"]["tasks"])


def test_one_prediction_for_each_task_whatever_its_text(client, service):
    version = client.post("/setup", json=SETUP).json["model_version"]
    (labelled,) = clinic.sentences(1)
    TermStore(service.state(UID).folder).replace_learned(learn([labelled]))
    drug = labelled.name(labelled.spans[0])
    bodies = ["", None, ["x"], "长" * 300_000 + drug, "\ud83d" + drug]
    window = {"body": drug + "之后", "source_task": 1, "window_start": 0, "window_end": 99}
    predictions = predict(
        client, {}, {"data": None}, *({"data": {"body": b}} for b in bodies), {"data": window}
    )
    starts = [[item["value"]["start"] for item in one["result"]] for one in predictions]
    assert starts == [[], [], [], [], [], [300_000], [1], [0]]
    # Label Studio reuses a stored prediction for as long as the version stays.
    new_version = client.post("/setup", json=SETUP).json["model_version"]
    assert {one["model_version"] for one in predictions} == {new_version} != {version}
    assert client.get("/versions").json == {"versions": [new_version]}


def test_a_users_term_outdates_the_models_stored_predictions(client, service):
    client.post("/setup", json=SETUP)
    state = service.state(UID)
    state.save_status(
        Status(model=ModelRecord(version="spanloop-1", encoder="e", trained_at=0, annotations=9))
    )
    TermStore(state.folder).replace_learned(learn(clinic.sentences(1)))
    assert client.post("/setup", json=SETUP).json["model_version"] == "spanloop-1"
    TermStore(state.folder).add([Entry("头痛", "症状", origin="own")])
    assert client.post("/setup", json=SETUP).json["model_version"].startswith("spanloop-1+terms-")


@pytest.mark.parametrize(
    ("path", "body", "cause"),
    [
        ("/predict", "{", "not usable JSON"),
        ("/predict", "[]", "JSON object"),
        ("/predict", "[" * 100_000, "nested"),
        ("/predict", {"project": UID}, "tasks: Field required"),
        ("/predict", {"project": UID, "tasks": [1]}, "tasks.0"),
        ("/predict", {"project": UID, "tasks": []}, "not been connected"),
        ("/setup", SETUP | {"project": "../3"}, "project"),
        ("/setup", SETUP | {"project": UID + "\n"}, "project"),
        ("/setup", SETUP | {"schema": "<View/>"}, "needs a Text tag"),
        ("/setup", SETUP | {"extra_params": "top_k=5"}, "must be JSON"),
        ("/setup", SETUP | {"extra_params": {"topk": 5}}, "topk"),
        ("/setup", SETUP | {"extra_params": {"min_window": 50}}, "exceeds max_window"),
        ("/webhook", {"action": "X"}, "project: Field required"),
        ("/train", {}, "project"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_malformed_request_gets_its_cause(client, path, body, cause):
    response = client.post(path, data=body if isinstance(body, str) else json.dumps(body))
    assert response.status_code == 400
    assert cause in response.json["error"] and cause in response.status


def test_an_oversized_request_is_refused_unread(client):
    response = client.post("/predict", environ_overrides={"CONTENT_LENGTH": str(MAX_REQUEST_BYTES + 1)})
    assert response.status_code == 413


def test_a_cause_cannot_break_out_of_the_status_line(client):
    response = client.post("/setup", json=SETUP | {"extra_params": {"<b>\r\nSet-Cookie: 药": 1}})
    assert "?b???Set-Cookie: ?" in response.status


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=3),
    max_leaves=6,
)


def places(value, path=()):
    yield path
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield from places(value[key], (*path, key))


@settings(max_examples=400, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(data=st.data())
def test_no_request_causes_a_server_error(client, data):
    window = {"body": "服药后头痛", "source_task": 1, "window_start": 1, "window_end": 3}
    calls = {
        "/setup": SETUP
        | {"extra_params": {"top_k": 5, "encoder": "x"}, "hostname": "h", "access_token": "t"},
        "/predict": {"project": UID, "label_config": CONFIG, "tasks": [{"id": 2, "data": window}]},
        "/webhook": EVENT,
    }
    path = data.draw(st.sampled_from(list(calls)))
    holder = body = [json.loads(json.dumps(calls[path]))]
    *steps, last = data.draw(st.sampled_from(list(places(body))[1:]))
    for step in steps:
        holder = holder[step]
    holder[last] = data.draw(json_values | st.just("\ud800"))
    assert client.post(path, data=json.dumps(body[0])).status_code in (200, 400)


def test_webhooks_only_leave_requests(client, service):
    state = service.state(UID)
    assert client.post("/webhook", json=EVENT).json == {"status": "unknown project"}
    client.post("/setup", json=SETUP)
    assert state.take_requests() == {"link"}
    state.save_status(Status(rank_tag="title"))
    client.post("/setup", json=SETUP)
    assert state.requests("wanted") == set()
    for _ in range(50):
        client.post("/webhook", json=EVENT)
    assert state.requests("wanted") == {"check"}
    client.post("/train", json={"project": UID, "annotations": []})
    assert state.requests("wanted") == {"check", "train"}


def test_a_requests_address_and_token_are_ignored_once_a_url_is_configured(tmp_path):
    service = Service(
        load_settings(data_dir=tmp_path, label_studio_url="http://127.0.0.1:1", label_studio_api_key="k")
    )
    create_app(service).test_client().post(
        "/setup", json=SETUP | {"hostname": "http://127.0.0.1:2", "access_token": "t"}
    )
    registration = service.state(UID).registration()
    assert (registration.hostname, registration.access_token) == (None, None)


def test_on_loopback_a_foreign_host_or_origin_is_refused(client):
    assert client.get("/health", headers={"Host": "[::1]:9090"}).status_code == 200
    assert client.get("/health", headers={"Host": "rebound.example"}).status_code == 403
    assert client.get("/health", headers={"Host": "[bad"}).status_code in (400, 403)
    assert client.post("/setup", json=SETUP, headers={"Origin": "http://other.example"}).status_code == 403
    assert client.post("/setup", json=SETUP, headers={"Origin": "null"}).status_code == 403


def test_with_a_login_every_route_but_health_needs_it(tmp_path):
    service = Service(load_settings(data_dir=tmp_path, user="me", password="密码"))
    app = create_app(service)
    client = app.test_client()
    secret = {WEBHOOK_HEADER: service.webhook_secret}
    for rule in app.url_map.iter_rules():
        _, path = rule.build(dict.fromkeys(rule.arguments, 1))
        method = "POST" if "POST" in rule.methods else "GET"
        for login in (None, ("me", "wrong"), ("you", "密码")):
            assert client.open(path, method=method, auth=login).status_code == (
                200 if path == "/health" else 401
            )
        if path not in ("/health", "/webhook"):
            assert client.open(path, method=method, headers=secret).status_code == 401
    assert client.post("/setup", json=SETUP, auth=("me", "密码")).status_code == 200
    assert client.post("/webhook", json=EVENT, headers=secret).status_code == 200


def test_the_server_does_not_start_off_loopback_without_a_login(tmp_path):
    with pytest.raises(SettingsError, match="SPANLOOP_USER and SPANLOOP_PASSWORD"):
        serve(load_settings(data_dir=tmp_path, host="0.0.0.0"))


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("SPANLOOP_PORT", "http"),
        ("LABEL_STUDIO_API_KEY", "alone"),
        ("REDIS_URL", "secret@host"),
        ("SPANLOOP_USER", "me"),
    ],
)
def test_a_bad_setting_is_named_and_its_value_is_not(monkeypatch, key, value):
    monkeypatch.setenv(key, value)
    with pytest.raises(SettingsError, match=key) as refusal:
        load_settings()
    assert value not in str(refusal.value).split()


def test_the_data_folder_is_private_and_a_newer_one_is_refused(service):
    folder = service.settings.data_dir
    assert {path.stat().st_mode & 0o777 for path in (folder, folder / "projects", folder / "vectors")} == {
        0o700
    }
    (folder / "projects/format").write_text("2\n")
    with pytest.raises(StateError, match="has format 2"):
        Service(service.settings)
    assert (folder / "projects/format").read_text() == "2\n"
