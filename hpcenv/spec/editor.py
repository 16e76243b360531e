"""What a job needs to start VS Code."""

from pathlib import Path

from hpcenv.spec.model import Model


class CodeServer(Model):
    """An installed code-server. With an `archive`, the other paths are inside that."""

    archive: Path | None = None
    node: Path
    entry: Path


class Editor(Model):
    server: CodeServer
    folder: Path
    """The folder to open."""
    python: Path | None
    user_data: Path
    """Holds the settings and extensions that outlast a job."""
