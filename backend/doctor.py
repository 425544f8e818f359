"""Check each link between Label Studio, the backend and its jobs. Nothing is changed."""

import json
import os
import ssl
from base64 import urlsafe_b64decode
from collections.abc import Callable
from functools import partial
from itertools import islice
from pathlib import Path
from urllib.parse import unquote, urlsplit

import httpx

from spanloop.backend import companion, machine_checks
from spanloop.backend.checkup import Checkup, Finding, Verdict
from spanloop.backend.guard import is_loopback
from spanloop.backend.mirror import Mirror
from spanloop.backend.project_checks import ProjectChecks
from spanloop.backend.settings import Settings, SettingsError, load_settings
from spanloop.backend.studio import Studio, StudioError

_CONTAINER_MARKS = (Path("/.dockerenv"), Path("/run/.containerenv"))
_HTTP_SECONDS = 10
_NEW_TOKEN = "Create a personal access token under Account & Settings, and put it in LABEL_STUDIO_API_KEY."
# Loading torch, or an encoder, takes a minute on a slow machine.
_TORCH_PATIENCE = 6


def _get(url: str, auth: tuple[str, str] | None = None) -> httpx.Response:
    """As the jobs do it: past any proxy, and following no redirect."""
    verify = ssl.create_default_context()
    return httpx.get(url, auth=auth, timeout=_HTTP_SECONDS, trust_env=False, verify=verify)


def _who_answers(response: httpx.Response) -> str | None:
    """Both answer /health with the status UP, and a backend adds its class."""
    try:
        body = response.json()
    except ValueError:
        return None
    if not (response.is_success and isinstance(body, dict) and body.get("status") == "UP"):
        return None
    return str(body.get("model_class", "Label Studio"))


