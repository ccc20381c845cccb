"""A local server that answers as GitHub's documentation says, with real git behind it."""

import base64
import contextlib
import json
import os
import re
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

TOKEN = "ghs_0123456789abcdefOfTheTests"
REPO = "acme/trainer"
BOT = "github-actions[bot]"
PAGE = 2  # a server may give fewer than were asked for


def invalid(*errors):
    return 422, {"message": "Validation Failed", "errors": list(errors)}


class GitHub(ThreadingHTTPServer):
    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), Handler)
        self.folder, self.bare, self.url = folder, folder / f"{REPO}.git", f"http://127.0.0.1:{self.server_port}"
        self.api = f"{self.url}/api/v3"
        self.pulls, self.calls, self.troubles, self.lock = [], [], [], threading.Lock()
        self.permissions = {"maintainer": "admin", "reader": "read"}
        subprocess.run(["git", "init", "-q", "--bare", "-b", "main", self.bare], check=True)

    def trouble(self, call, *replies):
        """The next calls that match get these replies. A function gets the means to do what was asked."""
        self.troubles += [(call, reply) for reply in replies]

    @property
    def changes(self):
        return [call for call in self.calls if not call.startswith("GET") and "upload-pack" not in call]

    def git(self, *arguments):
        return subprocess.run(["git", *arguments], cwd=self.bare, capture_output=True, text=True).stdout.strip()

    def add_pull(
        self, head, base="main", title="Other work", body=None, draft=False, state="open", user=BOT, fork=None
    ):
        """`fork` is the owner of the fork that has the branch."""
        number = len(self.pulls) + 1
        pull = {"number": number, "html_url": f"{self.url}/{REPO}/pull/{number}", "state": state, "merged_at": None}
        pull |= {"title": title, "body": body, "draft": draft, "labels": [], "user": user and {"login": user}}
        pull["base"] = {"ref": base, "repo": {"id": 1}}
        pull["head"] = {"ref": head, "label": f"{fork or 'acme'}:{head}", "repo": {"id": 2 if fork else 1}}
        self.pulls.append(pull)
        return self.pulls[-1]

    def answer(self, method, path, query, sent):
        call = f"{method} {path.removeprefix(f'/api/v3/repos/{REPO}')}"
        if len(sent.get("body", "")) > 65_536:
            return invalid({"field": "body", "message": "body is too long (maximum is 65536 characters)"})
        if call == "GET ":
            return 200, {"full_name": REPO, "default_branch": "main"}
        if call == "GET /pulls":
            return self._list(path, query)
        if call == "POST /pulls":
            return self._create(sent)
        if found := re.fullmatch(r"(?:GET|PATCH) /pulls/(\d+)", call):
            pull = self.pulls[int(found[1]) - 1]
            pull |= {name: sent[name] for name in ("title", "body", "state") if name in sent}
            return 200, pull
        if found := re.fullmatch(r"GET /pulls/(\d+)/commits", call):
            head, base = (self.pulls[int(found[1]) - 1][end]["ref"] for end in ("head", "base"))
            emails = self.git("log", "--format=%ae", f"{base}..{head}").split()
            return 200, [{"commit": {"author": {"email": email}}} for email in emails]
        if (found := re.fullmatch(r"GET /collaborators/(.+)/permission", call)) and found[1] in self.permissions:
            return 200, {"permission": self.permissions[found[1]]}
        if found := re.fullmatch(r"POST /issues/(\d+)/labels", call):
            (labels := self.pulls[int(found[1]) - 1]["labels"]).extend({"name": name} for name in sent["labels"])
            return 200, labels
        return 404, {"message": "Not Found"}

    def _list(self, path, query):
        state, page = query.get("state", "open"), int(query.get("page", 1))
        pulls = [pull for pull in reversed(self.pulls) if state in ("all", pull["state"])]
        pulls = [pull for pull in pulls if query.get("head") in (None, pull["head"]["label"])]
        pulls = [pull for pull in pulls if query.get("base") in (None, pull["base"]["ref"])]
        link = {"Link": f'<{self.url}{path}?{urlencode(query | {"page": page + 1})}>; rel="next"'}
        return 200, pulls[(page - 1) * PAGE : page * PAGE], link if page * PAGE < len(pulls) else {}

    def _create(self, sent):
        head, base = sent["head"], sent["base"]
        if not self.git("rev-parse", "--verify", "--quiet", f"refs/heads/{head}"):
            return invalid({"resource": "PullRequest", "field": "head", "code": "invalid"})
        if not self.git("rev-list", f"{base}..{head}"):
            return invalid({"code": "custom", "message": f"No commits between {base} and {head}"})
        if any(
            (pull["state"], pull["head"]["ref"], pull["head"]["repo"]) == ("open", head, {"id": 1})
            for pull in self.pulls
        ):
            return invalid({"code": "custom", "message": f"A pull request already exists for acme:{head}."})
        return 201, self.add_pull(**sent)


class Handler(BaseHTTPRequestHandler):
    def handle_call(self):
        server, url = self.server, urlsplit(self.path)
        data = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        server.calls.append(call := f"{self.command} {self.path}")
        trouble = next((entry for entry in server.troubles if re.search(entry[0], call)), None)
        if trouble:
            server.troubles.remove(trouble)

        def usual():
            with server.lock:
                return self._git(url, data) if ".git/" in url.path else self._api(url, data)

        reply = trouble[1] if trouble else lambda usual: usual()
        status, document, *headers = reply(usual) if callable(reply) else reply
        content = document if isinstance(document, bytes) else json.dumps(document).encode()
        with contextlib.suppress(ConnectionError):  # the client has timed out
            self.send_response(status)
            for name, value in ({"X-GitHub-Request-Id": "0", "Content-Length": len(content)} | dict(*headers)).items():
                if value is not None:
                    self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(content)

    do_GET = do_POST = do_PATCH = handle_call

    def _api(self, url, data):
        if self.headers.get_all("Authorization") != [f"Bearer {TOKEN}"]:
            return 401, {"message": "Bad credentials"}
        return self.server.answer(self.command, url.path, dict(parse_qsl(url.query)), json.loads(data or "{}"))

    def _git(self, url, data):
        login = base64.b64encode(f"x-access-token:{TOKEN}".encode()).decode()
        if self.headers.get_all("Authorization") != [f"Basic {login}"]:
            return 401, b"", {"WWW-Authenticate": 'Basic realm="GitHub"'}
        variables = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(self.server.folder),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
            "REMOTE_USER": "bot",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": url.path,
            "QUERY_STRING": url.query,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
        }
        output = subprocess.run(["git", "http-backend"], input=data, env=variables, capture_output=True).stdout
        head, _, content = output.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().split("\r\n"))
        return int(headers.pop("Status", "200")[:3]), content, headers

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def running_github(folder):
    with GitHub(folder) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
