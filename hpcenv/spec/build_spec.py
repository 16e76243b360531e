"""An order: all that is needed to make a build, here or in a job. Kept with the build, it can make it again."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from hpcenv.redact import without_credentials
from hpcenv.spec.model import FormatVersion, Model
from hpcenv.spec.recipe import Recipe
from hpcenv.spec.resources import Resources
from hpcenv.spec.target import Target


@dataclass(frozen=True)
class ImageSource:
    """An image as it was asked for, and where it will really come from."""

    uri: str
    location: str
    plain_http: bool
    digest: str | None = None
    size: int | None = None
    allowance: int | None = None
    """The recipe's guess, for when the registry does not give the size."""


class BuildSpec(Model):
    """A settled recipe, and the name to publish its build under."""

    format: FormatVersion = 1
    name: str
    recipe: Recipe
    source: ImageSource | None = None
    """The image to pull or, if the recipe has packages too, to put them on. Without it, `image` is a file."""
    definition: Path | None = None
    plain_http: bool = False
    bundle: Path | None = None
    pack: bool = False
    targets: tuple[Target, ...] = ()
    ignore_misfit: bool = False
    finish_with: Resources | None = None
    """The job that finishes a build for another architecture."""
    afresh: bool = False
    """Take the newest versions, not those of the build that has the name."""
    fingerprints: tuple[str, ...] = ()
    """Of the files and folders that go into it."""
    same_as: str | None = None
    """The `inputs` of the build that this one is to stand in for."""

    @property
    def inputs(self) -> str:
        about = {"name", "description", "download_mb", "origins", "notes"}
        text = self.recipe.model_dump_json(exclude=about, exclude_defaults=True) + "packed" * self.pack
        return self.same_as or hashlib.sha256("".join([text, *self.fingerprints]).encode()).hexdigest()

    def text(self) -> str:
        """For keeping, and so with no password."""
        done = self.model_copy(update={"bundle": None, "afresh": False, "same_as": self.inputs})
        return without_credentials(done.model_dump_json())
