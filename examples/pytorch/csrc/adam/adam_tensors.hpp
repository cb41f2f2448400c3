// A parameter and its state, as the library's arguments.
#pragma once

#include <ATen/ops/empty_like.h>

#include "../core/autograd.hpp"

namespace kernels_torch {

inline const at::Tensor absent;

/// Compact moments are stored as pairs of bytes.
inline at::Tensor as_codes(const at::Tensor& bytes) {
  return bytes.defined() ? bytes.view(at::kShort).squeeze(-1) : bytes;
}

/// A parameter and what goes with it. `largest` and `rates` may be absent. Compact moments are one tensor, which is
/// given twice, and an int8 `master` is a correction.
struct adam_tensors {
  const at::Tensor &param, &grad, &exp_avg, &exp_avg_sq, &largest = absent, &rates = absent;
  std::int64_t index = -1;  ///< in a list
  const at::Tensor* master = &absent;
  bool by_rows = false;  ///< whether the elements must be in their logical order

  void refuse_half_moments() const {
    for (const auto& [name, moment] :
         {std::pair{"exp_avg", &exp_avg}, {"exp_avg_sq", &exp_avg_sq}, {"max_exp_avg_sq", &largest}}) {
      TORCH_CHECK_TYPE(!moment->defined() || moment->scalar_type() != at::kHalf, "Adam: ", label(name, index),
                       " must be Float, since it underflows in Half");
    }
  }

  /// Calls body.operator()<T, Grad, State>(), with the kernel's types that are nearest to the tensors' own.
  template <class Body>
  void with_types(const operation& op, const Body& body) const {
    op.with_types({"param", index}, param, grad, [&]<class T, class Grad>() {
      if constexpr (std::is_same_v<T, kernels::bfloat16>) {
        if (exp_avg.scalar_type() == at::kBFloat16) return body.template operator()<T, Grad, T>();
      }
      body.template operator()<T, Grad, kernels::compute_t<T>>();
    });
  }

  /// The update is elementwise, so any dense layout will do, such as channels-last. A tensor that lacks the parameter's
  /// layout, or the kernel's type, goes through a copy.
  template <class T, class Grad, class State>
  kernels::adam_args<T, Grad, State> describe(const operation& op, bool writes_grad = false) const {
    const bool usable = by_rows ? param.is_contiguous() : param.is_non_overlapping_and_dense();
    const at::Tensor dense = usable ? at::Tensor() : by_rows ? empty_as(param, param.sizes()) : at::empty_like(param);
    const at::Tensor& layout = dense.defined() ? dense : param;
    const auto pointer = [&]<class E>(const char* name, const at::Tensor& tensor) -> E* {
      if (!tensor.defined()) return nullptr;
      constexpr at::ScalarType dtype = dtype_of<std::remove_const_t<E>>();
      const bool fits = tensor.scalar_type() == dtype &&
                        (tensor.strides() == layout.strides() || (tensor.is_contiguous() && layout.is_contiguous()));
      return fits ? op.data<E>({name, index}, tensor, layout.sizes())
                  : op.through<E>(at::empty_like(layout, dtype), {name, index}, tensor);
    };
    const bool compact = exp_avg.scalar_type() == at::kByte && exp_avg.const_data_ptr() == exp_avg_sq.const_data_ptr();
    const bool corrects = master->defined() && master->scalar_type() == at::kChar;
    return {.count = param.numel(),
            .param = pointer.template operator()<T>("param", param),
            .grad = writes_grad ? pointer.template operator()<Grad>("grad", grad)
                                : pointer.template operator()<const Grad>("grad", grad),
            .exp_avg = pointer.template operator()<State>("exp_avg", compact ? absent : exp_avg),
            .exp_avg_sq = pointer.template operator()<State>("exp_avg_sq", compact ? absent : exp_avg_sq),
            .lr_scale = pointer.template operator()<const kernels::compute_t<T>>("perlr", rates),
            .max_exp_avg_sq = pointer.template operator()<State>("max_exp_avg_sq", largest),
            .master = pointer.template operator()<float>("master", corrects ? absent : *master),
            .scale_grad_in_place = writes_grad,
            .moments = pointer.template operator()<std::int16_t>("moments", compact ? as_codes(exp_avg) : absent),
            .correction = pointer.template operator()<std::int8_t>("correction", corrects ? *master : absent)};
  }
};

}  // namespace kernels_torch
