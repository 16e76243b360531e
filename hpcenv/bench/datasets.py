"""The data sets: their shapes, and how to recognise a folder that holds one."""

from dataclasses import dataclass
from pathlib import Path

from hpcenv.errors import InputError


@dataclass(frozen=True)
class DataSet:
    channels: int
    side: int | None
    """None for photographs, which are cut to the model's size."""
    classes: int
    layouts: tuple[tuple[str, ...], ...]
    """For each way in which it is published, patterns that must all match."""
    needs: tuple[str, ...] = ()
    """The packages that read it."""


_IDX = tuple(f"{split}-{kind}*ubyte*" for split in ("train", "t10k") for kind in ("images", "labels"))
DATA_SETS = {
    "mnist": DataSet(1, 28, 10, (_IDX,)),
    "fashion-mnist": DataSet(1, 28, 10, (_IDX,)),
    "cifar10": DataSet(3, 32, 10, (("data_batch_1", "test_batch"), ("data_batch_1.bin", "test_batch.bin"))),
    "flowers": DataSet(3, None, 102, (("jpg", "imagelabels.mat", "setid.mat"),), needs=("pillow", "scipy")),
    "imagenet": DataSet(3, None, 1000, (("train/*/", "val/*/"),), needs=("pillow",)),
}


def locate(folder: Path, name: str | None) -> tuple[str, Path]:
    """Find a data set in a folder or one level below it. Returns its name and the folder that holds its files."""
    if not folder.is_dir():
        raise InputError(f"--data-dir {folder}: there is no such folder", fix="give the folder of the unpacked data")
    # Fashion-MNIST's files have the same names as MNIST's, so only the folder's name tells them apart.
    guess = "fashion-mnist" if "fashion" in str(folder).lower() else "mnist"
    names = [name] if name else [guess, *(other for other in DATA_SETS if "mnist" not in other)]
    for place in [folder, *sorted(filter(Path.is_dir, folder.iterdir()))[:20]]:
        for candidate in names:
            for layout in DATA_SETS[candidate].layouts:
                if all(any(place.glob(pattern)) for pattern in layout):
                    return candidate, place
    needs = "; ".join(f"{candidate} needs {', '.join(DATA_SETS[candidate].layouts[0])}" for candidate in names)
    raise InputError(f"{folder} does not hold {name or 'a known data set'}", fix=f"check the folder: {needs}")
