"""The choice between plain and tuned code, and hints to XLA."""

from fnops._tuning.choice import implementation

__all__ = ["implementation"]
