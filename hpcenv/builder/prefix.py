"""Make a conda environment or a venv, as a folder or packed, and check that it works."""

import contextlib
import dataclasses
from concurrent.futures import ThreadPoolExecutor

from hpcenv.builder.extension import ExtensionBuilder
from hpcenv.builder.mend import BrokenFrameworkError
from hpcenv.builder.source import SourceBuilder
from hpcenv.cuda import needs
from hpcenv.errors import HpcenvError
from hpcenv.files import delete_tree
from hpcenv.planner.earlier import earlier_recipe, kept_versions
from hpcenv.planner.fit import check_fit, first_failure
from hpcenv.planner.steps import check_spec
from hpcenv.progress import Progress
from hpcenv.provision import lockfile, modules, space
from hpcenv.provision.conda.platforms import this_platform
from hpcenv.provision.context import InstallContext
from hpcenv.provision.prefix import bytecode, contents, integrity, libstdcxx, package_cache, paths, squashfs
from hpcenv.provision.prefix.finish import describe_build, mark_managed, post_link_scripts, protect_venv
from hpcenv.provision.prefix.populate import populate
from hpcenv.spec.build import Build, Pack
from hpcenv.spec.build_spec import PackageSpec
from hpcenv.spec.packages import Solution
from hpcenv.spec.proof import Proof
from hpcenv.spec.resources import Resources
from hpcenv.store import files
from hpcenv.verify.binaries import record_binaries
from hpcenv.verify.imports import check_imports, check_imports_in_job, observed_requirements, raise_on_failure
from hpcenv.verify.proof import plan_for_new
from hpcenv.workspace import Workspace


