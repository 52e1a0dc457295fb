"""Attributes of frozen objects: set all at once, or worked out on first use."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

#: Given `"__dict__"`, it costs half of what an update does.
set_fields = object.__setattr__

if TYPE_CHECKING:
    cached_property = functools.cached_property
else:

    class cached_property(functools.cached_property):
        """Without the lock that it has in Python 3.11, which a forked child could inherit held."""

        def __get__(self, instance, owner=None):
            if instance is None:
                return self
            return vars(instance).setdefault(self.attrname, self.func(instance))
