"""Files of pretrained models, fetched once into the cache. HF_ENDPOINT, HF_TOKEN and HF_HUB_OFFLINE apply."""

import logging
import re
from pathlib import Path

from hpcenv.errors import HpcenvError, InputError
from hpcenv.provision.context import InstallContext


def is_name(text: str) -> bool:
    return bool(re.fullmatch(r"[A-Za-z0-9][\w-]*(\.[\w-]+)*/\w[\w-]*(\.[\w-]+)*", text, re.ASCII))


def fetch(model: str, file: str, context: InstallContext) -> Path:
    path = context.cache / "models" / model / file
    if path.is_file():
        return path
    from huggingface_hub import errors, hf_hub_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    disable_progress_bars()
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        with context.progress.task(f"fetching {file} of {model}"):
            return Path(hf_hub_download(model, file, local_dir=path.parent))
    except (errors.RepositoryNotFoundError, errors.RemoteEntryNotFoundError, errors.HFValidationError):
        raise InputError(
            f"the hub has no {file} for {model}, and there is no such path here",
            fix="check the name; a model that is gated needs HF_TOKEN",
        ) from None
    except Exception as error:
        if isinstance(error, OSError) and error.errno:
            raise
        # It lets its HTTP client's own errors through.
        raise HpcenvError(
            f"cannot fetch {file} of {model}: {str(error).strip().partition(chr(10))[0]}",
            fix="check the name and the network; or download the model elsewhere, and give --model its folder",
        ) from None
