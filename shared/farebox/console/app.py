"""The console's routes, and what each failure looks like."""

from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from functools import partial
from urllib.parse import parse_qsl

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from farebox.console.form import Form
from farebox.console.forms import credit, keys, onboarding, search, settings
from farebox.console.guard import STATIC_PATH, Guard, matches
from farebox.console.pages import accounts, ledger, reports, staff
from farebox.console.rendering import render
from farebox.console.visit import Console, Visit
from farebox.errors import FareboxError, NotFound, StorageError, Unavailable
from farebox.operations.staff.cells import MAX_FILE_BYTES

Page = Callable[[Visit], Awaitable[Response]]

_MAX_FORM_BYTES = 128 * 1024
_MAX_UPLOAD_BYTES = 4 * MAX_FILE_BYTES  # So that a file that is somewhat too large is told so on the page.

_PAGES: dict[str, Page] = {
    "": accounts.directory,
    "account": accounts.overview,
    "budgets": accounts.budgets,
    "keys": keys.key_list,
    "ledger": ledger.events,
    "generation": ledger.receipt,
    "find": ledger.find,
    "usage": reports.usage,
    "statement": reports.statement,
    "refusals": reports.refusals,
    "staff-keys": staff.download_keys,
    "staff-csv": staff.download_list,
    "new-key": keys.show_new_key,
    "key-drawn": keys.note_drawn,
}
_FORMS: dict[str, Page] = {
    "onboard": onboarding.onboard,
    "settings": settings.account_settings,
    "resource": settings.resource_settings,
    "staff-plan": staff.review,
    "status": settings.status,
    "boost": settings.boost,
    "grant": credit.grant,
    "adjust": credit.adjust,
    "refund": credit.refund,
    "search": search.search,
    "key": keys.key_settings,
    "create-key": keys.create_key,
    "revoke-key": keys.revoke_key,
}


def build_app(console: Console) -> ASGIApp:
    root = console.access.root
    routes = [
        Mount(STATIC_PATH, StaticFiles(packages=[("farebox.console", "static")])),
        *(Route(f"{root}/{name}", partial(_answer, console, page)) for name, page in _PAGES.items()),
        *(
            Route(f"{root}/{name}", partial(_answer, console, page), methods=["GET", "POST"])
            for name, page in _FORMS.items()
        ),
        Route(
            f"{root}/staff",
            partial(_answer, console, staff.upload),
            methods=["GET", "POST"],
            max_body_size=_MAX_UPLOAD_BYTES,
        ),
        Route(f"{root}/{{rest:path}}", partial(_answer, console, _no_such_page)),
    ]
    return Guard(Starlette(routes=routes, max_body_size=_MAX_FORM_BYTES), console.access, _locked)


async def _answer(console: Console, page: Page, request: Request) -> Response:
    visit = Visit(console, request)
    try:
        if not visit.is_post:
            return await page(visit)
        await _read_form(visit, request)
        if not matches(visit.form.text("form_token"), console.access.form_token):
            return _locked()
        async with nullcontext() if page is search.search else console.posting:  # A search writes nothing.
            return await page(visit)
    except StorageError as error:
        return visit.render("problem", 503, title="The ledger cannot be read", cause=str(error), is_cut_off=True)
    except Unavailable as error:
        return visit.render("problem", 503, title="That cannot be shown now", cause=str(error), is_cut_off=False)
    except FareboxError as error:
        status, title = (404, "Not found") if isinstance(error, NotFound) else (400, "That cannot be shown")
        return visit.render("problem", status, title=title, cause=str(error), is_cut_off=False)


async def _read_form(visit: Visit, request: Request) -> None:
    if not request.headers.get("content-type", "").startswith("multipart/form-data"):
        visit.form = Form(dict(parse_qsl((await request.body()).decode(errors="replace"))))
        return
    async with request.form(max_files=1) as parts:
        visit.form = Form({name: part for name, part in parts.items() if isinstance(part, str)})
        visit.files = {name: await part.read() for name, part in parts.items() if not isinstance(part, str)}


async def _no_such_page(visit: Visit) -> Response:
    raise NotFound("there is no such page")


def _locked() -> Response:
    return render("locked", 403)
