"""A real IPython kernel, driven as a front end drives it."""

import os
import sys
import textwrap
from dataclasses import dataclass, field

from jupyter_client.kernelspec import KernelSpec
from jupyter_client.manager import KernelManager
from support import STAND_INS


@dataclass
class Executed:
    count: int = 0
    error: str = ""
    printed: str = ""
    text: str = ""  # of the last display
    html: str = ""
    updates: list = field(default_factory=list)
    new_cell: str = ""


class LiveKernel:
    def __init__(self, folder, home, before=()):
        """`before` goes in front of the kernel's command."""
        self.folder, self.manager = folder, KernelManager(transport="ipc", ip=str(home / "kernel"))
        command = [*before, sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
        self.manager._kernel_spec = KernelSpec(argv=command, language="python")
        self.manager.start_kernel(cwd=folder, env=os.environ | {"IPYTHONDIR": str(home), "PYTHONPATH": str(STAND_INS)})
        self.client = self.manager.client()
        self.client.start_channels()
        self.client.wait_for_ready(60)

    def close(self):
        self.client.stop_channels()
        self.manager.shutdown_kernel(now=True)

    def forget(self):
        """As after a restart, but with torch still imported."""
        self.run(FORGET, store_history=False)

    def run(self, code, on_update=lambda text: None, **options):
        done = Executed()

        def heard(message):
            kind, content = message["msg_type"], message["content"]
            if kind == "stream":
                done.printed += content["text"]
            elif kind == "display_data":
                done.text, done.html = content["data"]["text/plain"], content["data"].get("text/html", "")
            elif kind == "update_display_data":
                done.updates.append(content["data"]["text/plain"])
                on_update(done.updates[-1])

        code = textwrap.dedent(code).strip("\n")
        reply = self.client.execute_interactive(code, output_hook=heard, timeout=300, stop_on_error=False, **options)
        reply = reply["content"]
        done.count, done.error = reply["execution_count"], reply.get("evalue", "") or reply.get("ename", "")
        done.new_cell = "".join(one["text"] for one in reply.get("payload", ()) if one["source"] == "set_next_input")
        return done

    def run_all(self, *cells):
        return [self.run(cell) for cell in cells][-1]

    def value_of(self, expression):
        return self.run(f"print(repr({expression}))", store_history=False).printed.strip()


FORGET = """
import os, sys
shell = get_ipython()
shell.extension_manager.unload_extension("fixgraph")
os.chdir(shell.starting_dir)
for name, module in [*sys.modules.items()]:
    if str(vars(module).get("__file__")).startswith(shell.starting_dir):
        del sys.modules[name]
sys.last_value, shell.history_manager.exceptions = None, {}
shell.reset(new_session=True)
"""
