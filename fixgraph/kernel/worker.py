"""The process that does the work of `%fixgraph`: it sends progress, and ends with the answer."""

import os
import signal
import sys
import threading
from multiprocessing.connection import Connection

from fixgraph.cli.terminal import reported
from fixgraph.kernel import output
from fixgraph.kernel.magic import MagicCall
from fixgraph.kernel.magic_line import answer_to
from fixgraph.kernel.next_steps import Replayed
from fixgraph.project.files import room_for_deep_code


def main(descriptor: int) -> None:
    kernel = Connection(descriptor)
    os.set_inheritable(descriptor, False)
    call: MagicCall = kernel.recv()

    def end_with_the_connection() -> None:
        kernel.poll(None)
        os.kill(os.getpid(), signal.SIGTERM)

    # Leaving by an exception means that the runs have been cleared away by the time this process has ended.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    threading.Thread(target=end_with_the_connection, daemon=True).start()
    try:
        with room_for_deep_code():
            answer = answer_to(call, lambda doing: kernel.send(output.in_kernel_terms(doing)))
    except Exception as error:
        answer = output.answer(Replayed(reported(error)), (), verbose=False)
    kernel.send(answer)
    os._exit(0)
