"""The pages, and the changes that their forms ask for."""

import threading
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any

from flask import Blueprint, Response, g, request, url_for
from werkzeug.exceptions import BadRequest, NotFound, TooManyRequests

from spanloop.backend import preannotation, versions
from spanloop.backend.facts import stored_facts
from spanloop.backend.figures import current_projects, job_figures, project_figures
from spanloop.backend.guard import check_form
from spanloop.backend.pages.chart import learning_curve
from spanloop.backend.pages.layout import PAGE_SIZE, Paging, render, studio_address
from spanloop.backend.records import Dismissed, Review, Work
from spanloop.backend.service import Service
from spanloop.backend.state import ProjectState, Request, StateError
from spanloop.backend.terms import TermStore
from spanloop.backend.transfer.outputs import SUFFIXES
from spanloop.dictionary import Entry
from spanloop.dictionary.entries import TermError, clean_term
from spanloop.dictionary.fact_export import FACT_FORMATS
from spanloop.dictionary.files import Labels
from spanloop.dictionary.vetted import VettedFact, select
from spanloop.loop.insight.opinions import FEWEST_TEXTS

# The rest of the server's threads are for Label Studio's calls.
_PAGES_AT_ONCE = 8
_MOST_FORM_BYTES = 64 * 1024
_LONGEST_SEARCH = 200
_PROJECT = "/<int(max=2147483647):project_id>"

_finding_facts = threading.Lock()
_dismissing = threading.Lock()


def _choice(name: str, *choices: Any) -> Any:
    """A field of the query or the form that has one of a few values. Give None among them to allow none."""
    value = request.values.get(name) or None
    if value not in choices:
        raise BadRequest(f"{name}={value!r:.40} is not one of {', '.join(filter(None, choices))}.")
    return value


def _search() -> str:
    if len(search := request.args.get("q", "").strip()) > _LONGEST_SEARCH:
        raise BadRequest(f"A search has at most {_LONGEST_SEARCH} characters.")
    return search


def _back_to(page: str, state: ProjectState, done: str, **changes: str) -> Response:
    """A form's action carries its page's query, so that the reader keeps their place."""
    query: dict[str, Any] = {key: request.args.get(key) for key in ("q", "origin", "label", "show", "page")}
    query |= changes
    address = url_for(f"pages.{page}", project_id=state.project_id, done=done, **query)
    return Response(status=303, headers={"Location": address})


@lru_cache(maxsize=4)
def _facts_at(data_dir: Path, uid: str, *version: object) -> list[VettedFact]:
    return stored_facts(ProjectState(data_dir, uid))


def _facts(data_dir: Path, state: ProjectState) -> list[VettedFact]:
    """Those that the query asks for. They are worked out again only when a job has seen a change."""
    show = _choice("show", None, "new", "conflicts")
    version = (
        Work.read(state).made_from or state.status().annotations,
        TermStore(state.folder).users_revision(),
    )
    with _finding_facts:
        facts = _facts_at(data_dir, state.uid, *version)
    return select(facts, _search(), new=show == "new", conflicts=show == "conflicts")


def _change_terms(state: ProjectState) -> Response:
    store, labels = TermStore(state.folder), Labels(state.config().schema.entities)
    action = _choice("action", "add", "block", "remove")
    term, label = clean_term(request.form.get("term", "")), request.form.get("as") or None
    if action == "remove":
        store.remove([term])
    elif action == "block":
        store.add([Entry(term, labels.require(label) if label else "", origin="blocked")])
    elif label := labels.default(label):
        store.add([Entry(term, label, origin="own", insisted=True)], unblock=True)
    else:
        raise TermError(f"Choose a label for the term: one of {labels}.")
    state.request("check")
    # A term that was typed in could be on any page, so show it.
    return _back_to("dictionary", state, action, **({"q": term} if "typed" in request.form else {}))


def _dismiss(state: ProjectState, *, undo: bool) -> None:
    key = request.form.get("key", "")
    with _dismissing:
        keys = [one for one in Dismissed.read(state).keys if one != key]
        is_listed = any(item.key == key for item in Review.read(state).items)
        Dismissed(keys=[*keys, key] if is_listed and not undo else keys).write(state)


