"""Many ranks make one run."""

import os
import shutil
import socket
from unittest import mock

import pytest

from tests.support.programs import library
from torchguard.guard.inheritance import Inheritance
from torchguard.guard.recording.run_ids import join_run
from torchguard.process.launch import launcher_rank, launcher_unique_rank, launcher_world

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


BATCH = {"SLURM_JOB_ID": 41, "SLURM_PROCID": 0, "SLURM_NTASKS": 4}
ADDRESS = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": 29500}


def srun(task, tasks):
    return BATCH | {"SLURM_STEP_ID": 0, "SLURM_PROCID": task, "SLURM_STEP_NUM_TASKS": tasks}


def open_mpi(rank, size):
    return {"OMPI_COMM_WORLD_RANK": rank, "OMPI_COMM_WORLD_SIZE": size, "PMIX_NAMESPACE": "a@1"}


def mpich(rank):
    return {"PMI_RANK": rank, "PMI_SIZE": 4}


def elastic(rank):
    ranks = {"RANK": rank, "LOCAL_RANK": rank % 2, "WORLD_SIZE": 4, "GROUP_WORLD_SIZE": 2}
    return ADDRESS | ranks | {"TORCHELASTIC_RUN_ID": "none"}


def lightning(node, local):
    return ADDRESS | {"NODE_RANK": node, "LOCAL_RANK": local, "WORLD_SIZE": 4}


FOUR_RANKS = {
    "srun": lambda r: srun(r, 4),
    "srun with PMI": lambda r: srun(r, 4) | mpich(r),
    "srun with a wrapper": lambda r: srun(r, 4) | lightning(r // 2, r % 2),
    "mpirun in sbatch": lambda r: BATCH | open_mpi(r, 4),
    "mpirun with daemons elsewhere": lambda r: (srun(r - 1, 3) if r else BATCH) | open_mpi(r, 4),
    "MPICH": mpich,
    "MPICH in sbatch": lambda r: srun(r // 2, 2) | mpich(r),
    "torchrun in srun": lambda r: srun(r // 2, 2) | elastic(r),
    "torchrun in mpirun": lambda r: BATCH | open_mpi(r // 2, 2) | elastic(r),
    "Lightning": lambda r: lightning(0, r),
    "Lightning in sbatch": lambda r: BATCH | lightning(0, r),
    "Lightning in srun": lambda r: srun(r // 2, 2) | lightning(r // 2, r % 2),
    "Lightning in a container with RANK": lambda r: {"RANK": 0} | lightning(0, r),
}


def seen_from(variables, folder):
    given = {name: str(value) for name, value in (variables | {"TORCHGUARD_DIR": folder}).items()}
    with mock.patch.dict(os.environ, given, clear=True):
        return (
            launcher_rank(),
            launcher_unique_rank(),
            launcher_world(),
            join_run(Inheritance()).run,
        )


@pytest.mark.parametrize("launcher", FOUR_RANKS)
def test_the_innermost_launcher_gives_the_rank(launcher, tmp_path):
    seen = [seen_from(FOUR_RANKS[launcher](rank), tmp_path) for rank in range(4)]
    assert seen == [(rank, rank, 4, seen[0][-1]) for rank in range(4)]


def test_lightnings_further_nodes_get_seeds_of_their_own_and_no_guessed_rank(tmp_path):
    firsts = [BATCH | ADDRESS | {"NODE_RANK": node} for node in (0, 1)]
    processes = [*firsts, lightning(0, 1), lightning(1, 1)]
    ranks, unique, _, runs = zip(*(seen_from(given, tmp_path) for given in processes), strict=True)
    assert ranks == (None, None, 1, None)
    assert (len(set(unique)), len(set(runs))) == (4, 1)


SEEDED_RANK = """
import torchguard.enforce
import os, subprocess, sys, torch, torchguard, lib
torchguard.seed(10, per_rank=True)
os.write(1, b"%d\\n" % torch.initial_seed())
lib.go()
"""


def test_a_program_that_starts_itself_again_as_lightning_does(forked):
    launch = """
if "LOCAL_RANK" not in os.environ:
    os.environ.update(NODE_RANK="0", LOCAL_RANK="0", WORLD_SIZE="2", MASTER_ADDR="127.0.0.1")
    subprocess.run([sys.executable, "main.py"], env=os.environ | {"LOCAL_RANK": "1"}, check=True)
"""
    outcome = forked(SEEDED_RANK + launch, {"lib.py": MEDDLER}, LOOPBACK | {"SLURM_PROCID": "0"})
    check_shared(outcome, status=0)
    assert outcome.stdout.split() == ["10", "11"]


@pytest.mark.skipif(not shutil.which("mpirun"), reason="needs mpirun")
def test_a_real_mpirun_in_a_batch_script(fresh):
    consent = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    command = ("mpirun", "-host", "localhost:2", "-n", "2", "python", "main.py")
    env = LOOPBACK | consent | {"SLURM_PROCID": "0"}
    outcome = fresh(SEEDED_RANK, {"lib.py": MEDDLER}, env, command)
    check_shared(outcome, status=0)
    assert sorted(outcome.stdout.split()) == ["10", "11"]
