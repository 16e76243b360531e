"""A recipe: what a user wants, as a conda and pip environment or as a container image."""

from pathlib import Path
from typing import Literal

from pydantic import PositiveInt, ValidationError, model_validator

from hpcenv import folders
from hpcenv.errors import InputError, suggest
from hpcenv.spec.document import Document
from hpcenv.spec.environment_file import read_environment
from hpcenv.spec.model import FormatVersion, Line, Model, VariableName
from hpcenv.spec.packages import Aim, Framework, PipRequirement, Request, Solution, framework_among

Kind = Literal["conda", "container"]
CudaSource = Literal["conda", "pip", "modules", "image"]


class _Common(Model):
    description: str = ""
    image: Line | None = None
    registry: Line | None = None
    download_mb: PositiveInt | None = None
    framework: Framework | None = None
    cuda: CudaSource | None = None
    modules: tuple[Line, ...] = ()
    variables: dict[VariableName, Line] = {}


class RecipeFile(_Common):
    """A recipe as it is written."""

    format: FormatVersion = 1
    name: Line | None = None
    environment: Line | None = None
    channels: tuple[Line, ...] = ()
    conda: tuple[Line, ...] = ()
    pip: tuple[PipRequirement, ...] = ()

    @model_validator(mode="after")
    def _is_one_kind(self) -> "RecipeFile":
        if bool(self.image) == bool(self.environment or self.conda or self.pip):
            raise ValueError("a recipe needs either `image`, or packages under `environment`, `conda` or `pip`")
        if self.cuda not in ((None, "image") if self.image else (None, "conda", "pip", "modules")):
            raise ValueError("`cuda` is `image` in a container recipe, and `conda`, `pip` or `modules` in others")
        return self


class Recipe(_Common):
    """A recipe with the files that it refers to read in."""

    name: str
    request: Request | None = None
    pins: Solution | None = None
    aim: Aim | None = None

    @property
    def kind(self) -> Kind:
        return "container" if self.image else "conda"


def recipe_files() -> dict[str, Path]:
    return folders.named_files("recipes")


def load_recipe(source: str | Path) -> Recipe:
    """The recipe with this name, or the recipe or environment.yml at this path."""
    known = recipe_files()
    path = known.get(str(source)) or Path(source)
    if not path.exists():
        if len(path.parts) > 1 or path.suffix in (".yml", ".yaml", ".txt"):
            raise InputError(f"there is no file {source}", fix="check the path")
        raise InputError(
            f"there is no recipe {str(source)!r}",
            fix=suggest(str(source), known, otherwise=f"give a file, or one of: {', '.join(sorted(known))}"),
        )
    document = Document.read(path)
    if not document.data:
        raise InputError(f"{path} is empty", fix="check that this is the right file, and that it was saved")
    if "dependencies" in document.data:
        environment, request = read_environment(document)
        name = environment.name or (path.absolute().parent.name if path.stem == "environment" else path.stem)
        return _complete(Recipe(name=name, request=request, variables=environment.variables), path)

    file = document.validate(RecipeFile)
    recipe = Recipe(name=file.name or path.stem, **{key: getattr(file, key) for key in _Common.model_fields})
    if file.image:
        return recipe
    base, variables, environment_path = Request(), file.variables, None
    if file.environment:
        environment_path = _environment_path(document, file.environment)
        environment, base = read_environment(Document.read(environment_path))
        variables = environment.variables | variables
    request = Request(channels=file.channels or base.channels, conda=base.conda + file.conda, pip=base.pip + file.pip)
    return _complete(recipe.model_copy(update={"request": request, "variables": variables}), environment_path)


def _environment_path(document: Document, name: str) -> Path:
    beside = document.path.parent / name
    found = beside if beside.is_file() else folders.find(f"envs/{name}/environment.yml")
    if found is None:
        known = [path.parent.name for top in folders.search_path() for path in top.glob("envs/*/environment.yml")]
        fix = suggest(name, known, otherwise="give the path of an environment.yml, relative to the recipe")
        raise document.error(("environment",), f"there is no environment file {name!r}", fix=fix)
    return found


def _complete(recipe: Recipe, environment_path: Path | None) -> Recipe:
    """Add the framework that the packages imply, and the pins that lie beside the environment file."""
    assert recipe.request is not None
    pins = None
    if environment_path and (path := environment_path.with_name("pins.json")).is_file():
        try:
            pins = Solution.model_validate_json(path.read_bytes())
        except ValidationError:
            raise InputError(f"{path} is not a pins file that this hpcenv reads", fix="delete it") from None
    framework = recipe.framework or framework_among(recipe.request.named_versions())
    return recipe.model_copy(update={"framework": framework, "pins": pins})
