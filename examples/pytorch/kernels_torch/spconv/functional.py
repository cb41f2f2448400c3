"""Sums of tensors whose indices differ."""

import torch

from ..sparse.maps import lookup_coordinates
from ._absent import absent
from .core import SparseConvTensor


def sparse_add(*tens: SparseConvTensor) -> SparseConvTensor:
    """The sum over the union of the cells. If the largest tensor has them all, its order and its maps are kept.

    Args:
        tens: Sparse tensors, with any indices.

    Raises:
        ValueError: They differ in their batches, spatial shapes or channels.
    """
    largest, *others = sorted(tens, key=lambda tensor: -len(tensor.indices))
    shapes = [(tensor.batch_size, *tensor.spatial_shape, tensor.features.shape[1]) for tensor in tens]
    if len(set(shapes)) != 1:
        raise ValueError(f"sparse_add: the batches, spatial shapes and channels must be equal, but are {shapes}")
    indices = torch.cat([tensor.indices for tensor in (largest, *others)])
    features = torch.cat([tensor.features for tensor in (largest, *others)])
    first_rows, places = torch.unique(lookup_coordinates(indices, indices), return_inverse=True)
    sums = features.new_zeros(len(first_rows), features.shape[1]).index_put((places,), features, accumulate=True)
    if torch.equal(first_rows, torch.arange(len(largest.indices), device=indices.device, dtype=torch.int32)):
        return largest.replace_feature(sums)
    return SparseConvTensor(sums, indices[first_rows], largest.spatial_shape, largest.batch_size)


sparse_add_hash_based = sparse_add

indice_conv = absent("functional.indice_conv", "kernels_torch.sparse_conv")
indice_subm_conv = absent("functional.indice_subm_conv", "kernels_torch.sparse_conv")
indice_inverse_conv = absent(
    "functional.indice_inverse_conv", "kernels_torch.sparse_conv over kernels_torch.inverse_map"
)
implicit_gemm = absent("functional.implicit_gemm", "kernels_torch.sparse_conv")
indice_maxpool = absent("functional.indice_maxpool", "kernels_torch.sparse_max_pool")
