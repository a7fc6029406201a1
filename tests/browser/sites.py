"""Builds the sites in tests/frontend as their owners would, with the npm package installed."""

import re
import shutil
import subprocess
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from tests.support import require_program

ROOT = Path(__file__).parents[2]
FRONTEND = ROOT / "tests" / "frontend"
TOOLS = FRONTEND / "node_modules" / ".bin"
MANUAL = (ROOT / "docs" / "frameworks.md").read_text("utf-8")


def example(language):
    [code] = re.findall(rf"```{language}\n(.*?)```", MANUAL, re.DOTALL)
    return code


def run(*command, cwd):
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def npm(*arguments, cwd):
    """In a new project. Offline, since the package needs nothing from a registry."""
    (cwd / "package.json").write_text('{"type": "module"}')
    return run(require_program("npm"), *arguments, "--offline", "--no-audit", cwd=cwd)


class Workspace:
    """Node looks for modules in each parent folder, so a site finds the tools above its own."""

    def __init__(self, folder, server_url):
        self.folder, self.server_url = folder, server_url
        self.packed = folder / "packed"
        self.packed.mkdir()
        for line in example("sh").splitlines():
            words = [word.replace("/path/to/presence-ws", str(ROOT)) for word in line.split()]
            npm(*words[1:], cwd=self.packed)
        run(require_program("make"), "frameworks", cwd=ROOT)
        (folder / "node_modules").symlink_to(FRONTEND / "node_modules")
        (folder / "react18").mkdir()
        (folder / "react18" / "node_modules").symlink_to(FRONTEND / "react18" / "node_modules")

    def build(self, source, place, files):
        site = self.folder / place
        shutil.copytree(self.packed, site)
        for name in ("build.js", "tsconfig.json"):
            shutil.copy(FRONTEND / name, site)
        shutil.copytree(FRONTEND / source, site, dirs_exist_ok=True)
        configure = example("ts").replace("https://presence.example.com", self.server_url)
        for name, text in {"configure.ts": configure, **files}.items():
            (site / name).write_text(text, "utf-8")
        run(require_program("node"), "build.js", cwd=site)
        return site


class _SiteFiles(SimpleHTTPRequestHandler):
    """A user's cookie is the token that the site's backend would sign."""

    def do_GET(self):
        if self.path not in ("/presence-token", "/favicon.ico"):
            return super().do_GET()
        self.send_response(200)
        self.end_headers()
        return self.wfile.write(self.headers.get("Cookie", "").removeprefix("session=").encode())

    def log_message(self, *_):
        pass


@contextmanager
def hosting(folder):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(_SiteFiles, directory=folder)) as host:
        threading.Thread(target=host.serve_forever, args=(0.05,), daemon=True).start()
        yield f"http://127.0.0.1:{host.server_port}"
        host.shutdown()
