"""The routes, put together. It does no authentication: `handler` is the only way in."""

from fastapi import Depends, FastAPI, Request

from farebox.admin import accounts, keys, reports, staff
from farebox.admin.errors import answer_errors
from farebox.admin.responses import Failure
from farebox.errors import Invalid


async def _refuse_unknown_query(request: Request) -> None:
    known = {parameter.alias for parameter in request.scope["route"].dependant.query_params}
    for name in request.query_params:
        if name not in known:
            raise Invalid(f"there is no query parameter {name!r} here")
        if len(request.query_params.getlist(name)) > 1:
            raise Invalid(f"the query parameter {name!r} is given twice")


app = FastAPI(
    title="Farebox admin API",
    version="1",
    description="Sign requests with AWS SigV4, for the service `lambda`. Every write is safe to repeat.",
    docs_url=None,
    redoc_url=None,
    redirect_slashes=False,
    dependencies=[Depends(_refuse_unknown_query)],
    responses={status: {"model": Failure, "description": "A failure"} for status in ("4XX", "5XX")},
    generate_unique_id_function=lambda route: route.name,
)
for module in (accounts, keys, reports, staff):
    app.include_router(module.router)
answer_errors(app)
