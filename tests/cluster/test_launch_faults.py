"""Each launch fault that needs no GPU is caused for real, to show that the finding is true, and then put right."""

import json

import pytest

from tests.cluster.user import failures

SUM = """
import torch, torch.distributed as dist
dist.init_process_group("gloo")
total = torch.ones(1)
dist.all_reduce(total)
print("ranks:", int(total), flush=True)
dist.destroy_process_group()
"""
LIGHTNING = """
import lightning as L, torch
class Model(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)
    def training_step(self, batch):
        return self.layer(batch).sum()
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)
trainer = L.Trainer(accelerator="cpu", devices=2, max_steps=1, logger=False, enable_checkpointing=False)
trainer.fit(Model(), torch.utils.data.DataLoader(torch.ones(4, 1)))
print("ranks:", trainer.world_size, flush=True)
"""
TWO_NODES = "-N 2 --ntasks-per-node=1"
C10D = "torchrun --nnodes 2 --rdzv_backend c10d --rdzv_endpoint $HEAD:$PORT --local_addr $HEAD"
STATIC = "torchrun --nnodes 2 --master_addr $HEAD --master_port $PORT --rdzv_conf timeout=15"
BY_HAND = "export MASTER_PORT=$PORT WORLD_SIZE=2"


@pytest.fixture(scope="module")
def trainer(resident):
    resident.write("trainer.yaml", "conda: [python=3.12, pip, numpy, pytorch-cpu]\npip: [lightning]\n")
    resident.json("create", "trainer.yaml")
    yield
    resident.json("remove", "trainer")


def run(user, directives, command):
    """Return the ids of the script's failed checks, and the output of its job."""
    # The lab's nodes have no names in DNS. A substitution keeps the address from being taken for a fault.
    set_up = 'eval "$(hpcenv activate trainer)"\nPORT=$((20000 + SLURM_JOB_ID))\n'
    set_up += "HEAD=$(cat head)\nexport MASTER_ADDR=$HEAD"
    user.write("head", "127.0.0.1")
    user.write("sum.py", SUM)
    user.write("lit.py", LIGHTNING)
    user.write("job.sbatch", f"#!/bin/bash\n#SBATCH {directives} --mem=3G\n{set_up}\n{command}\nexit 0\n")
    report = json.loads(user.shell("sh", "-c", "hpcenv check job.sbatch --json; true").stdout)["reports"][0]
    job = user.shell("sbatch", "--parsable", "--time=1", "job.sbatch").stdout.strip()
    logs = user.hpcenv("logs", job, "--follow")
    assert logs.stdout, logs.stderr
    return [failure["id"] for failure in failures(report)], logs.stdout


@pytest.mark.parametrize(
    ("directives", "command"),
    [
        (TWO_NODES, f'srun bash -c "{STATIC} --node_rank \\$SLURM_NODEID sum.py"'),
        ("-N 1 --ntasks-per-node=2", "srun python lit.py"),
    ],
    ids=["torchrun", "lightning"],
)
def test_a_sound_launch_passes_and_trains(user, trainer, directives, command):
    ids, output = run(user, directives, command)
    assert ids == []
    assert output.count("ranks: 2") == 2


@pytest.mark.parametrize(
    ("directives", "command", "finding", "evidence"),
    [
        (TWO_NODES, f"{C10D} --rdzv_conf join_timeout=3 sum.py", "launch", "RendezvousTimeoutError"),
        (TWO_NODES, f"srun -K {STATIC} --node_rank $SLURM_NODEID sum.py", "rank", "Error"),
        (TWO_NODES, "srun torchrun --standalone sum.py", "launch", "ranks: 1"),
        (TWO_NODES, "srun -N 3 -n 3 python sum.py", "launch", "Only allocated 2 nodes"),
        ("-n 1", "torchrun --nproc_per_node=$SLURM_GPUS_PER_NODE sum.py", "launch", "nproc_per_node"),
        ("-N 1 -n 2", f"{BY_HAND} RANK=$SLURM_PROCID; srun -K python sum.py", "rank", "EADDRINUSE"),
        ("-N 1 -n 2", "srun python lit.py", "launch", "is not supported"),
        ("--ntasks-per-node=1", "srun python lit.py", "launch", "does not match"),
    ],
    ids=["no srun", "early rank", "standalone", "large step", "empty count", "early RANK", "ntasks", "devices"],
)
def test_a_faulty_launch_is_found_and_does_fail(user, trainer, directives, command, finding, evidence):
    ids, output = run(user, directives, command)
    assert ids == [finding]
    assert evidence in output
    assert "ranks: 2" not in output


TRAIN = """
import os, torch, torch.distributed as dist
dist.init_process_group("gloo")
torch.manual_seed(dist.get_rank())
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 1, bias=False))
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for _ in range(100):
    inputs = torch.randn(16, 2)
    optimizer.zero_grad()
    (model(inputs) - inputs @ torch.tensor([[2.0], [-3.0]])).square().mean().backward()
    optimizer.step()
weights = [round(weight) for weight in model.module.weight[0].tolist()]
os.write(1, f"{os.environ['SLURMD_NODENAME']} {os.environ['LOCAL_RANK']} {dist.get_world_size()} {weights}\\n".encode())
dist.barrier()
# A thread of gloo may still be freeing a tensor, which aborts the process if Python shuts down meanwhile.
os._exit(0)
"""


@pytest.mark.parametrize(
    ("flags", "launcher", "per_node"), [((), "torchrun", 1), (("--ntasks-per-node=2",), "python", 2)]
)
def test_pytorch_trains_on_two_nodes_with_distributed(user, trainer, flags, launcher, per_node):
    user.write("train.py", TRAIN)
    request = ("-N2", "-pcpu", "--mem=3G", *flags, "--distributed", "--snapshot", "--wait")
    done = user.hpcenv("submit", "trainer", *request, "--", launcher, "train.py")
    ranks = [f"{node} {rank} {2 * per_node} [2, -3]" for node in ("cpu01", "cpu02") for rank in range(per_node)]
    assert sorted(done.stdout.splitlines()) == ranks
    assert "warning:" not in done.stderr


@pytest.mark.parametrize(
    ("flags", "command", "warning"),
    [
        ("-N2", "torchrun sum.py", "add --distributed"),
        ("--ntasks-per-node=2", "python sum.py", "add --distributed"),
        ("-N2 --distributed --gres=gpu:2", "torchrun --nproc_per_node=1 sum.py", "the rest are idle"),
        ("-N2 --distributed --gres=gpu:2", "python sum.py", "a process for each GPU"),
    ],
)
def test_a_command_that_would_not_use_its_nodes_gets_a_warning(user, trainer, flags, command, warning):
    user.write("sum.py", SUM)
    assert warning in user.hpcenv("submit", "trainer", "--dry-run", *flags.split(), "--", *command.split()).stderr


def test_torchrun_needs_no_options_with_distributed(user, trainer):
    user.write("sum.py", SUM)
    request = ("submit", "trainer", "--dry-run", "-N2", "--gres=gpu:2", "--distributed")
    assert "torchrun starts" not in user.hpcenv(*request, "--", "torchrun", "sum.py").stderr
    assert user.error(*request, "--", "torchrun", "--standalone", "sum.py")["fix"] == "remove --standalone"
