// version_1.safetensors has every kind of layer. It also holds an input, and as `target`, PyTorch's result for that.
// It must never change. Nor must the two files of version 2, whose `target` is from the format's formula, in PyTorch.
#include <fstream>
#include <functional>
#include <iterator>

#include <sparse_network/networks.hpp>

#include "../../examples/support/tensor_files.hpp"

namespace kernels::support {
namespace {

using json = nlohmann::json;
constexpr const char* stored_path = KERNELS_TESTS_DIR "/sparse_network/version_1.safetensors";

std::vector<std::byte> bytes_of(const std::string& text) {
  const auto bytes = std::as_bytes(std::span(text));
  return {bytes.begin(), bytes.end()};
}

std::string with_length(const std::string& header) {
  const std::uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), 8) + header;
}

/// The stored file, taken apart.
struct file_parts {
  json header, layers;
  std::string data;

  file_parts() {
    std::ifstream file(stored_path, std::ios::binary);
    const std::string whole(std::istreambuf_iterator<char>(file), {});
    std::uint64_t length = 0;
    std::memcpy(&length, whole.data(), 8);
    header = json::parse(whole.substr(8, length));
    layers = json::parse(header["__metadata__"]["layers"].get<std::string>());
    data = whole.substr(8 + length);
  }

  [[nodiscard]] std::string joined() const {
    json whole = header;
    if (whole.contains("__metadata__") && whole["__metadata__"].is_object())
      whole["__metadata__"]["layers"] = layers.dump();
    return with_length(whole.dump()) + data;
  }
};

/// Replaces or removes one value, anywhere below `node`.
void mutate(json& node, random_source& random) {
  if (node.is_structured() && !node.empty() && random.chance(0.9)) {
    const auto child = std::next(node.begin(), random.between(0, static_cast<int>(node.size()) - 1));
    return random.chance(0.1) ? void(node.erase(child)) : mutate(*child, random);
  }
  node = random.one_of<json>({0,
                              1,
                              2,
                              3,
                              5,
                              -1,
                              0.5,
                              4096,
                              INT32_MAX,
                              INT64_MAX,
                              UINT64_MAX,
                              1e300,
                              true,
                              nullptr,
                              "",
                              "conv",
                              "add",
                              "dense",
                              "input",
                              "F16",
                              json::array(),
                              json::object(),
                              json::array({1, 2})});
}

}  // namespace

TEMPLATE_TEST_CASE("the stored file of version 1 gives PyTorch's result", "[sparse_network]", cpu_reference,
                   compiled_gpu) {
  const network_file file = example::read_safetensors(stored_path);
  const auto values = [&](const char* name) { return example::values_of(name, *example::find_tensor(file, name)); };
  CHECK(file.type() == tensor_type::float32);
  network_builder layers = file.builder();
  REQUIRE(layers.takes_points());
  layers.skip_voxelizing();
  const std::vector<double> indices = values("indices");
  const auto found =
      test_network<TestType, float>(layers, file.tensors()).run({indices.begin(), indices.end()}, values("features"));
  require_close(found[0].values, values("target"), 0, 1e-5);
  require_close(found[1].values, values("dense_target"), 0, 1e-5);

  test_network<TestType, float> whole(file.builder(), file.tensors());
  const auto points = whole.on.input(elements<float>(values("features")));  // each is in its own voxel
  whole.on.finish(
      network_forward(whole.executor, {.network = &whole.net, .rows = indices.size() / 4, .points = points}));
  require_close(whole.outputs()[1].values, values("dense_target"), 0, 1e-5);
}

TEST_CASE("the stored files of version 2 give their formula's result", "[sparse_network][quantized]") {
  for (const std::string precision : {"int8", "fp8"}) {
    const network_file file =
        example::read_safetensors(KERNELS_TESTS_DIR "/sparse_network/version_2_" + precision + ".safetensors");
    const auto values = [&](const char* name) { return example::values_of(name, *example::find_tensor(file, name)); };
    const std::vector<double> indices = values("indices");
    test_network<cpu_reference, float> net(file.builder(), file.tensors());
    require_close(net.run({indices.begin(), indices.end()}, values("features"))[0].values, values("target"), 0, 1e-5);
  }
}

TEST_CASE("a file with a fixed grid or fixed batches can be resized in all but those", "[sparse_network]") {
  file_parts parts;
  parts.layers[0]["fixed_grid"] = true;
  network_file file;
  REQUIRE(file.parse(bytes_of(parts.joined())).ok());
  network_builder layers = file.builder();
  layers.resize({.grid = {8, 8, 8}, .batches = 3, .capacity = 500});
  REQUIRE(layers.result().ok());
  CHECK(layers.capacity() == 500);
  layers.resize({.grid = {8, 9, 8}});
  require_failure(layers.result(), "grid must be 8 x 8 x 8: the model sets its own spatial_shape");
  parts.layers[0]["fixed_batches"] = true;
  REQUIRE(file.parse(bytes_of(parts.joined())).ok());
  layers = file.builder();
  layers.resize({.batches = 3});
  require_failure(layers.result(), "batches must be 1: the model sets its own batch_size");
}

TEST_CASE("a tensor of any type is ignored, unless a layer names it", "[sparse_network]") {
  for (const auto& [type, bytes] : {std::pair{"F8_E8M0", 4}, {"F4", 2}, {"F6_E2M3", 3}, {"C64", 32}, {"BOOL", 4}}) {
    CAPTURE(type);
    file_parts parts;
    parts.header["spare"] = {
        {"dtype", type}, {"shape", {4}}, {"data_offsets", {parts.data.size(), parts.data.size() + bytes}}};
    parts.data.append(bytes, '\0');
    network_file file;
    CHECK(file.parse(bytes_of(parts.joined())).ok());
    std::swap(parts.header["spare"], parts.header["stem.bias"]);
    require_failure(file.parse(bytes_of(parts.joined())), "'stem.bias' must be float16");
  }
}

