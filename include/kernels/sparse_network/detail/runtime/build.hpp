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

#include <kernels/sparse_network/detail/runtime/glue/reference.hpp>
#include <kernels/sparse_network/detail/runtime/glue/segment_reference.hpp>
#include <kernels/sparse_network/detail/runtime/program.hpp>

namespace kernels {
namespace detail::sparse_network {

/// The builder's own error, or one that only shows once the network is whole.
inline status check_builder(const network_builder& builder, bool training = false, bool exact = false) {
  if (!builder.result().ok()) return builder.result();
  const graph& net = builder_access::graph_of(builder);
  if (std::ranges::find(net.nodes, layer_kind::output, &node::kind) == net.nodes.end())
    return {errc::invalid_argument, "builder", {"builder has no output"}};
  if (training && is_code_type(net.code_type()))
    return {errc::unsupported, "training", {"training needs layers at full precision, and not in 8 bits"}};
  for (const node& layer : net.nodes) {
    if (layer.kind == layer_kind::input && &layer != net.nodes.data() && !exact && !net.is_given(layer.level))
      return {errc::invalid_argument, "exact", {"exact must be set for an input on voxels that the network makes"}};
    if (layer.kind != layer_kind::conv) continue;
    const auto is_too_long = [&](std::int64_t channels) {
      return neighbor_map::tap_count(net.maps[layer.map].window.kernel) * round_up(channels, 8) >
             sparse_conv::max_products;
    };
    const bool by_inputs = is_too_long(net.nodes[layer.inputs[0]].channels);
    if (by_inputs || (training && is_too_long(layer.channels)))
      return {errc::invalid_argument,
              "kernel",
              {"layer ", in_quotes(layer.name).c_str(), ": taps x ", by_inputs ? "in" : "out",
               "_channels must be at most 2^30"}};
  }
  return {};
}

/// Whether the layers are whole, and have the tensors that they need, before any memory is spent on them.
inline status check_network(const network_builder& builder, std::span<const named_tensor> tensors) {
  const graph& net = builder_access::graph_of(builder);
  std::vector<sparse_level> sizes;
  status outcome = check_builder(builder);
  if (outcome.ok()) outcome = find_capacities(net, sizes);
  return outcome.ok() ? weight_reader(tensors, weight_layout::native).check(weight_sources(net, fused_graph(net)))
                      : outcome;
}

/// Whether a network of T can have layers of that type here. A convolution of no rows asks the device.
template <class T, class Executor>
static status check_codes(const Executor& executor, tensor_type type) {
  if (!is_code_type(type)) return {};
  if (is_double<T>)
    return {errc::unsupported, "precision", {"layers in 8 bits need a network of float16, bfloat16 or float"}};
  return kernels::run(executor, quantized_conv_args{.in_rows = 0,
                                                    .out_rows = 0,
                                                    .in_channels = vector_bytes,
                                                    .out_channels = 0,
                                                    .taps = 1,
                                                    .weight = {nullptr, type},
                                                    .tight_workspace = true});
}

/// Fills what needs no storage, and sets the size of that.
template <class Executor, class T>
static status plan_program(const build_network_args<T>& args, program<T>& made) {
  checker check("build_network");
  check.require(args.builder != nullptr, "builder", "must not be null");
  check.size("side_streams", args.side_streams, 0, 16);
  if (!check.ok()) return check.result();
  const graph& net = builder_access::graph_of(*args.builder);
  status outcome = check_builder(*args.builder, args.training, args.exact);
  if (outcome.ok()) outcome = check_codes<T>(Executor{}, net.code_type());
  if (outcome.ok() && !args.exact) outcome = find_capacities(net, made.pass.sizes);
  if (!outcome.ok()) return about(check.call(), outcome);

  made.sizes = sizes_on<T, Executor>();
  made.plan = std::make_shared<const blueprint>(
      net, build_options{is_gpu<Executor>, args.training, args.exact, args.allow_tf32, args.keep_what_fits,
                         is_gpu<Executor> ? args.side_streams : 0, sizeof(T), sizeof(compute_t<T>)});
  made.weights.bytes = args.training ? 0 : made.plan->parameter_bytes();
  if (args.exact) {
    carver memory;
    memory.take<std::byte>(static_cast<std::int64_t>(made.weights.bytes));
    made.storage.bytes = memory.bytes();
    return {};
  }
  made.pass.plan = made.plan;
  if (net.points) made.pass.points.rows.capacity = net.points->capacity;
  if (args.training) made.pass.bound = std::make_shared<const binding>(most_demanding_binding(*made.plan));
  measure(made.pass, made.sizes);
  made.storage.bytes = made.pass.memory.bytes[0];
  return {};
}

template <class T>
status place_program(program<T>& made, void* storage) {
  made.storage.data = storage;
  if (made.plan->exact) {
    made.weights.data = carver(storage).take<std::byte>(0);
    return {};
  }
  made.pass.at.storage = storage;
  const status outcome = made.place(made.pass.bound);
  made.outputs = made.pass.forward.outputs;
  made.weights.data = pass_arrays<T>(made.pass, pass_memory(made.pass.memory, made.pass.at)).parameters();
  return outcome;
}

/// Converts on the host first, so that nothing is written unless all is well. `alike` is optional: a network with the
/// same operations and tensors, whose weights are copied where the two have the same precision.
template <class T>
status upload_weights(program<T>& net, const weight_reader& reader, CUstream_st* stream,
                      const program<T>* alike = nullptr) {
  const blueprint& plan = *net.plan;
  status outcome = reader.check(plan.sources);
  if (!outcome.ok()) return outcome;
  std::vector<std::byte> vectors(plan.vector_part_bytes);
  std::vector<std::vector<std::byte>> weights(plan.operations.size());
  for (const planned_operation& launch : plan.operations) {
    const weight_source& source = plan.sources[launch.index];
    std::vector<std::byte>& own = weights[launch.index];
    if (alike == nullptr || alike->plan->sources[launch.index] != source) own.resize(source.weight_bytes(sizeof(T)));
    const auto vector = [&](vector_slot slot) {
      return reinterpret_cast<compute_t<T>*>(&vectors[launch.offset_of(slot)]);
    };
    const auto of_input = [&](code_slot slot) {
      return reinterpret_cast<float*>(&vectors[plan.offset_of(launch.inputs[0], slot)]);
    };
    if (!own.empty()) {
      outcome = source.is_quantized() ? reader.read_codes(source, reinterpret_cast<code*>(own.data()))
                                      : reader.read_weights(source, reinterpret_cast<T*>(own.data()));
    }
    if (outcome.ok() && source.is_quantized())
      outcome = reader.read_input_scales(source, of_input(code_slot::scale), of_input(code_slot::factor));
    if (outcome.ok() && source.has_shift())
      outcome = reader.read_epilogue(source, source.has_scale() ? vector(vector_slot::scale) : nullptr,
                                     vector(vector_slot::shift));
    if (!outcome.ok()) return outcome;
  }
  outcome = net.tracks.system.copy(net.weights.data, vectors.data(), vectors.size(), stream);
  for (std::size_t i = 0; i < weights.size() && outcome.ok(); ++i) {
    if (plan.sources[i].weights() == 0) continue;
    outcome = net.tracks.system.copy(net.weight_of(i), weights[i].empty() ? alike->weight_of(i) : weights[i].data(),
                                     plan.sources[i].weight_bytes(sizeof(T)), stream);
  }
  net.has_weights = outcome.ok();
  return outcome;
}

}  // namespace detail::sparse_network

template <element T, detail::network_executor Executor>
static std::size_t network_bytes(const Executor& /*executor*/, const build_network_args<T>& args) {
  detail::sparse_network::program<T> made;
  return detail::sparse_network::plan_program<Executor>(args, made).ok() ? made.storage.bytes : 0;
}

template <element T, detail::network_executor Executor>
static status build_network(const Executor& executor, const build_network_args<T>& args) {
  using namespace detail::sparse_network;
  auto made = std::make_unique<program<T>>();
  if (const status outcome = plan_program<Executor>(args, *made); !outcome.ok()) return outcome;
  detail::checker check("build_network");
  const bool is_left_out = args.exact && args.storage.bytes == 0;
  if (!is_left_out) check.scratch("storage", args.storage, made->storage.bytes);
  check.require(args.network != nullptr, "network", "must not be null");
  if (!check.ok()) return check.result();

  if (is_left_out) made->storage.bytes = 0;
  status outcome = place_program(*made, is_left_out ? nullptr : args.storage.data);
  if (outcome.ok()) outcome = kernels::run(executor, runtime_args{&made->tracks.system});
  if (outcome.ok()) outcome = made->tracks.make_streams(*made->plan);
  if (outcome.ok()) network_access::program_of(*args.network) = std::move(made);
  return about(check.call(), outcome);
}

template <element T, detail::network_executor Executor>
static status load_weights(const Executor& executor, const load_weights_args<T>& args) {
  using namespace detail::sparse_network;
  detail::checker check("load_weights");
  program<T>* net = checked_program<Executor>(check, "network", args.network);
  const program<T>* from = args.from != nullptr ? checked_program<Executor>(check, "from", args.from) : nullptr;
  check.enumerator("layout", args.layout, weight_layout::pytorch);
  if (!check.ok()) return check.result();
  check.require(!net->plan->training, "network", "was built for training: call bind_parameters");
  check.require(net->storage.bytes >= net->weights.bytes, "network", "was built without storage for weights");
  if (from != nullptr) {
    check.require(args.tensors.empty(), "from", "excludes tensors");
    check.require(from->plan->sources == net->plan->sources && from->plan->codes.places == net->plan->codes.places,
                  "from", "must have the same layers");
    check.require(from->has_weights, "from", "has no weights");
    check.reads("from", static_cast<const std::byte*>(from->weights.data),
                {.cols = static_cast<std::int64_t>(from->weights.bytes)});
    check.scratch("network", net->weights, net->weights.bytes);
  }
  if (!check.ok()) return check.result();
  CUstream_st* stream = stream_of(executor);
  status outcome = from != nullptr
                       ? net->tracks.system.copy(net->weights.data, from->weights.data, net->weights.bytes, stream)
                       : upload_weights(*net, {args.tensors, args.layout}, stream);
  if (!outcome.ok()) return about(check.call(), outcome);
  net->has_weights = true;
  if (std::exchange(net->bound, nullptr) != nullptr && !net->plan->exact) outcome = net->place(nullptr);
  return about(check.call(), outcome);
}

inline std::vector<named_tensor> network_tensors(const network_builder& builder, weight_layout layout) {
  using namespace detail::sparse_network;
  const graph& net = builder_access::graph_of(builder);
  std::vector<named_tensor> tensors;
  std::set<std::string> listed;
  for (const weight_source& source : weight_sources(net, fused_graph(net))) {
    source.for_each_tensor(layout, [&](const std::string& name, const auto& shape, bool required) {
      const tensor_type type = detail::is_code_type(source.type_of(name)) ? source.code_type : tensor_type::float32;
      if (required && listed.insert(name).second) tensors.push_back({name, type, shape});
    });
  }
  return tensors;
}

}  // namespace kernels
