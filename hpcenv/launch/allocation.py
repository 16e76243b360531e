"""Turn a job's roles into Slurm requests. Each shape of task gets one component of a heterogeneous job."""

import math
from collections.abc import Sequence

from hpcenv.errors import InputError
from hpcenv.launch.cores import with_whole_cores
from hpcenv.spec.job import Job
from hpcenv.spec.resources import Resources
from hpcenv.spec.results import RoleSummary
from hpcenv.spec.roles import Role
from hpcenv.spec.site import Site

ROLE_OPTIONS = (
    "nodes", "ntasks", "ntasks-per-node", "cpus-per-task", "mem", "mem-per-cpu", "gres", "gpus", "gpus-per-node",
)  # fmt: skip


def allocate(
    roles: Sequence[Role], shared: Resources, site: Site, *, on_slurm: bool
) -> tuple[list[Role], list[Resources]]:
    """Return the roles, each with its component and srun options, and the request of each component.

    Slurm is asked about its nodes only if the job is about to run `on_slurm`.
    """
    groups: dict[object, list[Role]] = {}
    for role in roles:
        if wrong := [name for name in role.resources.options() if name in (*ROLE_OPTIONS, "gpus-per-task")]:
            fix = "use the role's own tasks, cpus, memory, gpus and nodes"
            raise InputError(f"the role {role.name} cannot have {' or '.join(wrong)} under `resources`", fix=fix)
        shape = (role.cpus, role.memory_mb, role.gpus, role.gpu_type, role.resources, role.nodes and role.name)
        groups.setdefault(shape, []).append(role)
    # Roles that all have one shape may share a number of nodes.
    allowed = ["nodes"] if len(groups) == 1 and not roles[0].nodes else []
    if wrong := [f"--{name}" for name in shared.options() if name in ROLE_OPTIONS and name not in allowed]:
        fix = "give each role its own tasks, cpus, memory, gpus and nodes in the job file"
        raise InputError(f"{' and '.join(wrong)} cannot apply to this whole job", fix=fix)
    components, placed = [], {}
    for number, group in enumerate(groups.values()):
        request, step = _component(group[0], sum(role.tasks for role in group), shared, site, on_slurm=on_slurm)
        components.append(request)
        if len(groups) > 1:
            step.append(f"--het-group={number}")
        for role in group:
            placed[role.name] = role.replace(step=tuple(step), component=number)
    return [placed[role.name] for role in roles], components


def _component(role: Role, tasks: int, shared: Resources, site: Site, *, on_slurm: bool) -> tuple[Resources, list[str]]:
    """Return the request for `tasks` tasks of this role's shape, and srun's options for one of them."""
    defaults = site.gpu_jobs.over(site.jobs) if role.gpus else site.jobs
    # A site's default memory or GPUs are for a whole node, not for one task.
    usable = {name: value for name, value in defaults.options().items() if name not in ROLE_OPTIONS}
    given = role.resources.over(shared).over(Resources.from_options(usable))

    options: dict[str, str | None] = {"cpus-per-task": str(role.cpus)}
    if role.memory_mb:
        options["mem-per-cpu"] = str(math.ceil(role.memory_mb / role.cpus))
    nodes = min(shared.min_nodes, tasks) if shared.nodes else role.nodes
    gpu_type = f"{role.gpu_type}:" if role.gpu_type else ""
    has_whole_gpus = role.gpus > 0 and site.has_whole_gpu_nodes
    if has_whole_gpus:
        nodes = nodes or tasks
    elif role.gpus and (site.gpu_request in ("gres", "gpus-per-node") or site.omits("gpus-per-task")):
        options["gres"] = f"gpu:{gpu_type}{role.gpus}"
        # These styles count GPUs per node. So each task gets a node, unless the number of nodes is given.
        nodes = nodes or tasks
    elif role.gpus:
        options["gpus-per-task"] = f"{gpu_type}{role.gpus}"
    step = ["--exclusive", *(f"--{name}={value}" for name, value in options.items() if not site.omits(name))]
    if not role.gpus and not site.omits("gres"):
        step.append("--gres=none")
    options["ntasks"] = str(tasks)
    if nodes:
        tasks_per_node = math.ceil(tasks / nodes)
        options |= {"nodes": str(nodes), "ntasks-per-node": str(tasks_per_node)}
        if "gres" in options:
            options["gres"] = f"gpu:{gpu_type}{role.gpus * tasks_per_node}"
        if has_whole_gpus and tasks_per_node == 1:
            # Otherwise Slurm may start two tasks on one node, where they would use the same GPUs.
            step = ["--whole"]
    request = site.allowed(Resources.from_options(options)).over(given)
    if "gres" in options and site.omits("gres"):
        request = request.replace(gpus_per_node=str(options["gres"]).removeprefix("gpu:"))
        step.append(f"--gpus-per-node={gpu_type}{role.gpus}")
    request = with_whole_cores(request, site, on_slurm=on_slurm)
    # The step takes its whole cores too. Otherwise Slurm 22.05 sends it to a node that has free threads but no core.
    rounded = {option.partition("=")[0]: option for option in request.arguments()}
    for index, option in enumerate(step):
        name = option.partition("=")[0]
        if name in ("--cpus-per-task", "--mem-per-cpu"):
            step[index] = rounded.get(name, option)
    return request, step


def omitted_settings(roles: Sequence[Role], shared: Resources, site: Site) -> list[str]:
    """Describe each setting of the roles that Slurm is not told, because of the profile's `omit`."""
    warnings = []
    for role in roles:
        for key, is_set, option in (
            ("memory", role.memory_mb, "mem-per-cpu"),
            ("cpus", role.cpus > 1, "cpus-per-task"),
        ):
            if is_set and site.omits(option):
                warnings.append(f"the {key} of the role {role.name} is not requested, because of the profile's `omit`")
        if role.gpus and site.has_whole_gpu_nodes:
            warning = f"the gpus of the role {role.name} are not requested, because of the profile's `omit`"
            if not (role.resources.partition or shared.partition or site.gpu_jobs.partition):
                warnings.append(f"{warning}; name a partition of GPU nodes with -p")
            elif "--whole" not in role.step:
                warnings.append(f"{warning}; tasks on one node all see the same GPUs")
    return warnings


def summarize_roles(job: Job) -> tuple[RoleSummary, ...]:
    """Say what each task of a job gets. A job with no roles is shown as one role, called main."""
    summaries = []
    for role in job.roles or [_as_role(job)]:
        fields = role.model_dump(include={"name", "tasks", "cpus", "memory_mb", "gpus"})
        summaries.append(RoleSummary(environment=role.build.name if role.build else None, **fields))
    return tuple(summaries)


def _as_role(job: Job) -> Role:
    request, options = job.resources, job.resources.options()
    ntasks = options.get("ntasks") or ""
    tasks = max(int(ntasks), 1) if ntasks.isdigit() else request.min_nodes * (request.ntasks_per_node or 1)
    tasks_per_node = max(tasks // request.min_nodes, 1)
    gpu_request = request.gpu_request()
    gpus = gpu_request.count if gpu_request else 0
    if request.gpus:
        gpus //= tasks
    elif "gpus-per-task" not in options:
        gpus //= tasks_per_node
    cpus, memory_mb = request.cpus_per_task or 1, request.task_memory_mb(tasks_per_node)
    build = job.builds[0] if job.builds else None
    return Role(name="main", command=(), build=build, tasks=tasks, cpus=cpus, memory_mb=memory_mb, gpus=gpus)
