"""Puts the routes together, for each kind of port."""

from fastapi import FastAPI, Request, Response

from presence_ws.api import (
    bans,
    counters,
    echo,
    erasure,
    health,
    keys,
    pages,
    policies,
    rooms,
    shows,
    site,
    stats,
    viewers,
    visits,
)
from presence_ws.api.demo import demo_router
from presence_ws.api.middleware import PrepareRequest
from presence_ws.api.openapi import describe
from presence_ws.api.problems import Problem, answer_errors_with_problems
from presence_ws.api.services import Services
from presence_ws.settings import Settings

ROUTERS = [
    site.router,
    rooms.router,
    viewers.router,
    bans.router,
    policies.router,
    stats.router,
    visits.router,
    shows.router,
    counters.router,
    erasure.router,
    keys.router,
    echo.router,
    health.router,
    health.probes,
]


def create_app(services: Services) -> FastAPI:
    """Everything, for a server with one port."""
    app = _operators_app(services)
    _add_landing(app, services.settings, links_to_operator=True)
    return app


def create_admin_app(services: Services) -> FastAPI:
    """It has no landing page, whose embed code would name the admin port."""
    app = _operators_app(services)
    app.include_router(pages.to_dashboard_router())
    return app


def create_public_app(services: Services) -> FastAPI:
    """The public port's, beside an admin port. A route that is not named here is not on it."""
    app = _empty_app(services)
    app.add_exception_handler(404, _not_public)
    app.include_router(health.probes)
    app.include_router(pages.client_router())
    app.include_router(pages.assets_router(only_public=True))
    _add_landing(app, services.settings, links_to_operator=False)
    return app


def _operators_app(services: Services) -> FastAPI:
    app = _empty_app(services)
    for router in ROUTERS:
        app.include_router(router)
    app.include_router(pages.client_router())
    app.include_router(pages.assets_router(only_public=False))
    app.include_router(pages.operator_pages_router(lambda: describe(app)))
    return app


def _empty_app(services: Services) -> FastAPI:
    app = FastAPI(
        openapi_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.services = services
    app.add_middleware(PrepareRequest)
    answer_errors_with_problems(app)
    return app


def _add_landing(app: FastAPI, settings: Settings, *, links_to_operator: bool) -> None:
    if settings.demo:
        app.include_router(demo_router(settings.api_key))
    app.include_router(pages.landing_router(settings.demo, links_to_operator))


async def _not_public(request: Request, error: Exception) -> Response:
    reason = (
        "this port has no such route; the operator's are on the server's --admin-port, "
        "and a '/' inside a room is written %2F"
    )
    return Problem(404, "not_found", reason).response()
