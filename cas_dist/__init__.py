"""Train search agents whose reliability is measured and guaranteed."""

__version__ = "0.3.1"
