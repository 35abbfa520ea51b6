"""Many ranks make one run."""

import os
import socket
from unittest import mock

import pytest

from tests.support.programs import library
from torchguard.guard.inheritance import Inheritance
from torchguard.guard.recording.run_ids import join_run

MEDDLER = library("def go():\n    cudnn.benchmark = True  # warned: unscoped-flag\n")
RANK = """
import torch.distributed as dist, lib
lib.go()
dist.init_process_group("gloo")
dist.barrier()
dist.destroy_process_group()
"""
LOOPBACK = {"TORCHGUARD_MODE": "warn", "GLOO_SOCKET_IFNAME": socket.if_nameindex()[0][1]}
RUN = "torchguard run --"


def torchrun(options):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    return f"torchrun --master-addr 127.0.0.1 --master-port {port} {options} main.py"


def check_shared(outcome, status):
    (finding,) = outcome.check(status).findings
    assert (finding.occurrence.ranks, finding.occurrence.count) == ((0, 1), 2)


@pytest.mark.parametrize(("first_line", "prefix"), [("import torchguard.enforce", ""), ("", RUN)])
def test_torchrun(fresh, first_line, prefix):
    command = f"{prefix} {torchrun('--nproc-per-node 2')}".split()
    outcome = fresh(first_line + RANK, {"lib.py": MEDDLER}, LOOPBACK, command)
    check_shared(outcome, status=1 if prefix else 0)
    assert len({start["run"] for start in outcome.events("start")}) == 1


def test_two_nodes_each_under_a_run_of_its_own(fresh):
    node = f"{RUN} {torchrun('--nnodes 2 --node-rank $n')}"
    command = ("sh", "-c", f"for n in 0 1; do {node} & done; wait")
    outcome = fresh(RANK, {"lib.py": MEDDLER}, LOOPBACK, command)
    check_shared(outcome, status=0)
    assert outcome.stderr.count("1 finding:") == 2


def test_ranks_that_only_torch_distributed_knows(forked):
    main = """
        import torchguard.enforce
        import os, torch, torch.distributed as dist, lib

        def work(rank):
            lib.go()
            store = f"file://{os.getcwd()}/store"
            dist.init_process_group("gloo", store, rank=rank, world_size=2)
            dist.barrier()
            dist.destroy_process_group()

        torch.multiprocessing.start_processes(work, nprocs=2, start_method="fork")
    """
    check_shared(forked(main, {"lib.py": MEDDLER}, LOOPBACK), status=0)


MEETING = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "29500", "WORLD_SIZE": "3"}
NODES = {**MEETING, "TORCHELASTIC_RUN_ID": "none", "GROUP_WORLD_SIZE": "3"}
SLURM = {"SLURM_JOB_ID": "41", "SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "3"}


@pytest.fixture
def runs(tmp_path):
    """The runs that processes with these ranks join, one after the other."""

    def join(variables, ranks=(0, 1, 2), parent=None):
        found = set()
        for rank in ranks:
            given = {**variables, "RANK": str(rank), "TORCHGUARD_DIR": str(tmp_path)}
            with mock.patch.dict(os.environ, given, clear=True):
                found.add(join_run(parent or Inheritance()).run)
        return found

    return join


@pytest.mark.parametrize("variables", [MEETING, NODES])
def test_successive_jobs_at_one_address_stay_apart(runs, variables):
    jobs = [runs(variables, order) for order in ((0, 1, 2), (2, 0, 1), (1, 2, 0))]
    assert [len(job) for job in jobs] == [1, 1, 1]
    assert len(set.union(*jobs)) == 3


def test_an_old_job_that_lost_a_rank_gets_no_stranger(runs, tmp_path):
    (old,) = runs(NODES, (0, 1))
    os.utime(tmp_path / old / "seats", (0, 0))
    (new,) = runs(NODES, (2, 1, 0))
    assert new != old


def test_a_slurm_step_is_a_run(runs):
    changes = ({}, {"SLURM_STEP_ID": "1"}, {"SLURM_JOB_ID": "42"}, {"SLURM_RESTART_COUNT": "1"})
    jobs = [runs(SLURM | change) for change in changes]
    assert sum(map(len, jobs)) == len(set.union(*jobs)) == 4
    assert runs(SLURM | NODES) == jobs[0]


@pytest.mark.parametrize("change", [{"SLURM_STEP_NUM_TASKS": "1"}, {"SLURM_STEP_ID": "4294967290"}])
def test_programs_in_a_slurm_shell_are_runs_of_their_own(runs, change):
    assert len(runs(SLURM | change, (0, 0))) == 2


def test_a_given_or_inherited_run_holds(runs):
    assert runs(NODES | {"TORCHGUARD_RUN": "mine"}) == {"mine"}
    assert runs(SLURM, parent=Inheritance(run="outer")) == {"outer"}
