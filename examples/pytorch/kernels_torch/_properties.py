"""Properties whose setters torch.compile follows."""

from typing import TYPE_CHECKING

from ._versions import COMPILE_FOLLOWS_SETTERS

if TYPE_CHECKING:
    Property = property
else:

    class Property(property):
        """torch.compile skips the setter of a plain property, but follows a `__set__` that is written in Python."""

        def __set__(self, instance: object, value: object) -> None:
            self.fset(instance, value)


class WithProperties:
    """The base of a class that has such properties."""

    if not COMPILE_FOLLOWS_SETTERS and not TYPE_CHECKING:

        def __init_subclass__(cls) -> None:
            own = {name: each.fset for name, each in vars(cls).items() if isinstance(each, Property)}
            cls._setters = getattr(cls, "_setters", {}) | own

        def __setattr__(self, name: str, value: object) -> None:
            if name in self._setters:
                self._setters[name](self, value)
            else:
                super().__setattr__(name, value)
