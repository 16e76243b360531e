"""What jobs have seen of each node."""

import contextlib
from pathlib import Path
from urllib.parse import quote, unquote

from hpcenv.errors import HpcenvError
from hpcenv.spec.target import NodeHistory, Observation
from hpcenv.store import files
from hpcenv.store.layout import Layout

_KEPT = 20


class Observations:
    def __init__(self, layout: Layout) -> None:
        self._folder = layout.nodes

    def _file(self, node: str) -> Path:
        return self._folder / f"{quote(node, safe='')}.json"

    def history(self, node: str) -> NodeHistory:
        with contextlib.suppress(HpcenvError):
            return files.load(self._file(node), NodeHistory, fix="")
        return NodeHistory()

    def add(self, observation: Observation) -> None:
        """Keep the latest, and the last that saw a driver however many have failed since."""
        every = (*self.history(observation.node).observations, observation)
        sound = [one for one in every if one.driver][-1:]
        kept = [one for one in every[:-_KEPT] if one in sound] + list(every[-_KEPT:])
        files.save(self._file(observation.node), NodeHistory(observations=tuple(kept)))

    def known(self) -> dict[str, Observation]:
        nodes = (unquote(path.stem) for path in self._folder.glob("[!.]*.json"))
        return {node: facts for node in nodes if (facts := self.history(node).known())}
