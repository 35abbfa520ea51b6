"""Whatever goes wrong around the guard, the job goes on and earlier findings survive."""

import signal

import pytest

from tests.support.programs import enforced

FIRST = """
import os, resource, shutil, signal, threading
with suppress(Violation):
    cudnn.benchmark = True  # blocked: unscoped-flag
"""
SECOND = """
with suppress(Violation):
    cudnn.deterministic = True  # blocked: unscoped-flag
assert not cudnn.deterministic
"""
UNRECORDED = SECOND.replace("# blocked", "# lost")
# A limit on the size of files lets a write through in part, as a disk that fills up does.
FILL_DISK = """
import glob, io, sys
sys.stderr = told = io.StringIO()
limits = resource.getrlimit(resource.RLIMIT_FSIZE)
size = os.path.getsize(*glob.glob(".torchguard/*/*.jsonl"))
resource.setrlimit(resource.RLIMIT_FSIZE, (size + 20, limits[1]))
"""
TOLD_ONCE = "assert told.getvalue().count('cannot write the record') == 1\n"


def test_a_full_disk_keeps_what_was_recorded(forked):
    forked(enforced(FIRST + FILL_DISK + UNRECORDED * 2 + TOLD_ONCE)).check()


def test_the_record_catches_up_once_there_is_room(forked):
    room = "resource.setrlimit(resource.RLIMIT_FSIZE, limits)\n"
    outcome = forked(enforced(FIRST + FILL_DISK + SECOND + room + TOLD_ONCE)).check()
    assert len(outcome.events("end")) == 1


def test_a_deleted_folder_is_written_anew(forked):
    outcome = forked(enforced(FIRST + ("shutil.rmtree('.torchguard')" + SECOND) * 2)).check()
    assert outcome.stderr.count("\n") == outcome.stderr.count("was deleted") == 1


def test_sigkill_in_the_middle_of_a_write(forked):
    die = """
from torchguard.process.unpatched import os
def write_half(descriptor, data, write=os.write):
    write(descriptor, data[: len(data) // 2])
    os.kill(os.getpid(), signal.SIGKILL)
os.write = write_half
"""
    outcome = forked(enforced(FIRST + die + UNRECORDED)).check(status=-signal.SIGKILL)
    assert not next(outcome.root.glob(".torchguard/*/*.jsonl")).read_text().endswith("\n")


def test_a_fork_while_another_thread_records(forked):
    main = enforced("""
        import signal, threading
        from torchguard.process.unpatched import os
        writing, forked, write = threading.Event(), threading.Event(), os.write

        def slow_write(descriptor, data):
            os.write = write
            writing.set()
            forked.wait()
            return write(descriptor, data)

        def meddle():
            with suppress(Violation):
                cudnn.benchmark = True  # blocked: unscoped-flag

        os.write = slow_write
        thread = threading.Thread(target=meddle)
        thread.start()
        writing.wait()
        if os.fork() == 0:
            signal.alarm(60)
            meddle()
            os._exit(0)
        forked.set()
        thread.join()
        assert os.wait()[1] == 0
    """)
    assert forked(main).check().findings[0].occurrence.count == 2


def test_a_torch_that_lacks_a_hooked_name(forked):
    older = "import torch\ndel torch.cuda.random._lazy_call\n"
    older += "del torch.distributed.distributed_c10d._update_default_pg\n"
    outcome = forked(older + enforced(FIRST)).check()
    assert outcome.stderr.count("\n") == outcome.stderr.count("_lazy_call") == 1


def test_a_bug_in_the_guard_fails_neither_the_job_nor_its_children(forked):
    bug = """
import multiprocessing.spawn
from torchguard.guard import inheritance, policy
policy.Policy.report = inheritance.Inheritance.to_text = lambda *args, **kwargs: 1 / 0
cudnn.deterministic = True
torchguard.set_flags(cudnn_enabled=False)
assert "sys_path" in multiprocessing.spawn.get_preparation_data("child")
assert cudnn.deterministic and not cudnn.enabled
"""
    outcome = forked(enforced(FIRST + bug))
    assert outcome.status == 0
    assert outcome.stderr.count("\n") == outcome.stderr.count("internal error") == 1
    assert [finding.rule for finding in outcome.findings] == ["unscoped-flag"]


def test_a_rule_that_is_not_registered_is_a_fault_of_the_guard(forked):
    forgotten = """
from torchguard.guard.policy import Policy
report = Policy.report
Policy.report = lambda self, rule, *args, **kwargs: report(self, "new-rule", *args, **kwargs)
cudnn.deterministic = True
assert cudnn.deterministic
"""
    outcome = forked(enforced(forgotten))
    assert outcome.status == 0 and not outcome.findings
    (notice,) = outcome.events("notice")
    assert "internal error" in notice["message"] and "new-rule" in notice["message"]
    assert notice["message"] in outcome.stderr


def test_an_unguarded_run_cannot_pass_for_a_clean_one(forked):
    outcome = forked("import torch").check_unguarded()
    with pytest.raises(AssertionError, match="the guard was never on"):
        outcome.check()
