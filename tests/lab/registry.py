"""A real container registry on loopback."""

import json
import os
from pathlib import Path
from typing import Self

from . import ports
from .daemons import Daemons
from .errors import LabError
from .tools import CACHE


class Registry:
    """A registry that speaks plain HTTP, with its log in `directory`/registry.

    Registries share their storage in the lab cache, so that gigabytes of layers are pushed only once.
    A test that moves a tag should therefore use a repository name of its own.
    """

    def __init__(self, directory: str | Path) -> None:
        self.directory = Path(directory).absolute()
        self._folder = self.directory / "registry"
        self._config = self._folder / "config.yml"
        self._daemons = Daemons(self._folder)

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def running(self) -> bool:
        return bool(self._daemons.running())

    @property
    def address(self) -> str:
        """127.0.0.1:PORT."""
        if not self.running:
            raise LabError(f"no registry is running in {self.directory}")
        return json.loads(self._config.read_text())["http"]["addr"]

    def start(self) -> Self:
        if self.running:
            raise LabError(f"a registry is already running in {self.directory}")
        self._folder.mkdir(parents=True, exist_ok=True)
        self._daemons.stop()  # Forgets one that crashed.
        with ports.reserved(1) as (port,):
            config = {
                "version": "0.1",
                "log": {"level": "warn"},
                "storage": {"filesystem": {"rootdirectory": str(self._storage())}},
                "http": {"addr": f"{ports.LOOPBACK}:{port}"},
            }
            self._config.write_text(json.dumps(config))  # JSON is YAML.
            try:
                self._daemons.start("registry", "docker-registry", "serve", self._config)
                self._daemons.wait_for("the registry", lambda: ports.listening(port))
            except BaseException:
                self.stop()
                raise
        return self

    def stop(self) -> None:
        """End the registry, whichever process started it."""
        self._daemons.stop()

    def _storage(self) -> Path:
        return CACHE / "registry" if os.access(CACHE, os.W_OK) else self._folder / "storage"
