"""barrow's public API. `__init__.pyi` lists it; each name loads at first use, so the CLI starts quickly."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
