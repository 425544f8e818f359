"""A backend inside the test's own process, whose jobs run only when the test says so."""

import json
import os
import threading
from contextlib import contextmanager

import pytest
from click.testing import CliRunner
from werkzeug.serving import make_server

from examples.local_studio import free_port
from spanloop.backend.app import create_app
from spanloop.backend.jobs import tend
from spanloop.backend.service import Service
from spanloop.backend.settings import load_settings
from spanloop.backend.state import ProjectState
from spanloop.cli.main import main

LOGIN = {"SPANLOOP_USER": "someone", "SPANLOOP_PASSWORD": "a-password-for-tests"}


def command(*arguments, status=0, input=None):
    result = CliRunner().invoke(main, list(map(str, arguments)), input=input, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def set_variables(patch, variables):
    for name in list(os.environ):
        if name.startswith(("LABEL_STUDIO_", "SPANLOOP_", "REDIS_")):
            patch.delenv(name)
    for name, value in variables.items():
        patch.setenv(name, str(value))


class HandBackend:
    def __init__(self, site, settings):
        self.site, self.settings = site, settings
        self.url = f"http://127.0.0.1:{settings.port}"

    def connect(self, project_id, **options):
        login = {"basic_auth_user": LOGIN["SPANLOOP_USER"], "basic_auth_pass": LOGIN["SPANLOOP_PASSWORD"]}
        self.form = {"project": project_id, "url": self.url, "auth_method": "BASIC_AUTH", **login}
        body = self.form | {"title": "mine", "extra_params": json.dumps(options)}
        self.id = self.site.call("POST", "ml/", body)["id"]
        return self.work(project_id)

    def configure(self, **options):
        self.site.call("PATCH", f"ml/{self.id}", self.form | {"extra_params": json.dumps(options)})

    def state(self, project_id):
        return ProjectState.find(self.settings.data_dir, project_id)

    def work(self, project_id, request="check"):
        state = self.state(project_id)
        state.request(request)
        tend(state.uid, self.settings)
        assert state.status().error is None, state.status().error
        return state.status()


@contextmanager
def backend_by_hand(site, encoder, folder):
    with pytest.MonkeyPatch.context() as patch:
        variables = {"LABEL_STUDIO_URL": site.url, "LABEL_STUDIO_API_KEY": site.token, **LOGIN}
        variables |= {"SPANLOOP_DATA_DIR": folder, "SPANLOOP_ENCODER": encoder, "SPANLOOP_PORT": free_port()}
        set_variables(patch, variables)
        settings = load_settings()
        server = make_server("127.0.0.1", settings.port, create_app(Service(settings)), threaded=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield HandBackend(site, settings)
        finally:
            server.shutdown()
            server.server_close()
