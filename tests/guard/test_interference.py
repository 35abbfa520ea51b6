"""Signals, forks and mocks: the guard neither gets in their way nor is broken by them."""

import time

from tests.support.programs import enforced

EVERY_HOOK = """
import os, signal, sys, threading, time
import numpy.random
from torch.utils.data import DataLoader, random_split

def use_every_hook():
    torchguard.seed(1)
    before = cudnn.benchmark
    try:
        cudnn.benchmark = True
    finally:
        cudnn.benchmark = before
    with torchguard.flags(cudnn_deterministic=True), torchguard.seeded(3):
        list(DataLoader(random_split(range(4), [2, 2])[0], shuffle=True))
    with suppress(Violation):
        cudnn.deterministic = True  # blocked: unscoped-flag
    with suppress(Violation):
        cudnn.benchmarks = True  # blocked: unknown-flag
"""


def test_a_handler_may_raise_at_any_line_of_a_hook(forked):
    main = """
from torchguard.process.signals import held

def stop(*_):
    raise kind("from the handler")

def signal_at_line(frame, event, argument):
    global lines_left
    if event == "line" and held.depth:
        lines_left -= 1
        if lines_left == 0:
            signal.raise_signal(signal.SIGALRM)
    return signal_at_line

def write():
    try:
        cudnn.benchmark = True
    finally:
        cudnn.benchmark = False

signal.signal(signal.SIGALRM, stop)
kinds = [Exception, TimeoutError, RuntimeError, ValueError, AttributeError, KeyboardInterrupt]
for turn, line in enumerate(range(1, 100_000, 11)):
    kind, lines_left, caught = kinds[turn % len(kinds)], line, None
    sys.settrace(signal_at_line)
    try:
        write()
    except kind as error:
        caught = error
    sys.settrace(None)
    if lines_left > 0:
        break
    assert str(caught) == "from the handler", line
    assert not cudnn.benchmark and not held.depth
assert turn > 10
use_every_hook()
"""
    forked(enforced(EVERY_HOOK + main)).check()


def test_a_handler_from_before_the_guard_is_held_and_judged(forked):
    early = """
import signal
def stop(*_):
    with suppress(Violation):
        cudnn.enabled = False  # blocked: unscoped-flag
    raise TimeoutError
signal.signal(signal.SIGUSR1, stop)
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
"""
    main = """
from torchguard.process.unpatched import os
def interrupted(descriptor, data, write=os.write):
    os.write = write
    signal.raise_signal(signal.SIGUSR1)
    return write(descriptor, data)
os.write = interrupted
try:
    torch.manual_seed(0)
except TimeoutError:
    print("stopped")
assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
assert signal.getsignal(signal.SIGUSR1) is signal.signal(signal.SIGUSR1, signal.SIG_IGN) is stop
assert signal.getsignal(signal.SIGUSR1) is signal.SIG_IGN
"""
    assert forked(early + enforced(main)).check().stdout == "stopped\n"


def test_no_hook_imports(forked):
    """A child that is forked during an import waits for ever on that module's lock."""
    main = """
list(DataLoader(range(1)))
before = set(sys.modules)
use_every_hook()
assert set(sys.modules) == before, set(sys.modules) - before
"""
    forked(enforced(EVERY_HOOK + main)).check()


def test_a_fork_at_any_point_of_another_threads_hook(forked):
    main = """
paused, resumed, seen = threading.Semaphore(0), threading.Semaphore(0), set()

def pause_in_each_file(frame, event, argument):
    file = frame.f_code.co_filename
    if file not in seen and file.startswith(os.path.dirname(torchguard.__file__)):
        seen.add(file)
        paused.release()
        resumed.acquire()

def work():
    sys.settrace(pause_in_each_file)
    try:
        use_every_hook()
    finally:
        seen.add("end")
        paused.release()

threading.Thread(target=work, daemon=True).start()
while paused.acquire() and "end" not in seen:
    if os.fork() == 0:
        signal.alarm(20)
        use_every_hook()
        os._exit(0)
    assert os.wait()[1] == 0
    resumed.release()
assert len(seen) > 20
"""
    outcome = forked(enforced(EVERY_HOOK + main))
    assert outcome.status == 0 and "internal error" not in outcome.stderr, outcome.stderr


def test_mocks_are_not_called(forked):
    main = """
from contextlib import ExitStack
from unittest import mock

list(DataLoader(range(1)))
names = "time.time time.monotonic time.perf_counter json.dumps builtins.open io.open os.open"
names += " os.write os.close os.stat os.getcwd os.makedirs os.replace os.urandom os.getpid"
names += " os.path.abspath os.path.join os.path.exists os.path.isfile os.path.basename"
names += " os.path.dirname os.path.realpath"
with ExitStack() as stack:
    stack.enter_context(mock.patch("traceback.format_stack"))  # torch's own use of files.
    mocks = {name: stack.enter_context(mock.patch(name)) for name in names.split()}
    use_every_hook()
called = {name: m.call_args_list[:3] for name, m in mocks.items() if m.called}
assert not called, called
"""
    forked(enforced(EVERY_HOOK + main)).check()


def test_a_clock_frozen_before_the_guard_is_not_recorded(forked):
    began = time.time()
    outcome = forked("import time\ntime.time = lambda: 1.0\n" + enforced("torch.manual_seed(0)"))
    (start,), (seed,) = outcome.check().events("start"), outcome.events("seed")
    assert began - 1 < start["time"] <= seed["time"] < time.time() + 1
