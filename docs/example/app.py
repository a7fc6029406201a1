"""A small school: sign in, pick a class in the lobby, and see who else is there."""

import os
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Annotated

from fastapi import Depends, FastAPI, Form, HTTPException, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import PlainTextResponse, RedirectResponse
from fastapi.staticfiles import StaticFiles
from fastapi.templating import Jinja2Templates
from starlette.middleware.sessions import SessionMiddleware

import presence
import store

HERE = Path(__file__).parent
SITE_URL = os.environ["SITE_URL"]
ROOMS = {"class-algebra": "Algebra", "class-drawing": "Drawing", "class-spanish": "Spanish"}
CONTENT_POLICY = (
    f"default-src 'self'; script-src {presence.URL}; frame-ancestors 'none'; "
    f"connect-src 'self' {presence.URL} {presence.URL.replace('http', 'ws', 1)}"
)

store.create_tables()
# These escape every value, so a user's name stays text.
templates = Jinja2Templates(HERE / "templates")
templates.env.globals.update(presence_url=presence.URL, rooms=ROOMS)

app = FastAPI(openapi_url=None)
app.mount("/static", StaticFiles(directory=HERE / "static"))
app.add_middleware(
    SessionMiddleware,
    secret_key=os.environ["SITE_SESSION_KEY"],
    https_only=SITE_URL.startswith("https:"),
)


@app.middleware("http")
async def protect(
    request: Request, call_next: Callable[[Request], Awaitable[Response]]
) -> Response:
    # Browsers say which site a form came from.
    if request.method == "POST" and request.headers.get("origin", SITE_URL) != SITE_URL:
        return PlainTextResponse(f"Open this site at {SITE_URL}", 403)
    response = await call_next(request)
    response.headers["Content-Security-Policy"] = CONTENT_POLICY
    response.headers.setdefault("Cache-Control", "no-store")
    return response


def session_user(request: Request) -> store.User | None:
    return store.find_user(request.session.get("user"))


def required_user(request: Request) -> store.User:
    if user := session_user(request):
        return user
    raise HTTPException(303, headers={"Location": "/login"})


SignedIn = Annotated[store.User, Depends(required_user)]


@app.get("/login")
def login_page(request: Request) -> Response:
    return templates.TemplateResponse(request, "login.html")


@app.post("/login")
def log_in(
    request: Request, email: Annotated[str, Form()], password: Annotated[str, Form()]
) -> Response:
    user = store.check_password(email, password)
    return start_session(request, user, "The address or the password is wrong.")


@app.post("/register")
def register(
    request: Request,
    name: Annotated[str, Form(max_length=60)],
    email: Annotated[str, Form(max_length=120)],
    password: Annotated[str, Form(min_length=8)],
) -> Response:
    user = store.add_user(name, email, password)
    return start_session(request, user, "That address has an account already.")


def start_session(request: Request, user: store.User | None, error: str) -> Response:
    if user is None:
        return templates.TemplateResponse(request, "login.html", {"error": error}, 400)
    request.session["user"] = user.id
    return RedirectResponse("/", 303)


@app.post("/logout")
def log_out(request: Request) -> Response:
    request.session.clear()
    return RedirectResponse("/login", 303)


@app.get("/")
def lobby(request: Request, user: SignedIn) -> Response:
    values = {"user": user, "visits": store.visits_by_room(user)}
    return templates.TemplateResponse(request, "lobby.html", values)


@app.get("/rooms/{room}")
def room_page(request: Request, user: SignedIn, room: str) -> Response:
    if room not in ROOMS:
        raise HTTPException(404, "there is no such class")
    return templates.TemplateResponse(request, "room.html", {"user": user, "room": room})


@app.get("/avatars/{user_id}.svg")
def avatar(request: Request, user_id: int) -> Response:
    """Stands in for a photo."""
    headers = {"Cache-Control": "max-age=86400"}
    values = {"hue": user_id * 137 % 360}
    return templates.TemplateResponse(request, "avatar.svg", values, 200, headers, "image/svg+xml")


@app.get("/presence-token")
def presence_token(request: Request) -> Response:
    user = session_user(request)
    if user is None:
        # The page takes this for "a guest", and no room is open to guests.
        return Response(status_code=204)
    return PlainTextResponse(presence.token_for(user, f"{SITE_URL}/avatars/{user.id}.svg", ROOMS))


@app.post("/presence-events", status_code=204)
async def presence_events(request: Request) -> None:
    await run_in_threadpool(presence.take_events, await request.body(), request.headers)
