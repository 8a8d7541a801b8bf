"""The staff list: upload it, read the plan, save the keys, and apply it."""

import asyncio
import secrets

from starlette.responses import Response

from farebox.console.staff_upload import StaffUpload
from farebox.console.visit import Visit
from farebox.errors import NotFound
from farebox.operations import accounts
from farebox.operations.staff.new_keys import keys_csv
from farebox.operations.staff.planning import plan_list
from farebox.operations.staff.roster import export_csv
from farebox.operations.staff.wording import describe_counts, describe_step

_UPLOADS_KEPT = 8
_QUICK_RUN_SECONDS = 1


async def upload(visit: Visit) -> Response:
    form, uploads = visit.form, visit.console.staff_uploads
    account = await accounts.show(visit.store, visit.account)
    mistakes = []
    if not visit.is_post:
        form.values = {"with_keys": "on"}
    elif not (data := visit.files.get("file")):
        form.reject("file", "choose a file that has the list in it")
    else:
        with form.blaming("file"):
            prune, with_keys = bool(form.text("prune")), bool(form.text("with_keys"))
            plan = await plan_list(visit.store, visit.account, data, prune=prune, with_keys=with_keys)
            if not (mistakes := plan.view()["mistakes"]):
                for idle in [name for name, each in uploads.items() if not each.is_running][: 1 - _UPLOADS_KEPT]:
                    del uploads[idle]
                upload_id = secrets.token_hex(8)
                uploads[upload_id] = StaffUpload(data, prune, with_keys, plan)
                return visit.redirect("staff-plan", upload=upload_id)
            form.reject("file", "nothing was changed: mend the rows below, and choose the file again")
    return visit.render("staff/upload", account=account, mistakes=mistakes)


async def review(visit: Visit) -> Response:
    held = _held(visit)
    if held.run and not (held.is_running or held.is_applied):
        await held.plan_the_rest(visit.store)
    elif visit.is_post and not held.run and held.plan.steps:
        # A key that went live first would be lost if the console stopped before the download.
        if held.has_unsaved_keys:
            visit.form.reject("", "download the keys first: they cannot be recovered later")
        else:
            await asyncio.wait([held.start(visit.store)], timeout=_QUICK_RUN_SECONDS)
            return visit.redirect("staff-plan", upload=visit.query["upload"])
    plan = held.plan.view()
    account = await accounts.show(visit.store, plan["account"])
    words = {"summary": describe_counts(plan["counts"]), "describe_step": describe_step}
    page = visit.render("staff/plan", account=account, held=held, plan=plan, **words)
    if held.is_running:
        page.headers["refresh"] = "1"
    return page


async def download_keys(visit: Visit) -> Response:
    held = _held(visit)
    if held.is_applied:
        raise NotFound("these keys were downloaded before the list was applied, and are not given out again")
    held.saved_keys.update(held.plan.key_takers)
    return _download("keys.csv", keys_csv(held.plan.account, held.secrets_of(held.saved_keys)))


async def download_list(visit: Visit) -> Response:
    return _download("staff.csv", (await export_csv(visit.store, visit.account)).encode())


def _held(visit: Visit) -> StaffUpload:
    if held := visit.console.staff_uploads.get(visit.query.get("upload", "")):
        return held
    raise NotFound("the console no longer has that list: upload it again")


def _download(name: str, content: bytes) -> Response:
    return Response(content, media_type="text/csv", headers={"content-disposition": f'attachment; filename="{name}"'})
