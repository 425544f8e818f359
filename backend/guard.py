"""Who may call the backend."""

from hmac import compare_digest
from ipaddress import ip_address
from urllib.parse import urlsplit

from flask import request
from werkzeug.datastructures import WWWAuthenticate
from werkzeug.exceptions import Forbidden, Unauthorized

from spanloop.backend.settings import Settings
from spanloop.backend.state import WEBHOOK_HEADER

# Docker Desktop forwards this name to the host's loopback address.
_DOCKER_HOST = "host.docker.internal"


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _same(given: str | None, expected: str | None) -> bool:
    return bool(given and expected and compare_digest(ascii(given), ascii(expected)))


def check_form() -> None:
    """A browser sends its login with any site's form, so a change must show that it comes from our pages."""
    if request.origin is None and request.headers.get("Sec-Fetch-Site") != "same-origin":
        raise Forbidden("Changes are taken only from the backend's own pages. Scripts can use its commands.")


def check_caller(settings: Settings, webhook_secret: str | None) -> None:
    if request.origin is not None and request.origin.partition("://")[2] != request.host:
        raise Forbidden("Requests from other sites are refused.")
    if settings.password is None:
        # With no login, a web page could reach a loopback server through a name that it controls.
        host = urlsplit(f"//{request.host}").hostname or ""
        if not is_loopback(host) and host != _DOCKER_HOST:
            raise Forbidden("Call the backend as localhost, or set SPANLOOP_USER and SPANLOOP_PASSWORD.")
        return
    if request.path == "/health":
        return
    if request.path == "/webhook" and _same(request.headers.get(WEBHOOK_HEADER), webhook_secret):
        return
    login = request.authorization
    password = settings.password.get_secret_value()
    if not (login and _same(login.username, settings.user) & _same(login.password, password)):
        raise Unauthorized(
            "Choose Basic Authentication, with the backend's SPANLOOP_USER and SPANLOOP_PASSWORD.",
            www_authenticate=WWWAuthenticate("basic", {"realm": "spanloop"}),
        )
