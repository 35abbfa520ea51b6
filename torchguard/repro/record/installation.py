"""Starts the recorder that the plan asks for, once torch is loaded."""

from torchguard.guard.hooks.patcher import Patcher
from torchguard.guard.hooks.training import TrainingHooks
from torchguard.guard.recording.recorder import Recorder
from torchguard.repro.protocol.trace import Plan
from torchguard.repro.record.modules import LiveModules
from torchguard.repro.record.parity.recorder import SketchRecorder
from torchguard.repro.record.steps import StepCounter
from torchguard.repro.record.tracer import Tracer


def install(recorder: Recorder, patcher: Patcher, hooks: TrainingHooks) -> None:
    plan = Plan.from_environment()
    assert plan
    steps, modules = StepCounter(recorder, plan, hooks), LiveModules(patcher)
    if plan.precision:
        SketchRecorder(recorder, plan, steps, modules).start(hooks)
    else:
        Tracer(recorder, plan, steps, modules).start(patcher)
