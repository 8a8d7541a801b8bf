"""What a page is given: the running console, and the request that it answers."""

import asyncio
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple
from urllib.parse import urlencode

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from farebox.console.form import Form
from farebox.console.guard import Access
from farebox.console.rendering import render
from farebox.console.staff_upload import StaffUpload
from farebox.operations.checks import check_text, checked_text
from farebox.operations.tables import Tables

PAGE_ROWS = 50


@dataclass(frozen=True)
class Place:
    """Which ledger this is, as every page says."""

    kind: Literal["local", "stack", "table"]
    name: str = ""

    def __str__(self) -> str:
        return "Local ledger" if self.kind == "local" else f"{self.kind.title()} {self.name}"


class Notice(NamedTuple):
    """What the page after a form says, once."""

    done: str | None = None
    warnings: Sequence[str] = ()


@dataclass
class Console:
    store: Tables
    place: Place
    access: Access
    # Forms are handled one at a time, so that the second of a double click sees what the first did.
    posting: asyncio.Lock = field(default_factory=asyncio.Lock)
    opened_accounts: set[tuple[str, str]] = field(default_factory=set)  # With the id of the form that began it.
    boost_ends: dict[tuple[str, str], int] = field(default_factory=dict)  # By a form's id and what was typed.
    key_seed: bytes = field(default_factory=secrets.token_bytes)
    # By key id, then by a ticket that shows it once. None once a browser has drawn it.
    secrets_to_show: dict[str, dict[str, str] | None] = field(default_factory=dict)
    notices: dict[str, Notice] = field(default_factory=dict)
    staff_uploads: dict[str, StaffUpload] = field(default_factory=dict)


class Visit:
    """`form` is the posted form, or else the query."""

    def __init__(self, console: Console, request: Request) -> None:
        self.console = console
        self.store = console.store
        self.query = dict(request.query_params)
        self.page = request.scope["path"].removeprefix(f"{console.access.root}/")
        self.is_post = request.method == "POST"
        self.is_from_browser = request.headers.get("sec-fetch-mode") == "navigate"
        self.form = Form(self.query)
        self.files: dict[str, bytes] = {}

    @property
    def account(self) -> str:
        name = self.query.get("account", "")
        check_text("an account's name", name)
        return name

    @property
    def resource(self) -> str | None:
        return checked_text("a resource's name", self.query["resource"]) if self.query.get("resource") else None

    @property
    def after(self) -> str:
        """Where the page before this one ended."""
        if cursor := self.query.get("after", ""):
            check_text("the place in the list", cursor)
        return cursor

    def url(self, page: str, /, **query: object) -> str:
        """Names travel in the query, where `..` and `/` mean nothing."""
        given = {name: value for name, value in query.items() if value not in (None, "")}
        return f"{self.console.access.root}/{page}{'?' if given else ''}{urlencode(given)}"

    def here(self, /, **changes: object) -> str:
        return self.url(self.page, **self.query | {"notice": None} | changes)

    def render(self, template: str, status: int = 200, /, **context: Any) -> Response:
        notice = self.console.notices.pop(self.query.get("notice", ""), Notice())
        status = self.form.status if status == 200 else status
        return render(template, status, visit=self, url=self.url, form=self.form, notice=notice, **context)

    def redirect(
        self, page: str, done: str | None = None, warnings: Sequence[str] = (), /, **query: object
    ) -> Response:
        if done or warnings:
            query["notice"] = notice_id = secrets.token_hex(4)
            self.console.notices[notice_id] = Notice(done, warnings)
        return RedirectResponse(self.url(page, **query), 303)
