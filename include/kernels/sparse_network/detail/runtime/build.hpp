// The bodies of the calls that prepare a network: building it, and loading its weights.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <kernels/sparse_network/detail/passes/lay_out.hpp>
#include <kernels/sparse_network/detail/runtime/glue/reference.hpp>

namespace kernels {
namespace detail::sparse_network {

/// The builder's own error, or one that only shows once the network is whole.
inline status check_builder(const network_builder& builder, std::vector<level_size>& sizes) {
  if (!builder.result().ok()) return builder.result();
  const graph& net = builder_access::graph_of(builder);
  if (std::ranges::find(net.nodes, layer_kind::output, &node::kind) == net.nodes.end())
    return {errc::invalid_argument, "builder", {"builder has no output"}};
  for (const node& layer : net.nodes) {
    const bool too_long = layer.kind == layer_kind::conv && neighbor_map::tap_count(net.maps[layer.map].kernel) *
                                                                    round_up(net.nodes[layer.inputs[0]].channels, 8) >
                                                                sparse_conv::max_products;
    if (too_long)
      return {errc::invalid_argument,
              "kernel",
              {"layer ", in_quotes(layer.name).c_str(), ": taps x in_channels must be at most 2^30"}};
  }
  return find_sizes(net, sizes);
}

/// Whether the layers are whole, and have the tensors that they need, before any memory is spent on them.
inline status check_network(const network_builder& builder, std::span<const named_tensor> tensors) {
  std::vector<level_size> sizes;
  if (const status outcome = check_builder(builder, sizes); !outcome.ok()) return outcome;
  const graph& net = builder_access::graph_of(builder);
  return weight_reader(tensors, weight_layout::native).check(weight_sources(net, fused_graph(net)));
}

/// Fills `made`, and sets `bytes` to what it takes of `storage`.
template <class T, class Executor>
static status lay_out(const Executor& executor, const build_network_args<T>& args, void* storage, program<T>& made,
                      std::size_t& bytes) {
  checker check("build_network");
  check.require(args.builder != nullptr, "builder", "must not be null");
  check.size("side_streams", args.side_streams, 0, 16);
  if (!check.ok()) return check.result();
  std::vector<level_size> sizes;
  if (const status outcome = check_builder(*args.builder, sizes); !outcome.ok()) return about(check.call(), outcome);
  carver memory(storage);
  const program_layout<T, Executor> layout(executor, builder_access::graph_of(*args.builder), sizes, args, memory,
                                           made);
  bytes = memory.bytes();
  return {};
}

template <class T>
status make_streams(program<T>& made) {
  status outcome;
  for (const step<T>& next : made.steps) {
    std::shared_ptr<CUstream_st>& stream = made.tracks[next.track].stream;
    if (outcome.ok() && next.track != 0 && !stream) outcome = made.system.make_stream(stream);
    for (const int earlier : next.waits) {
      if (outcome.ok() && !made.steps[earlier].done) outcome = made.system.make_event(made.steps[earlier].done);
    }
  }
  return outcome;
}

/// Converts on the host first, so that nothing is written unless all is well.
template <class T>
status upload_weights(program<T>& net, const weight_reader& reader, CUstream_st* stream) {
  status outcome = reader.check(net.sources);
  if (!outcome.ok()) return outcome;
  std::vector<std::byte> image(net.weights.bytes);
  for (std::size_t i = 0; i < net.sources.size() && outcome.ok(); ++i) {
    const weight_source& source = net.sources[i];
    const weight_place& place = net.places[i];
    const auto sums_at = [&](std::size_t offset) { return reinterpret_cast<compute_t<T>*>(image.data() + offset); };
    if (source.weights() > 0) outcome = reader.read_weights(source, reinterpret_cast<T*>(image.data() + place.weight));
    if (outcome.ok() && source.has_shift())
      outcome = reader.read_epilogue(source, source.has_scale() ? sums_at(place.scale) : nullptr, sums_at(place.shift));
  }
  return outcome.ok() ? net.system.copy(net.weights.data, image.data(), image.size(), stream) : outcome;
}

}  // namespace detail::sparse_network

template <element T, detail::network_executor Executor>
static std::size_t network_bytes(const Executor& executor, const build_network_args<T>& args) {
  detail::sparse_network::program<T> unused;
  std::size_t bytes = 0;
  return detail::sparse_network::lay_out(executor, args, nullptr, unused, bytes).ok() ? bytes : 0;
}

template <element T, detail::network_executor Executor>
static status build_network(const Executor& executor, const build_network_args<T>& args) {
  using namespace detail::sparse_network;
  program<T> unused;
  std::size_t bytes = 0;
  if (const status outcome = lay_out(executor, args, nullptr, unused, bytes); !outcome.ok()) return outcome;
  detail::checker check("build_network");
  check.scratch("storage", args.storage, bytes);
  check.require(args.network != nullptr, "network", "must not be null");
  if (!check.ok()) return check.result();

  auto made = std::make_unique<program<T>>();
  status outcome = lay_out(executor, args, args.storage.data, *made, bytes);
  made->storage = buffer{args.storage.data, bytes};
  if (outcome.ok()) outcome = kernels::run(executor, runtime_args{&made->system});
  if (outcome.ok()) outcome = make_streams(*made);
  if (outcome.ok()) network_access::assign(*args.network, std::move(made));
  return about(check.call(), outcome);
}

template <element T, detail::network_executor Executor>
static status load_weights(const Executor& executor, const load_weights_args<T>& args) {
  using namespace detail::sparse_network;
  detail::checker check("load_weights");
  program<T>* net = checked_program<Executor>(check, "network", args.network);
  const program<T>* from = args.from != nullptr ? checked_program<Executor>(check, "from", args.from) : nullptr;
  check.enumerator("layout", args.layout, weight_layout::pytorch);
  if (check.ok() && from != nullptr) {
    check.require(args.tensors.empty(), "from", "excludes tensors");
    check.require(from->sources == net->sources, "from", "must have the same layers");
    check.require(from->has_weights, "from", "has no weights");
    check.reads("from", static_cast<const std::byte*>(from->weights.data),
                {.cols = static_cast<std::int64_t>(from->weights.bytes)});
    check.scratch("network", net->weights, net->weights.bytes);
  }
  if (!check.ok()) return check.result();
  const status outcome =
      from != nullptr ? net->system.copy(net->weights.data, from->weights.data, net->weights.bytes, stream_of(executor))
                      : upload_weights(*net, {args.tensors, args.layout}, stream_of(executor));
  if (outcome.ok()) net->has_weights = true;
  return about(check.call(), outcome);
}

inline std::vector<named_tensor> network_tensors(const network_builder& builder, weight_layout layout) {
  using namespace detail::sparse_network;
  const graph& net = builder_access::graph_of(builder);
  std::vector<named_tensor> tensors;
  std::set<std::string> listed;
  for (const weight_source& source : weight_sources(net, fused_graph(net))) {
    source.for_each_tensor(layout, [&](const std::string& name, const auto& shape, bool required) {
      if (required && listed.insert(name).second) tensors.push_back({.name = name, .shape = shape});
    });
  }
  return tensors;
}

template <class T>
std::span<const network_output<T>> network<T>::outputs() const {
  return program_ ? program_->outputs : std::span<const network_output<T>>();
}

template <class T>
const std::int32_t* network<T>::overflow() const {
  return program_ ? program_->overflow : nullptr;
}

template <class T>
std::span<const network_step> network<T>::steps() const {
  return program_ ? program_->step_names : std::span<const network_step>();
}

template <class T>
std::span<const network_convolution<T>> network<T>::convolutions() const {
  return program_ ? program_->convolutions : std::span<const network_convolution<T>>();
}

}  // namespace kernels
