"""Which options of torchrun `--distributed` refuses."""

import shlex

import pytest

from hpcenv import Resources
from hpcenv.errors import InputError
from hpcenv.launch.distributed import distributed_tasks


@pytest.mark.parametrize(
    ("nodes", "command", "fix"),
    [
        (2, "torchrun --standalone fit.py", "remove --standalone"),
        (2, "env A=b/c /env/bin/torchrun --nproc-per-node 2 -r3 --standal fit.py", "remove --standalone"),
        (2, "python -u -m torch.distributed.run --standalone -m fit", "remove --standalone"),
        (2, "bash -c 'cd src && torchrun --standalone fit.py | tee log'", "remove --standalone"),
        (2, "sh -c 'export A=1; exec \"$@\"' sh torchrun --standalone fit.py", "remove --standalone"),
        (2, "torchrun --nnodes 1 fit.py", "remove --nnodes"),
        (1, "torchrun --nnodes=2 fit.py", "remove --nnodes"),
        (2, "torchrun --nnodes=1:4 fit.py", "remove --nnodes"),
        (2, "torchrun --nnodes=3:4 --rdzv_backend=c10d --rdzv_endpoint=head fit.py", "remove --nnodes"),
        (2, "torchrun --node_rank 0 fit.py", "remove --node_rank"),
        (1, "torchrun --node-rank=1 fit.py", "remove --node_rank"),
        (2, "torchrun --master_addr 127.0.0.1 fit.py", "remove --master_addr"),
        (2, "torchrun --rdzv-endpoint=localhost:29500 fit.py", "remove --rdzv_endpoint"),
        (2, "torchrun --rdzv_backend c10d --rdzv_endpoint [::1]:0 fit.py", "remove --rdzv_endpoint and --rdzv_backend"),
        (2, "torchrun --rdzv_backend c10d fit.py", "remove --rdzv_backend"),
    ],
)
def test_options_by_which_the_nodes_cannot_meet_are_refused(nodes, command, fix):
    with pytest.raises(InputError) as refusal:
        distributed_tasks(Resources(nodes=str(nodes)), shlex.split(command))
    assert refusal.value.fix.partition(";")[0] == fix


@pytest.mark.parametrize(
    ("nodes", "command"),
    [
        (2, "torchrun fit.py --standalone --nnodes 1 --master_addr localhost"),
        (2, "torchrun -m fit --standalone"),
        (2, "torchrun --no_python ./fit --node_rank 0"),
        (2, "torchrun --nnodes 2 --master_port 1234 fit.py"),
        (2, "torchrun --nnodes 1:4 --node_rank 0 --rdzv_backend c10d --rdzv_endpoint head fit.py"),
        (2, "torchrun --master_addr localhost --rdzv_endpoint head:29500 fit.py"),
        (2, "python fit.py --launcher torchrun --standalone"),
        (2, "bash -c 'torchrun --nnodes $WORLD_SIZE --node_rank $RANK --master_addr $MASTER_ADDR fit.py'"),
        (2, "bash -c '[ $RANK = 0 ] && torchrun --standalone --nnodes 1 fit.py'"),
        (1, "torchrun --standalone fit.py"),
        (1, "torchrun --nnodes 1 --node_rank 0 --master_addr localhost fit.py"),
    ],
)
def test_other_commands_are_accepted(nodes, command):
    assert distributed_tasks(Resources(nodes=str(nodes)), shlex.split(command)) == nodes
