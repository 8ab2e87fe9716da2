"""How the package's own classes hold their values. A small fit makes dozens of them, so their fixed cost shows."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeVar, dataclass_transform

Class = TypeVar("Class", bound=type)


@dataclass_transform(eq_default=False, frozen_default=True, field_specifiers=(field,))
def record(cls: Class) -> Class:
    """A dataclass that only the type checker holds frozen, since freezing at run time makes it four times as slow.

    What users are given is a frozen dataclass instead.
    """
    return dataclass(cls, eq=False)


if TYPE_CHECKING:
    from functools import cached_property
else:

    class cached_property:
        """As that of functools, which until Python 3.12 makes all instances, in all threads, wait for one lock."""

        def __init__(self, work):
            self.work = work
            self.name = work.__name__
            self.__doc__ = work.__doc__

        def __get__(self, instance, owner=None):
            if instance is None:
                return self
            value = self.work(instance)
            object.__setattr__(instance, self.name, value)  # which a frozen class allows too
            return value


__all__ = ["cached_property", "record"]
