"""Write a solution as a standard conda-lock.yml."""

import hashlib
import warnings

import yaml

from hpcenv.provision.workshop import without_credentials
from hpcenv.spec.packages import Solution


def lock_text(solution: Solution, *, modules: tuple[str, ...]) -> str:
    # Its import is slow, and warns of deprecations within conda-lock itself.
    with warnings.catch_warnings(action="ignore"):
        from conda_lock.lockfile.v1.models import HashModel, LockedDependency, Lockfile, LockMeta

    packages = [
        LockedDependency(
            name=package.name,
            version=package.version,
            manager=package.manager,
            platform=solution.platform,
            dependencies={name: rest or "*" for name, _, rest in (line.partition(" ") for line in package.depends)},
            url=without_credentials(package.url or ""),
            hash=HashModel(md5=package.md5, sha256=package.sha256),
            category="main",
            optional=False,
        )
        for package in solution.packages
    ]
    metadata = LockMeta.model_validate(
        {
            "content_hash": {
                solution.platform: hashlib.sha256(solution.request.model_dump_json().encode()).hexdigest()
            },
            "channels": [{"url": without_credentials(url), "used_env_vars": []} for url in solution.request.channels],
            "platforms": [solution.platform],
            "sources": [],
            "custom_metadata": {"modules": " ".join(modules)} if modules else None,
        }
    )
    document = Lockfile(package=packages, metadata=metadata).dict_for_output()
    return yaml.dump(document, Dumper=getattr(yaml, "CSafeDumper", yaml.SafeDumper), sort_keys=False)
