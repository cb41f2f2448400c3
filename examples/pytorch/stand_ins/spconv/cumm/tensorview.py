"""The arrays that spconv's voxel generators take and give, and the names of its activations."""

from enum import Enum
from typing import Any

from numpy.typing import NDArray


class Tensor:
    def __init__(self, array: NDArray[Any]) -> None:
        self._array = array

    @property
    def shape(self) -> list[int]:
        return list(self._array.shape)

    def numpy(self) -> NDArray[Any]:
        return self._array.copy()

    def numpy_view(self) -> NDArray[Any]:
        return self._array


def from_numpy(array: NDArray[Any]) -> Tensor:
    return Tensor(array)


class gemm:
    class Activation(Enum):
        """For a convolution's `act_type`."""

        None_ = 0
        ReLU = 1
        Sigmoid = 2
        LeakyReLU = 3
