// The variables that each page's snippets take for granted.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <cstdio>
#include <memory>
#include <vector>

#include <consumer/windows_macros.hpp>
#include <kernels/kernels.cuh>

struct my_half {
  std::uint16_t bits;
};

extern cudaStream_t stream;
extern kernels::buffer workspace, storage;
extern kernels::gpu executor;
extern kernels::status s;
extern int n;
extern std::int32_t *coords, *neighbors;

namespace readme {
extern __half *x, *w, *b, *y;
}

kernels::buffer my_arena(std::size_t bytes);

namespace integration {
extern kernels::sparse_conv_forward_args<kernels::float16> layer;
}

namespace calls {
using integration::layer;
}

namespace adam {
extern float *p, *g, *m, *v, *inverse_loss_scale, *clip_scale;
extern int t, gaussians;
extern std::int32_t *row_steps, *step, *skip;
extern __nv_bfloat16 *weights, *d_weights;
extern std::int16_t* moments;
extern std::int8_t* correction;
extern std::uint8_t* visible;
extern kernels::adam_args<__half>* tensors;
std::vector<kernels::adam_args<float>> describe_model();
}  // namespace adam

namespace deployment {
extern __half* features;
extern std::int32_t* count;
extern kernels::network<__half> net;
extern kernels::network_builder layers;
void use(const __half* features, const std::int32_t* count);
}  // namespace deployment

namespace eight_bits {
using deployment::features, deployment::layers, deployment::net;
extern std::vector<kernels::named_tensor> tensors;
std::shared_ptr<void> my_shared_memory(std::size_t bytes);
}  // namespace eight_bits

namespace network_training {
using deployment::count, deployment::features, deployment::layers, deployment::net;
extern __half* d_output;
extern kernels::buffer scratch;
extern kernels::network_pass<__half> pass, encoded;
extern std::vector<kernels::adam_args<float>> tensors;
void* my_value(const kernels::named_tensor& tensor);
void* my_gradient(const kernels::named_tensor& tensor);
void launch_my_loss(const kernels::network_rows<const __half>& output, __half* d_output);
}  // namespace network_training

namespace dyt {
extern int d;
extern __nv_bfloat16 *x, *dy, *alpha, *gamma, *beta, *y, *dx, *dalpha, *dgamma, *dbeta, *residual, *h, *dh;
extern kernels::dyt_backward_args<float> args;
extern float a, x_i, dy_i, gamma_c, beta_c;
}  // namespace dyt

namespace neighbor_map {
extern int m;
extern std::int32_t *duplicates, *queries, *found;
}  // namespace neighbor_map

namespace sparse_conv {
extern kernels::sparse_conv_plan_args plan_args;
extern kernels::sparse_conv_plan plan;
extern kernels::sparse_conv_forward_args<__half> layer;
extern __half *x, *w, *y, *dy, *dx;
extern float *dw, *db, *factors, *scale, *shift;
extern std::int8_t *x8, *w8;
}  // namespace sparse_conv

namespace sparse_norm {
extern __half *x, *skip, *y, *dy, *dx, *d_skip;
extern float *gamma, *beta, *saved, *mean, *variance, *d_gamma, *d_beta;
extern kernels::batch_norm_forward_args<__half, float> args;
extern double *own, *all;
extern int devices;
extern kernels::row_segments samples;
void all_gather(const double* own, double* all);
}  // namespace sparse_norm

namespace sparse_networks {
extern int capacity, voxels, m;
extern kernels::coordinate_table table;
extern kernels::size3 grid;
extern std::int32_t *coarse, *count, *row_voxels, *members, *starts, *corners;
extern kernels::produced_rows* produced;
extern float *points, *positions, *weights;
extern __half *means, *of_points, *of_voxels;
}  // namespace sparse_networks

namespace recurrent_state {
extern int sequences, tokens, pool;
extern float *state, *q, *k, *v, *conv_x;
extern kernels::recurrent_state_forward_args<float> args;
}  // namespace recurrent_state

namespace gated_delta {
extern int sequences;
extern __nv_bfloat16 *q, *k, *v, *a, *b, *z, *conv_weight, *conv_state, *out, *d_out, *d_q, *d_k, *d_v, *d_a, *d_b;
extern float *a_log, *dt_bias, *norm_weight, *state;
}  // namespace gated_delta