@dataclasses.dataclass(frozen=True)
class PrefixBuilder:
    spec: PackageSpec
    workspace: Workspace
    source_jobs: Resources | None = None

    def build(self, draft: Build, context: InstallContext) -> Build:
        if draft.modules:
            variables = modules.variables(draft.modules)
            context = dataclasses.replace(context, variables=variables, modules=draft.modules.load)
        if draft.pack:
            return self._build_packed(draft, draft.pack, context)
        build, _ = self.fill(draft, context)
        paths.warn_of_shell_scripts(build.path, context.progress)
        return build

    def _check_and_record(self, build: Build, solution: Solution, context: InstallContext) -> None:
        def record() -> None:
            integrity.save(self.workspace.layout.files(build.id), build.path, _seal(build, context))
            self.save_lock(solution, build)

        if self.spec.finish_with:
            # That job runs the post-link scripts, which change files.
            self.check(build, solution)
            record()
        else:
            # The import takes one core for seconds, and recording takes another.
            with ThreadPoolExecutor(1) as pool:
                recording = pool.submit(record)
                try:
                    self.check(build, solution)
                except HpcenvError:
                    # A fault in the files is the better explanation.
                    recording.result()
                    raise
                recording.result()

    def _build_packed(self, draft: Build, pack: Pack, context: InstallContext) -> Build:
        recipe = self.spec.recipe
        with (
            squashfs.node_local_context(squashfs.private_folder(pack), context) as local,
            squashfs.mksquashfs(pack, recipe.aim.platform, local, use_conda=self.workspace.site.conda) as program,
        ):
            draft.path.mkdir()
            if recipe.pins:
                # Compressed, it is about as large as its packages were.
                size = sum(package.size or 0 for package in recipe.pins.packages)
                space.require([space.Need(pack.image.parent, size, "the image", "storage.builds")])
            build, solution = self.fill(draft, local)
            build = squashfs.squash(build, pack, program, local)
        # With the folder gone, the check tests the image and the way into it.
        delete_tree(build.path)
        self.check(build, solution)
        self.save_lock(solution, build)
        return build

    def fill(self, draft: Build, context: InstallContext) -> tuple[Build, Solution]:
        """Install into the draft's folder. Start again if cached files were deleted or changed."""
        # conda's cache and uv's may each need a retry.
        for _ in range(3):
            try:
                return self._attempt(draft, context)
            except package_cache.CorruptCacheError as error:
                context.progress.warn(f"{error.message}, so they are being fetched again")
                delete_tree(draft.path)
                draft.path.mkdir()
        return self._attempt(draft, context)

    def _attempt(self, draft: Build, context: InstallContext) -> tuple[Build, Solution]:
        try:
            with lockfile.loading_models():
                build, solution = self._install(draft, context)
            if draft.pack or self.spec.recipe.image:
                _seal(build, context)
            else:
                self._check_and_record(build, solution, context)
        except package_cache.CorruptCacheError:
            raise
        except HpcenvError:
            # A corrupt file may be why it failed.
            with contextlib.suppress(OSError, ValueError):
                packages = contents.installed_packages(draft.path)
                package_cache.check_files(draft.path, packages, integrity.make_read_only(draft.path), context)
            raise
        if build.is_venv:
            protect_venv(build.path)
        return build, solution

    def _install(self, draft: Build, context: InstallContext) -> tuple[Build, Solution]:
        recipe, earlier = self.spec.recipe, earlier_recipe(self.spec, self.workspace)
        extensions = ExtensionBuilder(recipe, self.spec.targets, draft, self.source_jobs, self.workspace)
        sources = SourceBuilder(recipe, earlier, draft, self.source_jobs, self.workspace, context, extensions)
        solution = populate(
            draft.path,
            recipe,
            context,
            earlier=self.earlier_solution(),
            constraints=self.spec.constraints,
            solved=self.spec.solved,
            accept=self._refuse_misfit,
            build_wheel=sources.wheel,
            extensions=extensions,
        )
        build = describe_build(draft, recipe, solution)
        mark_managed(build)
        if solution.of("pip"):
            libstdcxx.load_first(build.path)
        if build.python and solution.platform == this_platform():
            bytecode.add_bytecode(build.path, contents.installed_packages(build.path), context)
        elif build.pack and (scripts := post_link_scripts(build.path)):
            context.progress.warn(f"the post-link scripts of {', '.join(scripts)} cannot run on this architecture")
        return build, solution

    def earlier_solution(self) -> Solution | None:
        return kept_versions(self.spec, self.workspace)

    def _refuse_misfit(self, solution: Solution) -> None:
        """Judge what is about to be downloaded, in case the planner could not foresee it."""
        check_spec(self.spec.replace(solved=solution), Workspace(self.workspace.site), gpu=False)

    def check(self, build: Build, solution: Solution | None) -> None:
        """Fail unless the framework imports, its CUDA libraries load, and what it really needs fits some target.

        What is found of the other packages is stored as the build's proof.
        """
        if not build.python:
            self.workspace.proofs.save(build, Proof())
            return
        spec, recipe, progress = self.spec, self.spec.recipe.replace(pins=solution), self.workspace.progress
        imports = plan_for_new(build, recipe, self.workspace)
        if spec.finish_with:
            result = check_imports_in_job(build, spec.finish_with, self.workspace, imports)
        else:
            result = check_imports(build, self.workspace.context, imports)
        proof = result.proof()
        try:
            raise_on_failure(result, progress)
        except HpcenvError as error:
            if result.failed("import") and recipe.foreign and recipe.request.pip and not recipe.request.as_of:
                error.fix += "; for an old project, --as-of DATE takes only the PyPI packages that existed then"
            raise BrokenFrameworkError(error, proof, build.packages) from None
        result.packages.report(progress)
        observed, foreseen = observed_requirements(result), needs.of_recipe(spec.recipe)
        misfits = [target for target in spec.targets if first_failure(observed, target, gpu=build.gpu)]
        if recipe.framework and all(first_failure(foreseen, target, gpu=build.gpu) for target in misfits):
            # The planner has warned of these already.
            progress = Progress()
        check_fit(build.name, observed, spec.targets, progress, gpu=build.gpu, refuse=not spec.ignore_misfit)
        self.workspace.proofs.save(build, proof)
        record_binaries(build, result.probes["binaries"], imports.named, spec.targets, self.workspace)

    def save_lock(self, solution: Solution, build: Build) -> None:
        """Store the spec, with what was installed as its pins, and the lock."""
        recipe, layout = self.spec.recipe.replace(pins=solution), self.workspace.layout
        files.write_atomically(layout.order(build.id), self.spec.replace(recipe=recipe).text())
        if build.kind == "container":
            recipe = recipe.replace(modules=())
        files.write_atomically(layout.lock(build.id), lockfile.lock_text(build.name, recipe, solution))


def _seal(build: Build, context: InstallContext) -> integrity.Stats:
    """Make the files read-only, and check that they are what their packages say."""
    packages, stats = contents.installed_packages(build.path), integrity.make_read_only(build.path)
    contents.check_no_overwrites(build.path, packages)
    package_cache.check_files(build.path, packages, stats, context)
    return stats