TEST_CASE("a bad file gets a status that names the cause", "[sparse_network]") {
  const file_parts good;
  network_file file;
  REQUIRE(file.parse(bytes_of(good.joined())).ok());
  const auto refuses_bytes = [&](const std::string& text, const std::string& bytes) {
    require_failure(file.parse(bytes_of(bytes)), text);
  };
  const auto refuses = [&](const std::string& text, const std::function<void(file_parts&)>& spoil) {
    file_parts parts = good;
    spoil(parts);
    refuses_bytes(text, parts.joined());
  };
  refuses_bytes("the file is empty", "");
  refuses_bytes("truncated within its header", good.joined().substr(0, 100));
  refuses_bytes("as from torch.save", "PK\3\4 and so on");
  refuses_bytes("Git LFS pointer", "version https://git-lfs.github.com/spec/v1");
  refuses_bytes("over the limit of 8 MiB", with_length(std::string((8 << 20) + 1, ' ')));
  refuses_bytes("nests deeper than 8", with_length(std::string(1 << 20, '[')));
  refuses_bytes("not valid JSON", with_length("{\"a\":"));
  refuses("the file is truncated: the tensor", [](auto& parts) { parts.data.pop_back(); });
  refuses("bytes after its last tensor", [](auto& parts) { parts.data.push_back(0); });
  refuses("the version '3', but this release reads only 1 and 2",
          [](auto& parts) { parts.header["__metadata__"]["version"] = "3"; });
  refuses("the dtype must be", [](auto& parts) { parts.header["__metadata__"]["dtype"] = "I32"; });
  refuses("'stem.weight' has data_offsets that do not fit",
          [](auto& parts) { parts.header["stem.weight"]["shape"][0] = 1LL << 62; });
  refuses("overlaps another", [](auto& parts) { parts.header["copy"] = parts.header["stem.weight"]; });
  refuses("'other.weight' is missing", [](auto& parts) { parts.layers[1]["name"] = "other"; });
  refuses("'stem.weight' must be [4, 3, 3, 5, 3], not [4, 3, 3, 3, 3]",
          [](auto& parts) { parts.layers[1]["kernel"][2] = 5; });
  refuses("layer 1: the field 'op' is 'attention', which is unknown",
          [](auto& parts) { parts.layers[1]["op"] = "attention"; });
  refuses("layer 1: the field 'heads' is unknown", [](auto& parts) { parts.layers[1]["heads"] = 2; });
  refuses("layer 1: the field 'bias' is missing", [](auto& parts) { parts.layers[1].erase("bias"); });
  refuses("layer 1: the field 'kernel' must have 3 numbers", [](auto& parts) { parts.layers[1]["kernel"] = 3; });
  refuses("inputs must be results of earlier layers", [](auto& parts) { parts.layers[1]["inputs"][0] = 1; });
  refuses("more than 4096 layers", [](auto& parts) { parts.layers[4096] = 0; });
  require_failure(file.read("absent.safetensors"), "No such file");
  CHECK(file.builder().result().ok());

  file_parts bare = good;
  bare.header.erase("__metadata__");
  REQUIRE(file.parse(bytes_of(bare.joined())).ok());
  CHECK(example::find_tensor(file, "stem.weight") != nullptr);
  require_failure(file.builder().result(), "the file has tensors but no layers");
}

// The sanitize preset runs this too. KERNELS_FUZZ_TRIALS makes it longer.
TEST_CASE("a mutated file is refused, or builds and runs", "[sparse_network]") {
  const file_parts good;
  const char* asked = std::getenv("KERNELS_FUZZ_TRIALS");
  const int trials = asked != nullptr ? std::stoi(asked) : 600;
  random_source random(1);
  int refused = 0, ran = 0;
  for (int trial = 0; trial < trials; ++trial) {
    file_parts parts = good;
    if (trial % 4 != 0) mutate(trial % 4 == 1 ? parts.header : parts.layers, random);
    std::string bytes = parts.joined();
    const auto anywhere = [&] { return random.between(0, static_cast<int>(bytes.size()) - 1); };
    if (trial % 4 == 0) bytes[anywhere()] = static_cast<char>(random.between(0, 255));
    if (trial % 16 == 0) bytes.resize(anywhere());

    network_file file;
    const bool opened = file.parse(bytes_of(bytes)).ok() && file.builder().result().ok();
    refused += opened ? 0 : 1;
    if (!opened) continue;
    const std::size_t needed = network_bytes<float>(cpu_reference{}, {.builder = &file.builder()});
    REQUIRE(needed > 0);
    if (needed > 1 << 24) continue;
    test_network<cpu_reference, float> model(file.builder());
    if (!load_weights(model.executor, {.network = &model.net, .tensors = file.tensors()}).ok()) continue;
    const std::vector<float> point(file.builder().in_channels(), 1.5F);
    network_forward_args<float> args = {.network = &model.net, .rows = 1};
    (file.builder().takes_points() ? args.points : args.features) = point.data();
    if (args.features != nullptr) args.coords = model.on.input(coordinates{0, 1, 1, 1});
    model.on.finish(network_forward(model.executor, args));
    ++ran;
  }
  CHECK(refused > trials / 2);
  CHECK(ran > trials / 50);
}

}  // namespace kernels::support
