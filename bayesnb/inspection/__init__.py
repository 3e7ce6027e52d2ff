"""Functions of a fitted model, as in `sklearn.inspection`."""

import lazy_loader

# The names in __init__.pyi are imported on first use, so that loading a model doesn't import them.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
