"""Synthetic language data whose right answers are known."""

import lazy_loader

__version__ = "0.3.0"

# The public names stand in __init__.pyi. Each is imported on first use, since `datasets` and torch take seconds.
__getattr__, _, _names = lazy_loader.attach_stub(__name__, __file__)

# `import *` leaves out what needs torch, so that it works without.
__all__ = [name for name in _names if name != "training" and not name.endswith("Dataset")]


def __dir__() -> list[str]:
    return [*_names, "__version__"]
