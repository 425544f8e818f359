"""What all pages share: rendering, errors, paging, links to Label Studio, and the browser's safeguards."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from typing import Any
from urllib.parse import urlencode, urlsplit

from flask import Response, request, url_for
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from werkzeug.exceptions import BadRequest
from werkzeug.http import HTTP_STATUS_CODES

from spanloop.backend import wording
from spanloop.backend.guard import is_loopback
from spanloop.backend.settings import Settings
from spanloop.backend.state import ProjectState
from spanloop.corpus import Stretch
from spanloop.corpus.document import join_stretches

PAGE_SIZE = 50
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Frame-Options": "DENY",
    "X-Content-Type-Options": "nosniff",
    # An address can hold a search. Under no-referrer, browsers would blank our own forms' Origin too.
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def protect(response: Response) -> Response:
    for name, value in _HEADERS.items():
        response.headers.setdefault(name, value)
    return response


def is_browser() -> bool:
    return "text/html" in request.accept_mimetypes.values()


def _shown(value: object) -> object:
    """Applies to all that a template prints. A form's value passes through `|e` instead, to stay exact."""
    return wording.visible(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _pieces(text: str, marks: Sequence[Stretch], start: int = 0) -> Iterator[tuple[str, bool]]:
    """The text, which begins at offset `start`, cut into its plain and its marked parts."""
    done = 0
    for low, high in join_stretches((max(0, low - start), high - start) for low, high in marks):
        yield text[done:low], False
        yield text[low:high], True
        done = high
    yield text[done:], False


def _moment(moment: str) -> str:
    return f"{datetime.fromisoformat(moment).astimezone(UTC):%Y-%m-%d %H:%M} UTC"


def _here(**changes: object) -> str:
    """This page's query, with some of it changed."""
    query = {**request.args, "done": None, **changes}
    return "?" + urlencode({key: value for key, value in query.items() if value})


@cache
def _templates() -> Environment:
    environment = Environment(
        loader=PackageLoader("spanloop.backend.pages"),
        autoescape=True,
        finalize=_shown,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(url_for=url_for, request=request, here=_here, TOO_FEW=wording.TOO_FEW)
    environment.filters.update(
        points=wording.points,
        percent=wording.percent,
        duration=wording.duration,
        number="{:,}".format,
        moment=_moment,
        pieces=_pieces,
    )
    return environment


def render(template: str, **context: Any) -> Response:
    return Response(_templates().get_template(template).render(context), mimetype="text/html")


def error_page(code: int, cause: str) -> Response:
    return render("error.html", name=HTTP_STATUS_CODES.get(code, "Error"), cause=cause)


@dataclass(frozen=True)
class Paging:
    number: int
    total: int

    @classmethod
    def asked(cls) -> int:
        page = request.args.get("page", "1")
        if not (page.isascii() and page.isdigit() and len(page) < 10 and int(page)):
            raise BadRequest(f"page={page!r:.40} is no page. Pages count from 1.")
        return int(page)

    @classmethod
    def of(cls, total: int) -> "Paging":
        """A list shrinks as it is worked through, so a page past its end is its last."""
        return cls(min(cls.asked(), cls(1, total).last), total)

    @property
    def last(self) -> int:
        return max(1, -(-self.total // PAGE_SIZE))

    @property
    def rows(self) -> slice:
        return slice((self.number - 1) * PAGE_SIZE, min(self.number * PAGE_SIZE, self.total))


def studio_address(settings: Settings, state: ProjectState) -> str | None:
    """Where the reader's browser finds Label Studio."""
    if settings.studio_public_url:
        return settings.studio_public_url.rstrip("/")
    registration = state.registration()
    address = settings.label_studio_url or (registration and registration.hostname) or ""
    try:
        parts = urlsplit(address)
        host, port = parts.hostname, parts.port
    except ValueError:
        return None
    if parts.scheme not in ("http", "https") or not host:
        return None
    # What is loopback to the backend is, to a browser elsewhere, the machine that served this page.
    if is_loopback(host) and not is_loopback(ours := urlsplit(f"//{request.host}").hostname or host):
        host = ours
    host = f"[{host}]" if ":" in host else host
    return f"{parts.scheme}://{host}{f':{port}' if port else ''}{parts.path.rstrip('/')}"
