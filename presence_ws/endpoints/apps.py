"""Puts the routes together, for each kind of port."""

from fastapi import FastAPI, Request, Response

from presence_ws.api import echo_routes, health_routes, key_routes, pages
from presence_ws.api.middleware import PrepareRequest
from presence_ws.api.problems import Problem, answer_errors_with_problems
from presence_ws.api.services import Services
from presence_ws.endpoints.openapi import describe
from presence_ws.features.audience import stats, visits
from presence_ws.features.counts import counter_routes
from presence_ws.features.demo.routes import demo_router
from presence_ws.features.directory import rooms, site, viewers
from presence_ws.features.erasure import routes as erasure
from presence_ws.features.heartbeats import routes as heartbeats
from presence_ws.features.moderation import routes as moderation
from presence_ws.features.policies import routes as policies
from presence_ws.features.profiles import routes as profiles
from presence_ws.features.refusals import routes as refusals
from presence_ws.features.shows import routes as shows
from presence_ws.settings import Settings

ROUTERS = [
    site.router,
    rooms.router,
    viewers.router,
    profiles.router,
    heartbeats.router,
    moderation.router,
    policies.router,
    refusals.router,
    stats.router,
    visits.router,
    shows.router,
    counter_routes.router,
    erasure.router,
    key_routes.router,
    echo_routes.router,
    health_routes.router,
    health_routes.probes,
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
    app.include_router(health_routes.probes)
    app.include_router(pages.client_router())
    _add_landing(app, services.settings, links_to_operator=False)
    return app


def _operators_app(services: Services) -> FastAPI:
    app = _empty_app(services)
    for router in ROUTERS:
        app.include_router(router)
    app.include_router(pages.client_router())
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
