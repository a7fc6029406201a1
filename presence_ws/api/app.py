"""Puts the routes together."""

from fastapi import FastAPI

from presence_ws.api import (
    bans,
    counters,
    erasure,
    health,
    keys,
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
from presence_ws.api.pages import pages_router
from presence_ws.api.problems import answer_errors_with_problems
from presence_ws.api.services import Services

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
    health.router,
    health.probes,
]


def create_app(services: Services) -> FastAPI:
    app = FastAPI(
        openapi_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.services = services
    app.add_middleware(PrepareRequest)
    answer_errors_with_problems(app)
    for router in ROUTERS:
        app.include_router(router)
    if services.settings.demo:
        app.include_router(demo_router(services.settings.api_key))
    app.include_router(pages_router(services.settings.demo, lambda: describe(app)))
    return app
