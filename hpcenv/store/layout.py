"""Where each kind of state lives under HPCENV_HOME. Standard library only, for the sake of `hpcenv run`."""

import os
from pathlib import Path


class Layout:
    def __init__(self, home: Path) -> None:
        self.home = home
        self.version = home / "store.json"
        self.names = home / "environments"
        self.projects = home / "projects"
        self.records = home / "records"
        self.jobs = home / "jobs"
        self.job_summaries = self.jobs / ".summaries" / "ended.json"
        self.reports = home / "reports"
        self.benchmarks = home / "benchmarks"
        self.nodes = home / "nodes"
        self.wheels = home / "wheels"
        self.vscode = home / "vscode"
        self.code_server = self.vscode / "server"
        self.modulefiles = home / "modulefiles"

    def name_file(self, name: str) -> Path:
        return self.names / f"{name}.json"

    def project_file(self, name: str) -> Path:
        return self.projects / f"{name}.json"

    def project_sums(self, name: str) -> Path:
        return self.projects / f".{name}.sha256"

    def project_in_use(self, name: str) -> Path:
        return self.projects / f".{name}.changing"

    def interpreter(self, name: str) -> Path:
        return self.home / "interpreters" / name / "bin" / "python"

    def other_inputs(self, build_id: str) -> Path:
        return self.records / build_id / "other-inputs"

    def all_names(self) -> list[str]:
        """Raises OSError if the folder is there and cannot be read."""
        try:
            files = os.listdir(self.names)
        except FileNotFoundError:
            return []
        return sorted(file.removesuffix(".json") for file in files if file.endswith(".json") and file[0] != ".")

    def claim(self, build_id: str) -> Path:
        return self.records / build_id / "claim.json"

    def heartbeat(self, build_id: str) -> Path:
        return self.records / build_id / "under-way"

    def record(self, build_id: str) -> Path:
        return self.records / build_id / "build.json"

    def lock(self, build_id: str) -> Path:
        return self.records / build_id / "conda-lock.yml"

    def activation(self, build_id: str) -> Path:
        return self.records / build_id / "activate.sh"

    def hold_script(self, build_id: str) -> Path:
        return self.records / build_id / "hold.sh"

    def holds(self, build_id: str) -> Path:
        return self.records / build_id / "holds"

    def deciding(self, build_id: str) -> Path:
        return self.records / build_id / "deciding"

    def order(self, build_id: str) -> Path:
        return self.records / build_id / "order.json"

    def proof(self, build_id: str) -> Path:
        return self.records / build_id / "proof.json"

    def binaries(self, build_id: str) -> Path:
        return self.records / build_id / "binaries.json"

    def files(self, build_id: str) -> Path:
        return self.records / build_id / "files.json"

    def definition(self, build_id: str) -> Path:
        return self.records / build_id / "container.def"
