"""What the programs of the device tests begin with, and how their results are checked."""

import textwrap

from tests.support.programs import enforced

HELPERS = """
import multiprocessing

def draws():
    torch.cuda.init()
    devices = range(torch.cuda.device_count())
    return [torch.rand(8, device=f"cuda:{index}").tolist() for index in devices]

def in_fork(function):
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=lambda: sender.send(function()), daemon=True)
    child.start()
    sender.close()
    assert receiver.poll(300), "the forked child hangs"
    result = receiver.recv()
    child.join()
    return result
"""


def program(body):
    return enforced(HELPERS + "\n" + textwrap.dedent(body).lstrip("\n"))


def marked(result, kind):
    """The first difference, which must be certain, and at the line that ends in `# cause`."""
    assert result["verdict"] == "different", result
    first = result["first_difference"]
    found = first["path"], first["line"], first["kind"], first["certain"]
    assert found == ("main.py", result["marked"], kind, True), (result["marked"], first)
    return first
