"""Locks and forks. A child has only the thread that forked, so a lock that another one held would never open."""

import os
from collections.abc import Callable
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")


def on_fork(**hooks: Callable[[], Any]) -> None:
    if hasattr(os, "register_at_fork"):  # Windows cannot fork
        os.register_at_fork(**hooks)


def hold_across_forks(lock: Any) -> None:
    """Make each fork wait for `lock`, so that what it guards is whole in the child. Later locks are taken first."""
    on_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)


class cached_property(Generic[Value]):
    """That of `functools`, less the lock which in Python 3.11 it holds for all instances while any one computes."""

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self.compute = compute

    def __get__(self, instance: Any, owner: type | None = None) -> Value:
        if instance is None:
            return self  # type: ignore[return-value]
        return vars(instance).setdefault(self.compute.__name__, self.compute(instance))