def _is_local(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    return is_loopback(host) or host == "0.0.0.0"


def _in_container() -> bool:
    return "KUBERNETES_SERVICE_HOST" in os.environ or any(mark.exists() for mark in _CONTAINER_MARKS)


class _Doctor:
    studio: Studio

    def __init__(
        self, checkup: Checkup, settings: Settings, project_id: int | None, backend_url: str | None
    ) -> None:
        self.checkup, self.settings = checkup, settings
        self.main = ProjectChecks(settings, project_id)
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(settings.host, settings.host)
        self.backend_url = (
            backend_url or f"http://{f'[{host}]' if ':' in host else host}:{settings.port}"
        ).rstrip("/")
        self.is_studio_silent = False

    @property
    def _url_in_studio(self) -> str:
        """The backend's address as Label Studio has it, or would be given it."""
        return str(self.main.backend.url).rstrip("/") if self.main.backend else self.backend_url

    def address(self) -> str:
        if not (url := (self.settings.label_studio_url or "").rstrip("/")):
            raise Verdict(
                "LABEL_STUDIO_URL is not set.",
                "Set it to Label Studio's address, and LABEL_STUDIO_API_KEY to your token there.",
            )
        try:
            response = _get(f"{url}/health")
        except (httpx.TransportError, httpx.InvalidURL) as error:
            self.is_studio_silent = True
            fix = (
                "Start Label Studio, or correct LABEL_STUDIO_URL. If its port is busy, it takes the next one."
            )
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                fix = "Set SSL_CERT_FILE to the certificate of the authority that signed Label Studio's."
            elif "SSL" in str(error):
                fix = "If Label Studio has no TLS, begin LABEL_STUDIO_URL with http://."
            raise Verdict(f"{url} does not answer ({type(error).__name__}).", fix) from None
        if response.has_redirect_location:
            target = response.headers["Location"].partition("?")[0].rstrip("/").removesuffix("/health")
            fix = "Set LABEL_STUDIO_URL to Label Studio's own address: the token follows no redirect."
            raise Verdict(f"{url} redirects to {target:.200}.", fix)
        name = _who_answers(response)
        # Label Studio answers any path that ends in /health.
        if name == "Label Studio" and (response := _get(f"{url}/api/current-user/whoami")).status_code == 404:
            name = None
        if name != "Label Studio":
            found = (
                "is an ML backend"
                if name
                else f"answers {response.status_code}, and not as Label Studio does"
            )
            fix = "Set LABEL_STUDIO_URL to the address of Label Studio's first page, without /projects."
            raise Verdict(f"{url} {found}.", fix)
        return f"Label Studio answers at {url}."

    def token(self) -> str:
        assert self.settings.label_studio_api_key is not None
        token = self.settings.label_studio_api_key.get_secret_value()
        if not token.isascii() or token.split() != [token] or token[0] in "\"'":
            raise Verdict("The token has spaces, quotes or other stray characters.", "Give the token alone.")
        if token.startswith("eyJ") and not all((token.split(".") + [""] * 2)[:3]):
            raise Verdict(
                "The token is cut short. Label Studio shows it whole only when it is new.", _NEW_TOKEN
            )
        try:
            self.studio = Studio.configured(self.settings)
            with self.studio.calling("log in"):
                user = self.studio.sdk.users.whoami()
        except StudioError as error:
            if error.status not in (400, 401):
                raise
            if "legacy token" in str(error.detail):
                fix = f"{_NEW_TOKEN} Or enable legacy tokens under Organization > API Tokens Settings."
                raise Verdict(
                    "This is a legacy token, and the organisation has those switched off.", fix
                ) from None
            raise Verdict("The token is wrong, revoked, expired, or another server's.", _NEW_TOKEN) from None
        # A personal token is a JWT, whose middle part says what it is for.
        claims = urlsafe_b64decode(token.split(".")[1] + "==") if token.startswith("eyJ") else "{}"
        kind = json.loads(claims).get("token_type")
        if kind == "access":
            raise Verdict(
                "This is a short-lived access token, which stops working within minutes.", _NEW_TOKEN
            )
        return f"A {'personal access' if kind else 'legacy'} token of {user.email}."

    def backend(self) -> str:
        settings, url = self.settings, self.backend_url
        login = (
            (settings.user, settings.password.get_secret_value())
            if settings.user and settings.password
            else None
        )
        try:
            health = _get(f"{url}/health")
            # The login goes only to what says that it is spanloop.
            status = (
                _get(f"{url}/versions", login).status_code if _who_answers(health) == "spanloop" else None
            )
        except (httpx.TransportError, httpx.InvalidURL) as error:
            if self.main.backend and self.main.backend.state == "CO" and self._url_in_studio != url:
                found = (
                    f"Nothing answers at {url}, but Label Studio reaches a backend at {self._url_in_studio}."
                )
                raise Verdict(
                    found, "To check its login too, give its address as --backend-url.", "warning"
                ) from None
            fix = "Start `spanloop serve`. If it runs elsewhere, give its address as --backend-url."
            raise Verdict(f"{url} does not answer ({type(error).__name__}).", fix) from None
        if health.status_code == 403:
            fix = "With no login it answers only as localhost. Set SPANLOOP_USER and SPANLOOP_PASSWORD."
            raise Verdict(f"{url} refuses to be called by that name.", fix)
        if status is None:
            fix = "Serve on another SPANLOOP_PORT, or give the backend's address as --backend-url."
            raise Verdict(f"Something other than spanloop answers at {url}.", fix)
        if status == 401:
            fix = "Set SPANLOOP_USER and SPANLOOP_PASSWORD as the backend has them."
            raise Verdict(f"The backend at {url} refuses this login.", fix)
        return f"The backend answers at {url}."

    def _probe(self, switch: str, url: str, create: Callable[..., object]) -> str:
        """Label Studio tests a form's address before its other fields, which are wrong on purpose.

        So it answers 403 or 400, and neither stores anything nor calls the address.
        """
        try:
            with self.studio.calling(f"test {switch}"):
                create(url=url, request_options={"max_retries": 0})
        except StudioError as error:
            detail = error.detail
            if error.status == 403 and ("reserved network" in str(detail) or "URL" in str(detail)):
                fix = f"Start Label Studio with {switch}=false."
                raise Verdict(f"Label Studio refuses the private address {url}.", fix) from None
            if "resolve hostname" in str(detail):
                fix = "Connect with a --backend-url whose host Label Studio's machine knows."
                raise Verdict(f"Label Studio cannot look up the host of {url}.", fix) from None
            if error.status != 400:
                raise
            if isinstance(detail, dict) and "url" in detail:
                raise Verdict(
                    f"Label Studio does not take {url} for an address. A webhook's host needs a dot.",
                    "Connect with an IP address in --backend-url, or a name such as backend.internal.",
                ) from None
        return f"Label Studio may call {url}."

    def backend_switch(self) -> str:
        url, create = self._url_in_studio, self.studio.sdk.ml.create
        return self._probe("ML_BLOCK_LOCAL_IP", url, partial(create, project=0, auth_method="no such method"))

    def webhook_switch(self) -> str:
        url, create = f"{self._url_in_studio}/webhook", self.studio.sdk.webhooks.create
        return self._probe("SSRF_PROTECTION_ENABLED", url, partial(create, actions=["no such action"]))

    def localhost(self) -> str:
        """Loopback is right where containers share a network, so it is blamed only where it fails."""
        settings, passed = self.settings, self.checkup.passed
        redis_url = settings.redis_url.get_secret_value() if settings.redis_url else ""
        for name, url, is_silent in (
            ("LABEL_STUDIO_URL", settings.label_studio_url or "", self.is_studio_silent),
            ("REDIS_URL", redis_url, "cannot be used" in self.checkup.findings["Redis"].message),
        ):
            if is_silent and _in_container() and _is_local(url):
                raise Verdict(
                    f"This is a container, where localhost in {name} means the container itself.",
                    f"In {name}, put the other container's name, or host.docker.internal for the host.",
                )
        backend = self.main.backend
        if not passed("address") or (backend and backend.state == "DI" and not passed("ML_BLOCK_LOCAL_IP")):
            raise Verdict("It depends on a link that is broken above.", outcome="not checked")
        if backend and backend.state == "DI" and passed("backend"):
            serve = "serve with --host 0.0.0.0, SPANLOOP_USER and SPANLOOP_PASSWORD"
            if _is_local(backend.url) and urlsplit(backend.url).port == urlsplit(self.backend_url).port:
                raise Verdict(
                    f"The backend answers here, but not Label Studio at {backend.url}. In a container or on "
                    "another machine, localhost means Label Studio itself.",
                    f"Connect with --backend-url http://host.docker.internal:{settings.port}, or with this "
                    f"machine's address, and {serve}.",
                )
            if not _is_local(backend.url) and is_loopback(settings.host):
                found = f"The backend listens on {settings.host}, which {backend.url} does not lead to."
                raise Verdict(found, f"If Label Studio is in a container or on another machine, {serve}.")
        return "No address fails for being localhost."

    def encoder(self) -> str:
        name, texts = self.main.option("encoder") or self.settings.encoder, []
        if self.checkup.passed("data folder"):
            state = self.main.state
            registration, model = state.registration(), state.status().model
            name = (registration and registration.options.encoder) or (model and model.encoder) or name
            if not name and state.mirror_path.exists():
                with Mirror(state.mirror_path) as mirror:
                    texts = [
                        state.config().field.text_of(tasks[0].data) for tasks in islice(mirror.groups(), 200)
                    ]
        return machine_checks.encoder(name, texts)

    def companion(self, second: ProjectChecks) -> str:
        if main_uid := self.main.option("companion_of"):
            return f"This is the companion of project {main_uid.partition('.')[0]}."
        if not second.id:
            return "The project has none."
        companion.check(self.studio, self.main.project, second.id)
        second.find(self.studio)
        if second.option("companion_of") != self.main.project.uid:
            raise Verdict(
                f"Project {second.id} has not been set up as the companion.",
                f'In project {self.main.id}, press "Start Training" under Settings > Model.',
            )
        return f"Project {second.id} receives the confirm and relations tasks."

    def _check_links(self, checks: ProjectChecks, found_by: str, prefix: str = "") -> None:
        run, connected = self.checkup.run, [f"{prefix}connection"]
        run(f"{prefix}labeling config", checks.labeling_config, needs=[found_by])
        run(f"{prefix}connection", checks.connection, needs=[found_by, "ML_BLOCK_LOCAL_IP"])
        if not prefix:
            run("data folder", checks.data_folder, needs=connected)
            run("jobs", checks.jobs, needs=["data folder"])
        run(f"{prefix}webhook", checks.webhook, needs=[*connected, "SSRF_PROTECTION_ENABLED"])
        run(f"{prefix}webhook secret", checks.webhook_secret, needs=[f"{prefix}webhook", "data folder"])
        run(f"{prefix}sampling", checks.sampling, needs=connected)

    def examine(self) -> None:
        run, settings = self.checkup.run, self.settings
        run("address", self.address)
        run("token", self.token, needs=["address"])
        run("project", lambda: self.main.find(self.studio), needs=["token"])
        run("backend", self.backend)
        run("ML_BLOCK_LOCAL_IP", self.backend_switch, needs=["token"])
        run("SSRF_PROTECTION_ENABLED", self.webhook_switch, needs=["token"])
        self._check_links(self.main, "project")
        second = ProjectChecks(settings, self.main.option("companion"))
        run("companion", partial(self.companion, second), needs=["connection"])
        if second.id:
            self._check_links(second, "companion", "companion's ")
        run("Redis", partial(machine_checks.redis, settings))
        run("worker", partial(machine_checks.worker, settings), needs=["Redis"])
        run("localhost", self.localhost)
        run("disk", partial(machine_checks.disk, settings.data_dir))
        run("GPU", machine_checks.gpu, patience=_TORCH_PATIENCE)
        run("encoder", self.encoder, needs=["GPU"], patience=_TORCH_PATIENCE)


def examine(
    project_id: int | None,
    data_dir: Path | None,
    backend_url: str | None,
    report: Callable[[Finding], object],
) -> list[Finding]:
    """`report` hears each finding as it is made."""
    checkup = Checkup(report)
    try:
        settings = load_settings(data_dir=data_dir)
    except SettingsError as error:
        finding = Finding("settings", "fault", str(error), "Correct the variable. Nothing else was checked.")
        report(finding)
        return [finding]
    secrets = settings.label_studio_api_key, settings.password, settings.redis_url
    checkup.hide([*(one.get_secret_value() for one in secrets if one), os.environ.get("HF_TOKEN")])
    if settings.redis_url:
        password = (
            settings.redis_url.get_secret_value().rpartition("@")[0].partition("://")[2].partition(":")[2]
        )
        checkup.hide([password, unquote(password)])
    _Doctor(checkup, settings, project_id, backend_url).examine()
    return list(checkup.findings.values())
