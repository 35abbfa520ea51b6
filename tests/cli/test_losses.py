"""A report is never cleaner than the run."""

import json

import pytest

from tests.support.programs import enforced
from tests.support.records import guarding, lines, process, start
from torchguard.cli import main
from torchguard.report.formats import FORMATS

FILL_DISK = """
import glob, io, os, resource, sys
sys.stderr = io.StringIO()
limits = resource.getrlimit(resource.RLIMIT_FSIZE)
size = os.path.getsize(*glob.glob(".torchguard/*/*.jsonl"))
resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
"""
MISTAKE = "with suppress(Violation):\n    cudnn.benchmark = True\n"
ROOM = "resource.setrlimit(resource.RLIMIT_FSIZE, limits)\n"
FAULT = "from torchguard.guard.policy import Policy\nPolicy.report = None\n"
DAMAGE = "import glob\nopen(*glob.glob('.torchguard/*/*.jsonl'), 'a').write('{\"event\\n')\n"
RUN = ("torchguard", "run", "--")


@pytest.fixture
def report(project, capsys, monkeypatch):
    monkeypatch.chdir(project.root)

    def run(*arguments):
        return main(["report", *arguments]), *capsys.readouterr()

    return run


@pytest.mark.parametrize(
    ("program", "cause"),
    [
        (FILL_DISK + MISTAKE, "could not be written"),
        (FAULT + MISTAKE, "A fault in the guard"),
        (DAMAGE, "Skipped"),
    ],
    ids=["full disk", "fault", "damage"],
)
def test_a_loss_is_told_in_every_format(forked, report, program, cause):
    assert forked(enforced(program)).status == 0
    for name in FORMATS:
        status, output, _ = report("--format", name)
        assert status == 2 and (cause if name != "json" else '"complete": false') in output, name
    status, _, told = report("--baseline", "known.json", "--update-baseline")
    assert status == 2 and "the baseline may lack them" in told


def test_a_record_that_caught_up_has_lost_nothing(forked, report):
    forked(enforced(FILL_DISK + MISTAKE + ROOM))
    status, output, _ = report("--format", "json")
    assert status == 1 and json.loads(output)["run"]["complete"]


def test_a_run_that_could_write_nothing_does_not_give_way_to_an_older_one(forked, report):
    assert forked(enforced("")).status == 0
    full = "import resource\nresource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))\n"
    assert forked(full + enforced(MISTAKE)).status == 0
    assert report()[0] == 2


def test_nor_does_one_whose_folder_could_not_be_made(forked, project, report):
    forked(enforced(""), {".torchguard/taken": ""})
    forked(enforced(MISTAKE), env={"TORCHGUARD_RUN": "taken"})
    status, output, _ = report()
    assert status == 2 and "may be an earlier run" in output


def test_workers_that_are_cut_off_and_a_job_under_way_are_no_loss(forked, project, report):
    program = """
        import multiprocessing, os
        with multiprocessing.get_context("fork").Pool(1) as pool:
            pool.apply(torchguard.seed, [1])
        os._exit(0)
    """
    forked(enforced(program))
    status, output, _ = report()
    assert status == 0 and "killed, or is still running" in output and "No findings." in output


def test_after_mode_off_the_run_before_is_called_so(forked, report):
    for mode in ("warn", "off", "warn"):
        forked(enforced(""), env={"TORCHGUARD_MODE": mode})
        assert ("This is an earlier run" in report()[1]) == (mode == "off")


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_names_the_run_and_its_crash(project, report, name):
    crash = {"event": "crash", "time": 102.0, "error": "KeyError"}
    files = {"r/1.jsonl": process(crash, run="run-17"), "r/2.jsonl": lines(start(101), guarding())}
    project.write(files)
    status, output, _ = report("r", "--format", name)
    assert status == 0 and "run-17" in output and "crashed with an uncaught KeyError" in output


@pytest.mark.parametrize(
    ("ending", "told"),
    [
        ("1 / 0", "crashed with an uncaught ZeroDivisionError"),
        ("exit(3)", "failed with status 3"),
        ("os.kill(os.getpid(), 9)", "killed by SIGKILL"),
    ],
)
def test_the_report_says_how_the_command_failed(project, report, ending, told):
    done = project.run(*RUN, "python", "-c", f"import os, torchguard.enforce; {ending}")
    assert done.returncode and told in done.stderr and told in report()[1]


def test_an_exception_that_a_test_runner_caught_is_no_crash(project, report):
    project.write({"test_it.py": "import torchguard.enforce\ndef test_it():\n    assert False"})
    assert project.run("python", "-m", "pytest").returncode == 1
    assert json.loads(report("--format", "json")[1])["run"]["crashes"] == []


def test_a_child_that_could_not_be_guarded_is_on_record(project, report):
    project.write({"sub/pyproject.toml": "[tool.torchguard]\nmood = 1", "sub/torch.py": ""})
    code = "import os, torchguard.enforce; os.system('cd sub && python -c \"import torch\"')"
    assert project.run("python", "-c", code).returncode == 0
    status, output, _ = report()
    assert status == 2 and "could not start in every process" in output
