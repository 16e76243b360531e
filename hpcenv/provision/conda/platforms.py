"""Convert between CPU architectures and conda's platform names."""

import platform


def platform_of(architecture: str) -> str:
    return f"linux-{architecture.replace('x86_64', '64')}"


def architecture_of(conda_platform: str) -> str:
    return conda_platform.replace("linux-64", "x86_64").removeprefix("linux-")


def this_platform() -> str:
    return platform_of(platform.machine())
