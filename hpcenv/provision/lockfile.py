"""Write a solution as a standard conda-lock.yml."""

import contextlib
import hashlib
import importlib
import json
import os
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import quote

import yaml

from hpcenv.redact import redacted, without_credentials
from hpcenv.spec.packages import Artifact, Solution
from hpcenv.spec.project_link import LockedSource
from hpcenv.spec.projects import lock_paths
from hpcenv.spec.projects.conda_lock import SOURCE_KEY, Origin
from hpcenv.spec.recipe import Recipe


def _fields(package: Artifact) -> dict[str, object]:
    url = without_credentials(package.url or "")
    return {
        "name": package.name,
        "version": package.version,
        "manager": package.manager,
        "dependencies": {name: rest or "*" for name, _, rest in (line.partition(" ") for line in package.depends)},
        "url": url,
        # As conda-lock does, since other readers need some hash.
        "hash": {"md5": package.md5, "sha256": package.sha256 or package.commit or ""},
        "source": {"type": "url", "url": url} if package.commit or package.editable else None,
        "category": "main",
        "optional": False,
    }


def load_models() -> None:
    """Import conda-lock's models, which is slow, and warns of deprecations within conda-lock itself."""
    with warnings.catch_warnings(action="ignore"):
        importlib.import_module("conda_lock.lockfile.v1.models")


@contextlib.contextmanager
def loading_models() -> Iterator[None]:
    """Import the models during a block in which this process only waits for others."""
    with ThreadPoolExecutor(1) as pool:
        pool.submit(load_models)
        yield


def lock_text(
    name: str,
    recipe: Recipe,
    solution: Solution,
    *,
    source: LockedSource | None = None,
    folder: Path | None = None,
    urls: Sequence[str] = (),
) -> str:
    """A project's own lock has its `source`, and gives the `urls` of the user's files from its `folder`."""
    if folder:
        solution = solution.replace(packages=tuple(_as_its_source(package, folder) for package in solution.packages))
    load_models()
    from conda_lock.lockfile.v1.models import LockedDependency, Lockfile, LockMeta

    conda, pip = solution.of("conda"), solution.of("pip")
    origin = Origin(
        name=name,
        request=solution.request,
        cuda=None if recipe.cuda == "image" else recipe.cuda,
        modules=recipe.modules,
        variables=recipe.public().variables,
        channels={(package.url or "").rsplit("/", 2)[0]: package.channel for package in conda if package.channel},
        built={package.name: package.built_from for package in pip if package.built_from},
        editable=tuple(package.name for package in pip if package.editable),
    )
    origin_json = json.dumps(redacted(origin.model_dump(mode="json", exclude_defaults=True)))
    if folder:
        origin_json = lock_paths.relative(origin_json, folder, urls)
    own = {"hpcenv": origin_json} | ({SOURCE_KEY: source.model_dump_json(exclude_defaults=True)} if source else {})
    channels = dict.fromkeys(map(without_credentials, solution.request.channels))
    metadata = LockMeta(
        content_hash={solution.platform: hashlib.sha256(origin_json.encode()).hexdigest()},
        channels=[{"url": url, "used_env_vars": []} for url in channels],
        platforms=[solution.platform],
        # micromamba refuses a lock that names none.
        sources=[source.file if source else recipe.name],
        custom_metadata=own,
    )
    packages = [LockedDependency(platform=solution.platform, **_fields(package)) for package in solution.packages]
    document = Lockfile(package=packages, metadata=metadata).dict_for_output()
    text = yaml.dump(document, Dumper=getattr(yaml, "CSafeDumper", yaml.SafeDumper), sort_keys=False)
    if folder:
        local = [package.url for package in solution.packages if package.editable and package.url]
        text = lock_paths.relative(text, folder, [*urls, *local])
    return text


def _as_its_source(package: Artifact, folder: Path) -> Artifact:
    """A wheel that was built from the user's files is in this user's store, so a project's lock names the files."""
    if not package.built_from:
        return package
    source = package.built_from.partition(", ")[0]
    path = os.path.relpath(os.path.realpath(source), folder) if os.path.isabs(source) else "."
    return package.replace(url=f"file:./{quote(path)}", sha256=None, built_from="the project's files")
