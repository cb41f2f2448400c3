// Runs a network file on sweeps or voxels, prints each layer's time and rows, and writes the outputs.
//
//   sparse_infer [--out FOLDER] [--grid X,Y,Z] [--columns N] [--type TYPE] [--ring zero|keep] MODEL INPUT...
//
// docs/reference/sparse_infer.md describes the inputs and the outputs. Unlike the other examples, it needs
// nlohmann/json.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <numbers>
#include <set>
#include <string>
#include <vector>

#include "support/built_network.hpp"
#include "support/command_line.hpp"
#include "support/infer_input.hpp"

namespace {

/// The error of each value, and the angle between each row and its target.
template <class T>
void print_error(const example::infer_input& input, const std::vector<T>& found, std::size_t channels) {
  if (found.size() != input.target.size())
    example::refuse(input.path, "target must have the " + std::to_string(found.size()) + " values of the first output");
  double squares = 0, angles = 0;
  for (std::size_t first = 0; first < found.size(); first += channels) {
    double product = 0, own = 0, wanted = 0;
    for (std::size_t i = first; i < first + channels; ++i) {
      const double value = kernels::to_compute(found[i]);
      squares += std::pow(value - input.target[i], 2);
      product += value * input.target[i];
      own += value * value;
      wanted += input.target[i] * input.target[i];
    }
    angles += std::acos(std::clamp(product / std::max(std::sqrt(own * wanted), 1e-300), -1.0, 1.0));
  }
  const auto values = static_cast<double>(found.size());
  std::printf("against the target: rms error %.4g, mean angle %.2f degrees\n", std::sqrt(squares / values),
              angles * static_cast<double>(channels) / values * 180 / std::numbers::pi);
}

template <class Machine, class T>
void write_outputs(const example::built_network<Machine, T>& model, const example::infer_input& input,
                   const std::string& path) {
  example::tensor_writer file(path);
  for (const kernels::network_output<T>& output : model.network.outputs()) {
    const kernels::network_rows<const T>& rows = output.rows;
    const std::vector<T> values = model.download(output);
    if (std::ranges::any_of(values, [](T value) { return !std::isfinite(kernels::to_compute(value)); }))
      std::printf("warning: %s has values that are not finite\n", output.name.c_str());
    if (output.dense != nullptr) {
      file.add(output.name, output.dense_shape(), values);
      continue;
    }
    const std::int64_t count = std::ssize(values) / rows.channels;
    const int axes = output.axes;
    std::vector<std::int32_t> indices = model.memory.download(rows.coords, 4 * count);
    for (std::int64_t i = 0; i < count * (axes + 1); ++i) indices[i] = indices[i / (axes + 1) * 4 + i % (axes + 1)];
    indices.resize(count * (axes + 1));
    file.add(output.name, {count, rows.channels}, values);
    file.add(output.name + ".indices", {count, axes + 1}, indices);
    if (&output == model.network.outputs().data() && !input.target.empty()) print_error(input, values, rows.channels);
  }
  file.write();
  std::printf("Wrote %s\n\n", path.c_str());
}

template <class Machine, class T>
void infer(const kernels::network_file& file, kernels::network_builder layers, const example::infer_input& input,
           const std::string& out) {
  std::vector<T> features(input.features.size());
  std::ranges::transform(input.features, features.begin(), kernels::round_to<T, double>);
  Machine memory;
  kernels::network_forward_args<T> given = {.rows = input.rows};
  if (layers.takes_points()) {
    given.points = memory.upload(input.points);
  } else {
    given.coords = memory.upload(input.coords);
    given.features = memory.upload(features);
  }

  using built = example::built_network<Machine, T>;
  auto model = std::make_unique<built>(layers, kernels::load_weights_args<T>{.tensors = file.tensors()});
  const auto rebuild = [&] {
    model = std::make_unique<built>(layers, kernels::load_weights_args<T>{.from = &model->network});
  };
  for (model->forward(given); layers.make_room(model->report()); model->forward(given)) rebuild();
  const kernels::network_report report = model->report();
  if (layers.takes_points()) {
    if (report.levels[1].rows.count == 0)
      example::refuse(input.path, "every point is outside the network's grid, or NaN");
    std::printf("%d points are outside the grid, or NaN\n", report.levels[1].rows.dropped);
  }
  layers.fit(report);
  rebuild();
  model->print_times(given);
  write_outputs(*model, input, out);
}

}  // namespace

int main(int argc, char** argv) {
  example::command_line given(argc, argv, {"--out", "--grid", "--columns", "--type", "--ring"});
  const example::input_options options = {.sweep = example::sweep_options(given),
                                          .ring = given.choice("--ring", {"zero", "keep"}),
                                          .grid = given.numbers("--grid", 3, 1, INT32_MAX)};
  if (!given.valid || given.files.size() < 2) {
    std::fputs(
        "usage: sparse_infer [--out FOLDER] [--grid X,Y,Z] [--columns N] [--type TYPE] [--ring zero|keep] MODEL "
        "INPUT...\n"
        "An input is voxels (NAME.safetensors, or NAME.i32 with NAME.f32), or a sweep of N values per point.\n"
        "TYPE is float16, float32 or float64. --ring says what becomes of ring numbers in the fifth column.\n",
        stderr);
    return 2;
  }
  return example::run_example(
      [&]<class Machine>(const Machine&) {
        const std::filesystem::path folder = given.options["--out"];
        const auto output_of = [&](const std::filesystem::path& input) {
          return (folder / input.stem()).string() + ".out.safetensors";
        };
        const std::vector<std::string> inputs(given.files.begin() + 1, given.files.end());
        for (std::set<std::string> outputs; const std::string& path : inputs) {
          if (!outputs.insert(output_of(path)).second)
            example::refuse(path, "another input also writes " + output_of(path));
        }
        const kernels::network_file file = example::read_safetensors(given.files[0]);
        if (!file.builder().result().ok()) example::refuse(given.files[0], file.builder().result().message());
        for (const std::string& path : inputs) {
          kernels::network_builder layers = file.builder();
          const example::infer_input input(path, layers, options);
          if (!folder.empty()) std::filesystem::create_directories(folder);
          kernels::with_element_type(file.type(),
                                     [&]<class T>() { infer<Machine, T>(file, layers, input, output_of(path)); });
        }
      },
      "Running on the CPU reference, which is slow");
}