def pages(service: Service) -> Blueprint:
    blueprint = Blueprint("pages", __name__, url_prefix="/projects", static_folder="static")
    settings, room = service.settings, threading.BoundedSemaphore(_PAGES_AT_ONCE)

    @blueprint.before_request
    def admit() -> None:
        if request.method == "POST":
            check_form()
            request.max_content_length = _MOST_FORM_BYTES
        if request.endpoint != "pages.static":
            if not room.acquire(blocking=False):
                raise TooManyRequests("Too many pages are being prepared. Try again shortly.", retry_after=5)
            g.has_room = True

    @blueprint.teardown_request
    def leave(_: BaseException | None) -> None:
        if g.pop("has_room", False):
            room.release()

    def route(path: str, method: str = "GET") -> Callable[[Callable[[ProjectState], Response]], None]:
        """Serve a path below a project's."""

        def register(view: Callable[[ProjectState], Response]) -> None:
            def find_and_serve(project_id: int) -> Response:
                try:
                    state = ProjectState.find(settings.data_dir, project_id)
                except StateError as error:
                    raise NotFound(str(error)) from None
                return view(state)

            blueprint.add_url_rule(_PROJECT + path, view.__name__, find_and_serve, methods=[method])

        return register

    def page(template: str, state: ProjectState, **context: Any) -> Response:
        context["figures"] = context.get("figures") or project_figures(state)
        return render(template, studio=studio_address(settings, state), **context)

    def ask(state: ProjectState, job: Request) -> None:
        if state.status().rank_tag is None:
            raise BadRequest(f"Project {state.project_id} is not connected. Run `spanloop connect` first.")
        state.request(job)
        service.dispatcher.wake()

    @blueprint.get("/", strict_slashes=False)
    def projects() -> Response:
        found = map(project_figures, current_projects(settings.data_dir))
        return render("projects.html", projects=sorted(found, key=lambda one: one["title"].casefold()))

    @route("")
    def project(state: ProjectState) -> Response:
        figures = project_figures(state)
        chart, kept = learning_curve(figures["models"]), versions.kept(state)
        return page("project.html", state, figures=figures, chart=chart, kept=kept, formats=SUFFIXES)

    @route("/job")
    def job(state: ProjectState) -> Response:
        return render("job.html", figures=job_figures(state, state.status()) | {"project": state.project_id})

    @route("", "POST")
    def change_project(state: ProjectState) -> Response:
        action = _choice("action", "train", "preannotate", "stop-preannotating", "pin", "unpin", "roll-back")
        if action == "train":
            ask(state, "train")
        elif action == "preannotate":
            preannotation.order(state)
            service.dispatcher.wake()
        elif action == "stop-preannotating":
            preannotation.cancel(state)
        elif action == "pin":
            versions.pin(state, request.form.get("version", ""))
        else:
            (versions.unpin if action == "unpin" else versions.roll_back)(state)
        return _back_to("project", state, action)

    @route("/review")
    def review(state: ProjectState) -> Response:
        show = _choice("show", None, "spans", "relations", "dismissed")
        stored = Review.read(state)
        items = stored.open_items(Dismissed.read(state))
        if show == "dismissed":
            still_open = {item.key for item in items}
            items = [item for item in stored.items if item.key not in still_open]
        elif show:
            items = [item for item in items if item.is_link == (show == "relations")]
        paging = Paging.of(len(items))
        context = {"show": show, "more": stored.more, "fewest": FEWEST_TEXTS}
        return page("review.html", state, items=items[paging.rows], paging=paging, **context)

    @route("/review", "POST")
    def change_review(state: ProjectState) -> Response:
        action = _choice("action", "check", "dismiss", "restore")
        if action == "check":
            ask(state, "review")
        else:
            _dismiss(state, undo=action == "restore")
        return _back_to("review", state, action)

    @route("/dictionary")
    def dictionary(state: ProjectState) -> Response:
        origin = _choice("origin", None, "learned", "own", "dropped", "blocked")
        store, label = TermStore(state.folder), request.args.get("label") or None

        def read(number: int) -> tuple[list[Entry], int]:
            offset = (number - 1) * PAGE_SIZE
            return store.page(_search(), origin=origin, label=label, offset=offset, limit=PAGE_SIZE)

        entries, total = read(Paging.asked())
        if (paging := Paging.of(total)).number != Paging.asked():
            entries, _ = read(paging.number)
        labels = state.config().schema.entities
        return page("dictionary.html", state, entries=entries, paging=paging, labels=labels)

    @route("/dictionary", "POST")
    def change_dictionary(state: ProjectState) -> Response:
        return _change_terms(state)

    @route("/facts")
    def facts(state: ProjectState) -> Response:
        found = _facts(settings.data_dir, state)
        paging = Paging.of(len(found))
        return page("facts.html", state, facts=found[paging.rows], paging=paging, formats=FACT_FORMATS)

    @route("/facts/export")
    def download_facts(state: ProjectState) -> Response:
        format = FACT_FORMATS[_choice("to", *FACT_FORMATS)]
        # The whole file is built first, so that a failure is an error and never a short download.
        content = b"".join(part.encode() for part in format.write(_facts(settings.data_dir, state)))
        saving = f"attachment; filename=project-{state.project_id}-facts{format.suffix}"
        return Response(content, mimetype=format.media_type, headers={"Content-Disposition": saving})

    return blueprint
