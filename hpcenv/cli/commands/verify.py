"""Commands that judge environments, nodes and failures."""

from typing import Annotated, Any, Literal

import typer

import hpcenv
from hpcenv.cli import views
from hpcenv.cli.options import (
    AtOnce,
    Binds,
    Deadline,
    DeviceChoice,
    EnvironmentName,
    Image,
    JsonFlag,
    Local,
    Modules,
    Prefix,
    Site,
    Yes,
    environments,
    slurm_flags,
    target_flags,
)
from hpcenv.cli.terminal import confirm, progress

app = typer.Typer()


@app.command()
@slurm_flags
@target_flags
def check(
    subject: Annotated[
        str,
        typer.Argument(
            metavar="NAME|RECIPE|FILE", help="Or an environment's folder, or an image.", autocompletion=environments
        ),
    ],
    *,
    resources: "hpcenv.Resources",
    target: "hpcenv.Target | None",
    modules: Modules = None,
    site: Site = None,
    as_json: JsonFlag = False,
) -> None:
    """Judge whether a stack fits the GPUs, with no GPU and no job."""
    result = hpcenv.check(
        subject, resources=resources, target=target, modules=modules or (), site=site, progress=progress
    )
    views.show(result, views.verify.fit, as_json=as_json)
    raise typer.Exit(0 if result.ok else 1)


@app.command()
@slurm_flags
def verify(
    names: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[NAME]...", help="With none: the active one, or all that suit.", autocompletion=environments
        ),
    ] = None,
    *,
    resources: "hpcenv.Resources",
    prefix: Prefix = None,
    image: Image = None,
    local: Annotated[bool, typer.Option("--local", help="Run on this machine, not as a job.")] = False,
    full: Annotated[bool, typer.Option("--full", help="Train for 10 epochs on all of Fashion-MNIST.")] = False,
    each_node: Annotated[bool, typer.Option("--each-node", help="One job on every node that suits.")] = False,
    at_once: AtOnce = 8,
    deadline: Deadline = 30,
    yes: Yes = False,
    junit: Annotated[str | None, typer.Option("--junit", metavar="FILE", help="Also write JUnit XML.")] = None,
    binds: Binds = None,
    site: Site = None,
    as_json: JsonFlag = False,
) -> None:
    """Prove in a job that environments train, on the GPU if one is requested."""
    result = hpcenv.verify_environments(
        names or (),
        prefix=prefix,
        image=image,
        resources=resources,
        local=local,
        full=full,
        binds=binds or (),
        each_node=each_node,
        at_once=at_once,
        deadline=deadline,
        confirm=None if yes else confirm,
        junit=junit,
        site=site,
        progress=progress,
    )
    views.show(result, views.verify.verification, as_json=as_json)
    raise typer.Exit(0 if result.ok else 1)


@app.command()
def explain(
    source: Annotated[str, typer.Argument(metavar="JOB|FILE", help="A job's id or folder, a log, or a bundle.")],
    bundle: Annotated[
        str | None, typer.Option("--bundle", metavar="FILE", help="Also write one redacted file for a support ticket.")
    ] = None,
    site: Site = None,
    as_json: JsonFlag = False,
) -> None:
    """Say why a job failed or does not start, and what to do."""
    views.show(
        hpcenv.explain(source, bundle=bundle, site=site, progress=progress), views.explain.explanation, as_json=as_json
    )


@app.command()
def gpus(
    source: Annotated[
        str | None, typer.Option("--from", metavar="FILE", help="Read saved nvidia-smi output; - is standard input.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """List this node's NVIDIA GPUs, and anything wrong with them."""
    inventory = hpcenv.gpus(source)
    views.show(inventory, views.verify.gpus, as_json=as_json)
    raise typer.Exit(1 if inventory.problems else 0)


@app.command()
@slurm_flags
def classify(
    name: EnvironmentName,
    images: Annotated[list[str], typer.Argument(metavar="IMAGE...", help="JPEG or PNG files.")],
    *,
    resources: "hpcenv.Resources",
    model: Annotated[
        str, typer.Option(metavar="NAME|PATH", help="On the hub, in a folder, or a saved model of your own.")
    ] = "timm/resnet18.a1_in1k",
    labels: Annotated[str | None, typer.Option(metavar="FILE|imagenet", help="A label on each line.")] = None,
    top: Annotated[int, typer.Option(metavar="N", min=1, help="How many labels.")] = 5,
    size: Annotated[int | None, typer.Option(metavar="PIXELS", min=1, max=2048, help="If not 224.")] = None,
    scale: Annotated[
        Literal["imagenet", "unit", "signed", "raw"] | None,
        typer.Option(help="Pixels normalised as for ImageNet, from 0 to 1, from -1 to 1, or from 0 to 255."),
    ] = None,
    device: DeviceChoice = None,
    local: Local = False,
    binds: Binds = None,
    site: Site = None,
    as_json: JsonFlag = False,
) -> None:
    """Name what is in images, with a pretrained model, in a job."""
    what: dict[str, Any] = {"model": model, "labels": labels, "top": top, "size": size, "scale": scale}
    how: dict[str, Any] = {"device": device, "resources": resources, "local": local, "binds": binds or ()}
    found = hpcenv.classify(name, images, site=site, progress=progress, **what | how)
    views.show(found, views.bench.classification, as_json=as_json)
