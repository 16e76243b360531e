"""Programs that fail on a real GPU, and the row of the catalogue that explains each."""

from typing import NamedTuple


class Failure(NamedTuple):
    framework: str
    cause: str
    program: str


HIDE_GPUS = "import os; os.environ['CUDA_VISIBLE_DEVICES'] = ''\n"

FORK = """\
import torch
class Data(torch.utils.data.Dataset):
    def __len__(self): return 2
    def __getitem__(self, index): return torch.ones(1).cuda()
torch.ones(1).cuda()
list(torch.utils.data.DataLoader(Data(), num_workers=1, multiprocessing_context='fork'))
"""
FLOAT32_ATTENTION = """\
import torch
x = torch.ones(1, 2, 8, 64, device='cuda')
with torch.backends.cuda.sdp_kernel(enable_math=False, enable_mem_efficient=False):
    torch.nn.functional.scaled_dot_product_attention(x, x, x)
"""
TWO_RANKS_ON_ONE_GPU = """\
import os, subprocess, sys, torch
if 'RANK' not in os.environ:
    launcher = [sys.executable, '-m', 'torch.distributed.run', '--master_addr=127.0.0.1', '--nproc_per_node=2']
    sys.exit(subprocess.call([*launcher, __file__]))
torch.distributed.init_process_group('nccl')
torch.distributed.all_reduce(torch.ones(1, device='cuda:0'))
"""
BAD_INDEX = "import torch; torch.nn.Embedding(4, 2).cuda()(torch.tensor([9]).cuda()).sum().item()"

FAILURES = {
    "torch-memory": Failure("torch", "gpu-out-of-memory", "import torch; torch.empty(2**40, device='cuda')"),
    "torch-index": Failure("torch", "gpu-bad-index", BAD_INDEX),
    "torch-ordinal": Failure("torch", "gpu-ordinal", "import torch; torch.ones(1, device='cuda:63')"),
    "torch-hidden": Failure("torch", "no-gpu-visible", f"{HIDE_GPUS}import torch; torch.ones(1).cuda()"),
    "torch-fork": Failure("torch", "cuda-after-fork", FORK),
    "torch-attention": Failure("torch", "attention-kernel", FLOAT32_ATTENTION),
    "torch-same-gpu": Failure("torch", "nccl-duplicate-gpu", TWO_RANKS_ON_ONE_GPU),
    "jax-memory": Failure(
        "jax", "gpu-out-of-memory", "import jax.numpy as np; np.ones((2**19, 2**19)).block_until_ready()"
    ),
    "jax-hidden": Failure("jax", "cuda-sees-no-gpu", f"{HIDE_GPUS}import jax; jax.devices()"),
    "jax-hidden-needed": Failure("jax", "cuda-sees-no-gpu", f"{HIDE_GPUS}import jax; jax.devices('gpu')"),
}


def assert_is_explained(name, causes):
    """`causes` are the ids of the findings."""
    assert causes[:1] == [FAILURES[name].cause]
    # With no GPU in sight, JAX wrongly says that its CUDA plugin is not installed.
    assert "jax-on-cpu" not in causes
