"""A real Gitea on loopback."""

import contextlib
import os
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import httpx

SETTINGS = """
WORK_PATH = {home}
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = http://127.0.0.1:{port}/
OFFLINE_MODE = true
DISABLE_SSH = true
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
[security]
INSTALL_LOCK = true
[service]
REQUIRE_SIGNIN_VIEW = true
[api]
MAX_RESPONSE_ITEMS = 2
[cron.update_checker]
ENABLED = false
[log]
LEVEL = Error
"""


class Gitea:
    def __init__(self, home):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        self.url, self.home = f"http://127.0.0.1:{port}", home
        (home / "app.ini").write_text(SETTINGS.format(home=home, port=port))
        self.user = {}
        if os.geteuid() == 0:  # Gitea refuses to be root
            self.user = {"user": "nobody", "group": 65534, "extra_groups": []}
            for path in (home, home / "app.ini"):
                shutil.chown(path, "nobody")

    def start(self, *arguments, **streams):
        command = [shutil.which("gitea"), "--config", self.home / "app.ini", *arguments]
        environment = {"PATH": os.environ["PATH"], "HOME": str(self.home), "GITEA_WORK_DIR": str(self.home)}
        return subprocess.Popen(command, cwd=self.home, env=environment, **self.user, **streams)

    def run(self, *arguments):
        process = self.start(*arguments, stdout=subprocess.PIPE, text=True)
        output = process.communicate()[0]
        assert process.returncode == 0, output
        return output

    def token(self, user, scopes):
        flags = "--raw", "--username", user, "--scopes", scopes, "--token-name", scopes
        return self.run("admin", "user", "generate-access-token", *flags).split()[-1]

    def client(self, token):
        hooks = {"response": [httpx.Response.raise_for_status]}
        headers = {"Authorization": f"token {token}"}
        return httpx.Client(base_url=f"{self.url}/api/v1", headers=headers, event_hooks=hooks, timeout=60)


@contextlib.contextmanager
def running_gitea(*users):
    with tempfile.TemporaryDirectory() as home:
        gitea = Gitea(Path(home))
        gitea.run("migrate")
        for user in users:
            account = "--username", user, "--email", f"{user}@example.invalid", "--random-password"
            gitea.run("admin", "user", "create", *account, "--must-change-password=false")
        with gitea.start("web", stdout=subprocess.DEVNULL) as server:
            try:
                _wait_for(gitea.url, server)
                yield gitea
            finally:
                server.kill()


def _wait_for(url, server):
    for _ in range(600):
        assert server.poll() is None
        with contextlib.suppress(httpx.TransportError):
            if httpx.get(f"{url}/api/healthz").is_success:
                return
        time.sleep(0.1)
    raise TimeoutError(url)
