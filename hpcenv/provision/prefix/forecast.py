"""Solve a recipe's conda and PyPI packages as `populate` would, and install nothing."""

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path

from packaging.requirements import Requirement

from hpcenv.errors import InputError
from hpcenv.provision.conda import channels
from hpcenv.provision.conda.install import install_conda
from hpcenv.provision.conda.platforms import this_platform
from hpcenv.provision.context import InstallContext
from hpcenv.provision.file_cache import key_of
from hpcenv.provision.prefix import contents
from hpcenv.provision.prefix.outline import Outline
from hpcenv.provision.prefix.populate import create_venv, no_python_error, with_constraints
from hpcenv.provision.prefix.prebuilt import candidates, same_version, solve_conda
from hpcenv.provision.pypi.solve import locate_pins, preview_pypi
from hpcenv.provision.pypi.source_facts import Metadata
from hpcenv.provision.pypi.uv import SourceBuildError, Uv
from hpcenv.spec.conda_spec import spec_name
from hpcenv.spec.packages import Artifact, Constraints, Solution
from hpcenv.spec.recipe import PlannedRecipe
from hpcenv.spec.versions import numbers


class Forecast:
    """Solves variations of one recipe. What they have in common is solved only once."""

    def __init__(self, scratch: Path, context: InstallContext) -> None:
        self._scratch, self._context = scratch, context
        self._pythons: dict[str, str] = {}
        self._conda: dict[str, list[Artifact]] = {}
        self._outlines: dict[str, Outline] = {}
        self._wheels: dict[str, list[Artifact] | InputError] = {}
        self._metadata: dict[str, Metadata] = {}
        # For a request's conda specs, the one to add for a pinned PyPI package that cannot be built beside them.
        self._prebuilt: dict[tuple[str, ...], str] = {}

    def solve(self, recipe: PlannedRecipe, constraints: Constraints, earlier: Solution | None) -> Solution:
        """The files that would be installed, less those to be built from source. It stays close to `earlier`.

        Its request has a further conda spec for each pinned PyPI package that cannot be built, and that conda has.
        """
        while True:
            recipe = self._with_prebuilt(recipe)
            try:
                return self._solve(recipe, constraints, earlier)
            except SourceBuildError as error:
                spec = same_version(error.package, recipe)
                if spec is None:
                    raise
                if not self._conda_provides(spec, with_constraints(recipe, constraints), earlier):
                    error.fix = (
                        f"{' or '.join(recipe.request.channels)} has no {spec} that goes with the other conda "
                        "packages: choose a version or a --python that has a wheel, or give the build what it lacks"
                    )
                    raise
                self._prebuilt[recipe.request.conda] = spec

    def _with_prebuilt(self, recipe: PlannedRecipe) -> PlannedRecipe:
        while spec := self._prebuilt.get(recipe.request.conda):
            recipe = recipe.with_request(conda=(*recipe.request.conda, spec))
        return recipe

    def _conda_provides(self, spec: str, recipe: PlannedRecipe, earlier: Solution | None) -> bool:
        """Whether the spec can be added, and is PyPI's package. conda's of the same name may be another project."""
        recipe = recipe.with_request(conda=(*recipe.request.conda, spec))
        try:
            conda = self._solve_conda(recipe, earlier)
        except InputError:
            return False
        uv, _ = self._uv(recipe, conda)
        provided = contents.python_distributions(uv.prefix).get(spec_name(spec))
        return provided is not None and Requirement(spec).specifier.contains(provided.version)

    def _solve(self, recipe: PlannedRecipe, constraints: Constraints, earlier: Solution | None) -> Solution:
        limited = with_constraints(recipe, constraints)
        packages = self._solve_conda(limited, earlier)
        if recipe.request.uses_pypi:
            try:
                wheels = self._solve_pypi(limited, packages, earlier)
            except SourceBuildError:
                # The build tools of an earlier day may not run on hpcenv's own Python.
                if not (recipe.request.as_of and self._install_python(limited, packages)):
                    raise
                wheels = self._solve_pypi(limited, packages, earlier)
            packages = [*packages, *wheels]
        return Solution(platform=recipe.aim.platform, request=recipe.request, packages=tuple(packages))

    def _install_python(self, recipe: PlannedRecipe, conda: Sequence[Artifact]) -> bool:
        """Install just Python and its libraries in the scratch folder. False if that is done, or cannot be."""
        key, platform = key_of([package.file for package in conda]), recipe.aim.platform
        if key in self._pythons or platform != this_platform() or recipe.venv:
            return False
        by_name, names = {package.name: package for package in conda}, ["python"]
        for name in names:
            names += sorted({*map(spec_name, by_name[name].depends)} & by_name.keys() - {*names, "pip"})
        prefix = self._scratch / f"python{len(self._pythons)}"
        prefix.mkdir()
        install_conda([by_name[name] for name in names], prefix, platform, self._context)
        self._pythons[key] = str(prefix / "bin/python")
        return True

    def older_conda_packages(
        self, recipe: PlannedRecipe, constraints: Constraints, earlier: Solution | None, error: InputError
    ) -> dict[str, str]:
        """After a conflict, the newest versions that the PyPI packages allow of what conda brought unasked.

        conda's pip brings the newest setuptools, for example, and torch 2.11 requires an older one.
        """
        limited = with_constraints(self._with_prebuilt(recipe), constraints)
        if recipe.request.exported or not recipe.request.uses_pypi:
            return {}
        conda = self._solve_conda(limited, earlier)
        suspects = set(re.findall(r"[\w-]+", error.message)) - set(map(spec_name, recipe.request.conda))
        brought = {package.name: package.version for package in conda if package.name in suspects}
        uv, _ = self._uv(limited, conda)
        present = contents.python_distributions(uv.prefix)
        if not brought.keys() & present.keys():
            return {}
        wheels, _ = preview_pypi(uv, {name: present[name] for name in present if name not in brought}, [])
        return {one.name: one.version for one in wheels if numbers(one.version) < numbers(brought.get(one.name, ""))}

    def _solve_conda(self, recipe: PlannedRecipe, earlier: Solution | None) -> list[Artifact]:
        if recipe.venv:
            return []
        request, preferred = recipe.request, earlier.of("conda") if earlier else []
        files = [package.file for package in preferred]
        key = key_of(request.conda, request.channels, candidates(recipe), recipe.aim.model_dump(), files)
        if key not in self._conda:
            self._conda[key] = solve_conda(recipe, preferred, self._context)
        return self._conda[key]

    def locate(self, recipe: PlannedRecipe, pins: Solution) -> list[Artifact]:
        """Pinned packages, with the URLs that they have at this site."""
        packages = channels.locate(pins.of("conda"), self._context)
        if not pins.of("pip"):
            return packages
        uv, _ = self._uv(recipe, [package for package in packages if package.name == "python"])
        return [*packages, *locate_pins(pins.of("pip"), uv)]

    def _solve_pypi(self, recipe: PlannedRecipe, conda: Sequence[Artifact], earlier: Solution | None) -> list[Artifact]:
        uv, outline = self._uv(recipe, conda)
        preferred = earlier.of("pip") if earlier else []
        key = key_of(str(uv.prefix), uv.request.model_dump_json(), uv.target.glibc, [old.file for old in preferred])
        while key not in self._wheels:
            try:
                wheels, lacking_extras = preview_pypi(uv, contents.python_distributions(uv.prefix), preferred)
                if not (outline and outline.complete(lacking_extras)):
                    self._wheels[key] = wheels
            except InputError as error:
                self._wheels[key] = error
        result = self._wheels[key]
        if isinstance(result, InputError):
            raise result
        return result

    def _uv(self, recipe: PlannedRecipe, conda: Sequence[Artifact]) -> tuple[Uv, Outline | None]:
        """uv, set up for an empty venv or for the outline of these conda packages."""
        key = key_of([package.file for package in conda])
        uv = Uv(self._scratch / key, recipe.request, recipe.aim, self._context, recipe.origins, metadata=self._metadata)
        if recipe.venv:
            if not uv.prefix.exists():
                create_venv(uv, recipe.needs_python)
            return uv, None
        if key not in self._outlines:
            self._outlines[key] = Outline(uv.prefix, conda, self._context)
        outline = self._outlines[key]
        if outline.python is None:
            raise no_python_error()
        return dataclasses.replace(uv, python=outline.python, stand_in=self._pythons.get(key)), outline
