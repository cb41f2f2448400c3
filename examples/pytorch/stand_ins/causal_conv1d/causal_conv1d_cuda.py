"""The compiled module of causal-conv1d 1.2 to 1.5.0, which mamba-ssm calls up to its release 2.2.4."""

from causal_conv1d.cpp_functions import causal_conv1d_bwd_function as causal_conv1d_bwd
from causal_conv1d.cpp_functions import causal_conv1d_fwd_function as causal_conv1d_fwd
from causal_conv1d.cpp_functions import causal_conv1d_update_function as causal_conv1d_update

__all__ = ["causal_conv1d_bwd", "causal_conv1d_fwd", "causal_conv1d_update"]
