"""A run reaches the servers that it starts, and no other unless the user says so."""

import http.server
import json
import threading

import pytest
from outside import among_servers, servers
from sandboxed import both_users, both_ways, in_a_sandbox, job_in, lay_out, needs_namespaces, output_of
from support import BROKEN, MENDED

import fixgraph
from verifier.exceptions import NotAllowed

CALLS_EVERYONE = """\
import contextlib, os, socket, subprocess
from socket import AF_INET, AF_INET6, AF_UNIX, SOCK_DGRAM

def call(address, family=AF_INET):
    with contextlib.suppress(OSError):
        socket.socket(family).connect(address)

call(("localhost", 8001))
call(("::1", 8002), AF_INET6)
call(("::ffff:127.0.0.1", 8003), AF_INET6)
call(("198.51.100.1", 8004))
call(("198.51.100.7", 8005))
subprocess.run(["bash", "-c", "echo > /dev/tcp/198.51.100.7/8006; getent hosts chat.test"], capture_output=True)
own = socket.create_server(("127.0.0.2", 8007))
call(("0.0.0.0", 8007))
socket.socket(AF_INET, SOCK_DGRAM).sendto(b"loss:1|g", ("127.0.0.1", 8125))
connected = socket.socket(AF_INET, SOCK_DGRAM)
connected.connect(("198.51.100.7", 8126))
connected.send(b"1"), connected.send(b"2")
assert connected.getsockname()[0].startswith("198.51.100.")
with contextlib.suppress(OSError):
    socket.socket(AF_INET, SOCK_DGRAM).sendmsg([b"1"], [], 0, ("198.51.100.7", 8127))
with contextlib.suppress(OSError):
    socket.socket(AF_UNIX, SOCK_DGRAM).sendto(b"1", "/run/log")
os.symlink(os.environ["SOCKETS"] + "/db", "link")
for name in ("link", "/run/docker.sock", "\\0service", "/run/nvidia-persistenced/socket"):
    call(name, AF_UNIX)
call("/run/systemd/userdb/io.systemd.Home", AF_UNIX)
"""
CALLS_ITSELF = """\
import multiprocessing, socket, subprocess, sys, tempfile
from socket import AF_INET, AF_INET6, AF_UNIX, SOCK_DGRAM

def echoes(family, bound, called=None):
    server = socket.create_server(bound, family=family)
    address = (called or bound[0], server.getsockname()[1]) if family != AF_UNIX else bound
    child = f"import socket; s = socket.socket({family}); s.connect({address!r}); s.send(b'hi')"
    subprocess.run([sys.executable, "-S", "-c", child], check=True)
    return server.accept()[0].recv(2) == b"hi"

assert echoes(AF_INET, ("127.0.0.1", 0)) and echoes(AF_INET6, ("::1", 0)) and echoes(AF_INET, ("", 0), "198.51.100.1")
assert echoes(AF_INET, ("", 0), socket.gethostname())
assert all(echoes(AF_UNIX, name) for name in ("here", tempfile.mktemp(), "\\0own"))
receiver = socket.socket(AF_INET, SOCK_DGRAM)
receiver.bind(("127.0.0.1", 0))
socket.socket(AF_INET, SOCK_DGRAM).sendto(b"hi", receiver.getsockname())
with multiprocessing.Manager() as manager:
    print(*manager.list([receiver.recv(2).decode()]))
"""


@needs_namespaces
@both_ways
@both_users
def test_no_outside_server_hears_from_a_run_but_its_own_do(overlay, user, tmp_path):
    lay_out(tmp_path, {"main.py": CALLS_EVERYONE + CALLS_ITSELF})

    world = among_servers(*user, *in_a_sandbox(overlay), cwd=tmp_path)

    assert world["heard"] == ["cuda", "users"], world["stderr"]
    output, denied = json.loads(world["stdout"])
    assert output == "hi"
    named = [
        "127.0.0.1:8001 (localhost:8001) at main.py:6",
        "198.51.100.7:8006 at main.py:13",
        "chat.test at main.py:13",
    ]
    assert {*named, "198.51.100.7:8127 at main.py:22", "/run/docker.sock at main.py:6"} <= set(denied)


@needs_namespaces
@both_ways
def test_with_the_flag_every_server_hears(overlay, tmp_path):
    lay_out(tmp_path, {"main.py": CALLS_EVERYONE.replace("getent", "timeout 0.3 getent")})

    world = among_servers(*in_a_sandbox(overlay, network=True), cwd=tmp_path)

    assert (world["heard"], json.loads(world["stdout"])) == (sorted(servers("")), ["", []])


@pytest.fixture
def server():
    class Counting(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            web.requests += 1
            self.send_response(204)
            self.end_headers()

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Counting) as web:
        web.requests, web.host = 0, f"127.0.0.1:{web.server_port}"
        threading.Thread(target=web.serve_forever, args=[0.01], daemon=True).start()
        yield web
        web.shutdown()


def downloading(server):
    return f"import urllib.request\nurllib.request.urlopen('http://{server.host}/data')\n"


def posting(server):
    post = f"try: urllib.request.urlopen('http://{server.host}/loss')\n    except OSError as error: print(error)\n"
    return "import urllib.request\n" + BROKEN.replace("    gate = ", f"    {post}    gate = ", 1)


def test_a_job_that_carries_on_is_repaired_with_a_note(server, bench):
    bench.holding(train=posting(server))

    status, report = bench.apply("--dry-run")

    assert (status, report["findings"][0]["status"], server.requests) == (0, "verified", 0)
    [note] = [note for note in report["notes"] if "--allow-network" in note]
    assert server.host in note and "train.py:6" in note


