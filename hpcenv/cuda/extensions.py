"""The well-known extensions of PyTorch, and which GPUs and compiler an extension is built with."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from packaging.utils import canonicalize_name

from hpcenv.cuda import tables
from hpcenv.spec.target import Target
from hpcenv.spec.versions import at_least, major, numbers

_USUAL_COMPILER_GB = 4


@dataclass(frozen=True)
class KnownExtension:
    """A row of `package` in extensions.toml."""

    conda: str
    source: str
    generations: dict[str, list[int]] = field(default_factory=dict)
    compiles_with: str | None = None
    compiles_later: bool = False
    compiler_gb: int = _USUAL_COMPILER_GB

    def variables_for(self, gpus: Sequence[str]) -> dict[str, str]:
        """Its own variables that name the GPUs. Without them it compiles for every GPU that it knows."""
        wanted = {major(gpu) for gpu in gpus if numbers(gpu)}
        variables = {}
        for name, generations in self.generations.items():
            if known := [f"{generation}0" for generation in generations if generation in wanted]:
                variables[name] = ";".join(known)
        return variables


def known(name: str) -> KnownExtension | None:
    row = tables.table("extensions")["package"].get(canonicalize_name(name))
    return KnownExtension(**row) if row else None


def compilers_at_once(name: str, cpus: int, memory_mb: int) -> int:
    """How many of a package's files can be compiled at once with these CPUs and this memory."""
    row = known(name)
    gigabytes = row.compiler_gb if row else _USUAL_COMPILER_GB
    return max(1, min(cpus, memory_mb // (gigabytes * 1024)))


def newest_gcc(cuda: str | None) -> int:
    """The GCC to use with a CUDA's nvcc, or with none."""
    rows = tables.table("extensions")["gcc"]
    fitting = [row for row in rows if cuda is None or at_least(cuda, row["cuda"])]
    return int((fitting or rows[:1])[-1]["newest"])


def gpus_of(targets: Sequence[Target]) -> tuple[list[str], bool]:
    """The compute capabilities of the targets' NVIDIA GPUs, and whether those are all that they have."""
    with_gpus = [target for target in targets if target.has_gpu and target.vendor in (None, "NVIDIA")]
    capabilities = [target.compute_cap for target in with_gpus if target.compute_cap]
    return sorted(set(capabilities), key=numbers), bool(with_gpus) and len(capabilities) == len(with_gpus)


def architectures(targets: Sequence[Target], cuda: str) -> list[str]:
    """The entries of TORCH_CUDA_ARCH_LIST for these targets, as far as this CUDA can compile for them."""
    gpus, is_complete = gpus_of(targets)
    toolkit = tables.toolkit(cuda)
    if toolkit:
        gpus = [gpu for gpu in gpus if at_least(gpu, toolkit.oldest)]
    if not (gpus and is_complete):
        usual = tables.table("extensions")["usual_gpus"]
        if toolkit:
            usual = [gpu for gpu in usual if numbers(toolkit.oldest) <= numbers(gpu) <= numbers(toolkit.newest)]
        gpus = sorted({*gpus, *usual}, key=numbers)
    if toolkit and numbers(gpus[-1]) > numbers(toolkit.newest):
        # The driver compiles PTX for a GPU that is newer than nvcc.
        return [*(gpu for gpu in gpus if numbers(gpu) < numbers(toolkit.newest)), f"{toolkit.newest}+PTX"]
    return gpus


def runs_on(entries: Sequence[str], capability: str) -> bool:
    """Whether code for these entries of TORCH_CUDA_ARCH_LIST runs on a GPU. A name such as Ampere is trusted."""
    for entry in entries:
        if not numbers(entry):
            return True
        if at_least(capability, entry) and (major(entry) == major(capability) or entry.endswith("+PTX")):
            return True
    return False
