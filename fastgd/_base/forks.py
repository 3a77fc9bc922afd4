"""Fork safety. A child has only the forking thread, so a lock held by another thread would never be released."""

import os
from collections.abc import Callable
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")


def on_fork(**hooks: Callable[[], Any]) -> None:
    if hasattr(os, "register_at_fork"):  # Windows cannot fork
        os.register_at_fork(**hooks)


def hold_across_forks(lock: Any) -> None:
    """Make each fork wait for `lock`, so that the child sees consistent state. Later locks are taken first."""
    on_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)


class cached_property(Generic[Value]):
    """`functools.cached_property` without its lock, which in Python 3.11 is shared by all instances."""

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self.compute = compute

    def __get__(self, instance: Any, owner: type | None = None) -> Value:
        if instance is None:
            return self  # type: ignore[return-value]
        return vars(instance).setdefault(self.compute.__name__, self.compute(instance))
