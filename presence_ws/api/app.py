"""Puts the routes together."""

from fastapi import FastAPI

from presence_ws import __version__
from presence_ws.api import health
from presence_ws.api.intake import Intake
from presence_ws.api.pages import pages_router
from presence_ws.api.problems import answer_errors_with_problems
from presence_ws.api.services import Services

ROUTERS = [
    health.probes,
    health.router,
]


def create_app(services: Services) -> FastAPI:
    app = FastAPI(
        title="presence-ws",
        version=__version__,
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.services = services
    app.add_middleware(Intake)
    answer_errors_with_problems(app)
    for router in ROUTERS:
        app.include_router(router)
    app.include_router(pages_router(services.settings.demo))
    return app
