"""What a machine with a GPU printed, saved as fixtures. tests/cuda/test_gpu_captures.py reads them again."""

import csv
import re
import socket
from pathlib import Path

from hpcenv.cuda.smi import read_file

# The other formats are compared with this one, which is read here without hpcenv.
REFERENCE = "nvidia-smi.csv"
FORMATS = {
    REFERENCE: ["--query-gpu=name,uuid,memory.total,driver_version", "--format=csv"],
    "nvidia-smi.xml": ["-q", "-x"],
    "nvidia-smi-query.txt": ["-q"],
    "nvidia-smi-table.txt": [],
    "nvidia-smi-list.txt": ["-L"],
}
UUID = re.compile(r"\b(GPU|MIG)-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\b")
SERIAL = re.compile(r"(?i)((?:serial[ _number]*|pdi|gpu_fabric_guid|fabric guid|cluster_?uuid) *[:>] ?)(?!N/A)[\w-]+")
PROCESS_NAME = re.compile(r"(<process_name>|\n +Name +: )[^<\n]*")


def reference_rows(text):
    return list(csv.DictReader(text.splitlines(), skipinitialspace=True))


class Captures:
    """Saves text without the machine's name, its folders, or its cards' serial numbers."""

    def __init__(self, folder, private_folders):
        self.folder = folder
        self.private_folders = sorted(private_folders.items(), key=lambda item: -len(str(item[1])))
        self.uuids = {}

    def save(self, name, text):
        for label, path in self.private_folders:
            if Path(path) != Path("/"):
                text = re.sub(rf"{re.escape(str(path))}(?![\w.-])", f"/{label}", text)
        for host in (socket.gethostname(), socket.gethostname().partition(".")[0]):
            text = re.sub(rf"(?<![\w<./-]){re.escape(host)}(?![\w-])", "node", text)
        text = PROCESS_NAME.sub(r"\1python", SERIAL.sub(r"\g<1>0", UUID.sub(self._numbered, text)))
        file = self.folder / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)

    def save_folder(self, name, folder, leaving_out=()):
        """Save a job's facts and logs."""
        for file in sorted(folder.rglob("*")):
            is_wanted = file.suffix in (".json", ".log", ".txt", ".status", ".err", ".out") or file.name == "entered"
            if is_wanted and file.is_file() and file.name not in leaving_out:
                self.save(Path(name, file.relative_to(folder)), file.read_text(errors="replace"))

    def _numbered(self, match):
        number = self.uuids.setdefault(match[0], len(self.uuids) + 1)
        return f"{match[1]}-00000000-0000-0000-0000-{number:012}"


def assert_agrees_with_reference(file):
    """hpcenv reads from `file` the cards that nvidia-smi's CSV lists."""
    rows = reference_rows((file.parent / REFERENCE).read_text())
    found = read_file(file)
    assert found.failure is None
    assert len(found.gpus) == len(rows)
    if file.name != "nvidia-smi-list.txt":
        assert found.driver_version == rows[0]["driver_version"]
    for gpu, row in zip(found.gpus, rows, strict=True):
        if gpu.name_truncated:
            assert row["name"].startswith(gpu.name.rstrip(".\N{HORIZONTAL ELLIPSIS}"))
        else:
            assert gpu.name == row["name"]
        if file.name != "nvidia-smi-table.txt":
            assert gpu.uuid == row["uuid"]
        memory = row["memory.total [MiB]"]
        if file.name != "nvidia-smi-list.txt" and memory.endswith(" MiB") and not gpu.mig_enabled:
            assert f"{gpu.memory_total_mib} MiB" == memory