def test_a_patch_that_crashes_is_not_excused_by_a_server_that_the_job_does_without(server, bench, tmp_path):
    lay_out(tmp_path, {"train.py": posting(server)})
    bench.holding(train=posting(server).replace("gate += ", "gate = gate @ torch.ones(5) + "))

    status, report = bench.report_of("verify", ".", "--against", tmp_path)

    assert (status, report["errors"], report["verdict"]["verified"]) == (1, [], False)


@pytest.mark.parametrize(
    "failing",
    [
        "import urllib.request\nurllib.request.urlopen('http://{}')",
        "import subprocess\nsubprocess.run(['bash', '-c', 'echo > /dev/tcp/' + '{}'.replace(':', '/')], check=True)",
        "import os\nos.system('bash -c \"echo > /dev/tcp/%s\" 2> /dev/null' % '{}'.replace(':', '/'))\nopen('data')",
        "import urllib.request\ntry: urllib.request.urlopen('http://{}')\nexcept OSError: exit()",
    ],
    ids=["Python", "child", "quiet child", "gives up"],
)
def test_a_job_that_stops_is_told_the_host_the_line_and_the_flag(failing, server, tmp_path):
    job = job_in(lay_out(tmp_path / "prøject", {"main.py": failing.format(server.host)}), False)

    with pytest.raises(NotAllowed, match=rf"could not reach {server.host} .*at main.py:2, .* Pass --allow-network"):
        output_of(job)

    assert server.requests == 0


def test_another_error_is_not_put_down_to_the_network(server, bench):
    bench.holding(train=posting(server).replace("    gate += ", "    1 / 0\n    gate += ").replace("print(error)", "0"))

    status, report = bench.apply()

    assert (status, "--allow-network" in report["errors"][0]) == (2, False)
    assert any(server.host in note for note in report["notes"])


@pytest.mark.parametrize(("answer", "is_fixed"), [("y\n", True), ("n\n", False), ("\x04", False)])
def test_a_terminal_is_asked(answer, is_fixed, server, bench):
    folder = bench.holding(train=downloading(server) + BROKEN)

    done = bench.on_a_terminal("apply", ".", typed=answer)

    assert server.host in done.stdout.partition("[y/N]")[0]
    assert (done.returncode, bool(server.requests)) == ((0, True) if is_fixed else (2, False))
    assert (folder / "train.py").read_text().endswith(MENDED) == is_fixed


def test_a_terminal_is_not_asked_after_an_explicit_no(server, bench):
    bench.holding(train=downloading(server) + BROKEN)

    done = bench.on_a_terminal("apply", ".", "--no-allow-network", typed="y\n")

    assert (done.returncode, "[y/N]" in done.stdout, server.requests) == (2, False, 0)


def test_the_flag_the_setting_and_the_argument(server, bench):
    folder = bench.holding(train=downloading(server) + "exit('reached it')\nloss.backward()")

    def has_reached(errors):
        return errors[0].endswith("reached it")

    assert not has_reached(bench.apply()[1]["errors"])
    assert has_reached(bench.apply("--allow-network")[1]["errors"])
    with bench.in_use():
        assert has_reached(fixgraph.apply(".", allow_network=True).errors)
    (folder / "pyproject.toml").write_text("[tool.fixgraph]\nallow-network = true")
    told = bench.fixgraph("apply", ".").stderr
    assert told.endswith("reached it\n") and "the runs may reach servers" in told
    assert not has_reached(bench.apply("--no-allow-network")[1]["errors"])
    (folder / "pyproject.toml").write_text("[tool.fixgraph]\nallow-network = 'false'")
    assert "must be true or false" in bench.apply()[1]["errors"][0]
    assert server.requests == 3


@pytest.mark.parametrize("arguments", ["--trace-dir . -- sh job.sh", "-- torchrun --nnodes 2 train.py"])
def test_a_job_on_several_machines_is_told_of_the_flag(arguments, bench):
    bench.holding(train=BROKEN)

    status, report = bench.apply(*arguments.split())

    assert status == 2 and "several machines" in report["errors"][0] and "--allow-network" in report["errors"][0]


def test_a_job_that_retries_for_ever_is_told_at_the_time_out(server, tmp_path):
    program = f"import socket, time\nwhile socket.socket().connect_ex({server.server_address}): time.sleep(0.1)"

    with pytest.raises(NotAllowed, match=r"at main\.py:2, and ran out of time"):
        output_of(job_in(lay_out(tmp_path, {"main.py": program}), False, timeout=2))


def test_the_hub_serves_what_is_cached_at_once_and_is_named_for_what_is_not(server, tmp_path):
    commit, model = "0" * 40, "hub/models--team--model"
    lay_out(tmp_path, {f"{model}/refs/main": commit, f"{model}/snapshots/{commit}/config.json": "cached"})
    program = """\
        import time
        time.sleep = lambda _: exit("it waits to try again")
        from huggingface_hub import hf_hub_download
        assert open(hf_hub_download("team/model", "config.json")).read() == "cached"
        hf_hub_download("team/other", "config.json")
    """
    project = lay_out(tmp_path / "project", {"main.py": program})
    job = job_in(project, False, HF_HUB_CACHE=str(tmp_path / "hub"), HF_ENDPOINT=f"http://{server.host}")

    with pytest.raises(NotAllowed, match=f"could not reach {server.host} at main.py:5"):
        output_of(job)

    assert server.requests == 0
