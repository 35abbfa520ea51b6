"""One real kernel, driven as JupyterLab drives it: each request names its cell."""

import os
import textwrap

import pytest
from jupyter_client.manager import start_new_kernel

from tests.support.programs import library
from torchguard.records.runs import latest_run
from torchguard.report.merging import read_runs


class Kernel:
    def __init__(self, client, root):
        self.client, self.root, self.count = client, root, 0

    def run(self, cell, code):
        """The name of the error, if there was one."""
        content = {"code": textwrap.dedent(code).strip(), "silent": False, "stop_on_error": False}
        request = self.client.session.msg("execute_request", content, metadata={"cellId": cell})
        self.client.shell_channel.send(request)
        while (reply := self.client.get_shell_msg(timeout=120))["msg_type"] != "execute_reply":
            pass
        self.count = reply["content"]["execution_count"]
        return reply["content"].get("ename")

    def findings(self):
        report = read_runs([latest_run(str(self.root / ".torchguard"))])
        assert report.run.guarded and not report.may_lack_findings, report.caveats()
        return report.findings

    def found(self):
        return [(f.rule, os.path.basename(f.path), f.line) for f in self.findings()]


@pytest.fixture
def kernel(project, tmp_path_factory):
    project.write({"lib.py": library("def go():\n    cudnn.deterministic = True\n")})
    env = {k: v for k, v in os.environ.items() if not k.startswith(("TORCHGUARD_", "JPY_"))}
    env["IPYTHONDIR"] = str(tmp_path_factory.mktemp("ipython"))
    manager, client = start_new_kernel(cwd=str(project.root), env=env)
    yield Kernel(client, project.root)
    client.stop_channels()
    manager.shutdown_kernel(now=True)


def test_a_notebook(kernel):
    start = "import torchguard.enforce, torch, lib\nfrom torch.backends import cudnn"
    assert not kernel.run("start", start)
    for step in (run_again, mend_a_cell, mend_a_call, redefine_a_function, relax_the_mode):
        step(kernel)
        assert kernel.found() == [], step.__name__


def run_again(kernel):
    assert not kernel.run("def", "def draw():\n    torch.manual_seed(1)\n    torch.rand(1)")
    loader = """
        from torch.utils.data import DataLoader
        order = torch.Generator().manual_seed(0)
        model = torch.nn.Linear(1, 1)
        for batch in DataLoader(torch.ones(64, 1), 8, shuffle=True, generator=order):
            model(batch).sum().backward()
    """
    for _ in range(3):
        assert not kernel.run("seed", "torch.manual_seed(0)\ntorch.rand(1)\ndraw()")
        assert not kernel.run("loader", loader)
    for _ in range(3):
        assert not kernel.run("api", "torchguard.seed(5)\ntorch.rand(1)")
    assert kernel.found() == []
    assert not kernel.run("loop", "for _ in range(2):\n    torch.manual_seed(0)\n    torch.rand(1)")
    assert kernel.found() == [("global-reseed", f"<cell {kernel.count}>", 2)]
    assert not kernel.run("loop", "torch.manual_seed(0)\nfor _ in range(2):\n    torch.rand(1)")


def mend_a_cell(kernel):
    for _ in range(2):
        assert kernel.run("write", "x = 1\ncudnn.benchmark = True") == "Violation"
    (finding,) = kernel.findings()
    assert (finding.where, finding.occurrence.count) == (f"<cell {kernel.count - 1}>:2", 2)
    assert finding.source == "cudnn.benchmark = True" and "<cell 1>:1 imports" in finding.message
    assert kernel.run("write", "x = 2\n\ncudnn.benchmark = True") == "Violation"
    still_wrong = [("unscoped-flag", f"<cell {kernel.count}>", 3)]
    assert not kernel.run("another", "x = 2")
    assert kernel.run("write", "x = = 1") == "SyntaxError"
    assert kernel.found() == still_wrong
    assert not kernel.run("write", "x = 2\ntorchguard.set_flags(cudnn_benchmark=True)")


def mend_a_call(kernel):
    assert kernel.run("call", "lib.go()") == "Violation"
    (finding,) = kernel.findings()
    stack = [os.path.basename(frame.path) for frame in finding.occurrence.stack]
    assert stack == [f"<cell {kernel.count}>", "lib.py"]
    assert not kernel.run("call", "with torchguard.flags(cudnn_deterministic=True):\n    lib.go()")


def redefine_a_function(kernel):
    assert not kernel.run(None, "def tune():\n    cudnn.enabled = False")
    assert kernel.run(None, "tune()") == "Violation"
    assert not kernel.run(None, "def other():\n    pass")
    assert len(kernel.found()) == 1
    assert not kernel.run(None, "def tune():\n    pass")


def relax_the_mode(kernel):
    assert not kernel.run("mode", "%env TORCHGUARD_MODE=warn")
    assert not kernel.run("late", "cudnn.enabled = False")
    warned = [("unscoped-flag", f"<cell {kernel.count}>", 1)]
    assert not kernel.run("late", "cudnn.enabled = False\nx = 3")
    assert not kernel.run("mode", "%env TORCHGUARD_MODE=off")
    assert not kernel.run("unseen", "cudnn.enabled = True")
    assert kernel.found() == warned
    assert not kernel.run("late", "x = 3")
