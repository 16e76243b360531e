"""Write a solution as a standard conda-lock.yml."""

import hashlib
import json
import warnings

import yaml

from hpcenv.redact import without_credentials
from hpcenv.spec.packages import Artifact
from hpcenv.spec.projects.conda_lock import Origin
from hpcenv.spec.recipe import Recipe


def _origin(name: str, recipe: Recipe) -> Origin:
    assert recipe.pins is not None
    conda, pip = recipe.pins.of("conda"), recipe.pins.of("pip")
    return Origin(
        name=name,
        request=recipe.pins.request,
        cuda=None if recipe.cuda == "image" else recipe.cuda,
        modules=recipe.modules,
        variables=recipe.variables,
        channels={(one.url or "").rsplit("/", 2)[0]: one.channel for one in conda if one.channel},
        built={one.name: one.built_from for one in pip if one.built_from},
        editable=tuple(one.name for one in pip if one.editable),
    )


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


def lock_text(name: str, recipe: Recipe) -> str:
    """The lock of a recipe whose pins are what was installed."""
    # Its import is slow, and warns of deprecations within conda-lock itself.
    with warnings.catch_warnings(action="ignore"):
        from conda_lock.lockfile.v1.models import LockedDependency, Lockfile, LockMeta

    solution, origin = recipe.pins, _origin(name, recipe)
    assert solution is not None
    stated = without_credentials(json.dumps(origin.model_dump(mode="json", exclude_defaults=True)))
    channels = dict.fromkeys(map(without_credentials, solution.request.channels))
    metadata = LockMeta.model_validate(
        {
            "content_hash": {solution.platform: hashlib.sha256(stated.encode()).hexdigest()},
            "channels": [{"url": url, "used_env_vars": []} for url in channels],
            "platforms": [solution.platform],
            # micromamba refuses a lock that names none.
            "sources": [recipe.name],
            "custom_metadata": {"hpcenv": stated},
        }
    )
    packages = [LockedDependency(platform=solution.platform, **_fields(package)) for package in solution.packages]
    document = Lockfile(package=packages, metadata=metadata).dict_for_output()
    return yaml.dump(document, Dumper=getattr(yaml, "CSafeDumper", yaml.SafeDumper), sort_keys=False)
