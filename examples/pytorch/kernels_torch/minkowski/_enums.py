"""MinkowskiEngine's enumerations."""

from enum import Enum


class RegionType(Enum):
    """A kernel's shape. CUSTOM is refused, since MinkowskiEngine never built it."""

    HYPER_CUBE = 0
    HYPER_CROSS = 1
    CUSTOM = 2


class SparseTensorQuantizationMode(Enum):
    """What becomes of rows that share a coordinate. RANDOM_SUBSAMPLE keeps the first."""

    RANDOM_SUBSAMPLE = 0
    UNWEIGHTED_AVERAGE = 1
    UNWEIGHTED_SUM = 2
    NO_QUANTIZATION = 3
    MAX_POOL = 4
    SPLAT_LINEAR_INTERPOLATION = 5


class SparseTensorOperationMode(Enum):
    """Whether tensors that are given no manager get one each."""

    SEPARATE_COORDINATE_MANAGER = 0
    SHARE_COORDINATE_MANAGER = 1


class PoolingMode(Enum):
    """A reduction. The three forms of each global one are the same here."""

    LOCAL_SUM_POOLING = 0
    LOCAL_AVG_POOLING = 1
    LOCAL_MAX_POOLING = 2
    GLOBAL_SUM_POOLING_DEFAULT = 3
    GLOBAL_AVG_POOLING_DEFAULT = 4
    GLOBAL_MAX_POOLING_DEFAULT = 5
    GLOBAL_SUM_POOLING_KERNEL = 6
    GLOBAL_AVG_POOLING_KERNEL = 7
    GLOBAL_MAX_POOLING_KERNEL = 8
    GLOBAL_SUM_POOLING_PYTORCH_INDEX = 9
    GLOBAL_AVG_POOLING_PYTORCH_INDEX = 10
    GLOBAL_MAX_POOLING_PYTORCH_INDEX = 11


class MinkowskiAlgorithm(Enum):
    """Accepted and ignored: the library picks each layer's kernel."""

    DEFAULT = 0
    MEMORY_EFFICIENT = 1
    SPEED_OPTIMIZED = 2


class CoordinateMapType(Enum):
    """Accepted and ignored: the coordinates say where they are."""

    CPU = 0
    CUDA = 1


class GPUMemoryAllocatorType(Enum):
    """Accepted and ignored: all memory is PyTorch's."""

    PYTORCH = 0
    CUDA = 1
