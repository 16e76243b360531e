"""Dotted version numbers, such as those of drivers, toolkits and compute capabilities."""

import re


def numbers(version: str) -> tuple[int, ...]:
    """The leading numbers: (2, 11, 0) for 2.11.0+cu130."""
    match = re.match(r"\d+(\.\d+)*", version)
    return tuple(map(int, match[0].split("."))) if match else ()


def release(version: str) -> str:
    """The first two numbers: 12.8 for 12.8.90."""
    return ".".join(map(str, numbers(version)[:2]))


def major(version: str) -> int:
    return numbers(version)[0]


def at_least(version: str, minimum: str) -> bool:
    """Compare only the numbers that both versions have, so that 525 is at least 525.60.13."""
    have, need = numbers(version), numbers(minimum)
    return have[: len(need)] >= need[: len(have)]
