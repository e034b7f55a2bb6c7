"""The modules that import torch. The rest of the package imports them on first use."""
