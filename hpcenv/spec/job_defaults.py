"""The variables that a job gets unless the user has set them: compile caches and offline switches."""

from pathlib import Path

from hpcenv.spec.model import Model


class Default(Model):
    name: str
    value: str
    """For a cache, the name of its folder."""
    unless: tuple[str, ...] = ()
    """Other variables with which a user makes the same choice."""


class JobDefaults(Model):
    cache_root: Path = Path("/tmp")
    """The folder on each node in which the user's folder of caches is made."""
    caches: tuple[Default, ...] = ()
    switches: tuple[Default, ...] = ()
    step_options: tuple[str, ...] = ()
    """The resources of the step that makes that folder on a job's other nodes."""


COMPILE_CACHES = (
    Default(name="TRITON_CACHE_DIR", value="triton", unless=("TRITON_HOME",)),
    Default(name="TORCHINDUCTOR_CACHE_DIR", value="inductor"),
    Default(name="CUDA_CACHE_PATH", value="cuda"),
)

# They are set in this order, so each comes before any that is in its `unless`.
OFFLINE_SWITCHES = (
    # Older releases of transformers and datasets read only their own switch.
    Default(name="TRANSFORMERS_OFFLINE", value="1", unless=("HF_HUB_OFFLINE",)),
    Default(name="HF_DATASETS_OFFLINE", value="1", unless=("HF_HUB_OFFLINE",)),
    Default(name="HF_HUB_OFFLINE", value="1"),
    Default(name="WANDB_MODE", value="offline", unless=("WANDB_DISABLED",)),
    Default(name="COMET_START_ONLINE", value="0", unless=("COMET_MODE",)),
    Default(name="NEPTUNE_MODE", value="offline"),
    Default(name="CLEARML_OFFLINE_MODE", value="1"),
)
