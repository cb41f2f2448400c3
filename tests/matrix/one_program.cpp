#include <matrix/older_architecture.hpp>
#include <sparse_conv/backward/gradients.hpp>
#include <sparse_norm/norm.hpp>

namespace kernels::support {
namespace {

template <int Architecture>
void check_build([[maybe_unused]] sparse_conv_path expected) {
  if constexpr (KERNELS_HAVE_CUDA != 0) {
    random_source random(1);
    auto host = random_layer<bfloat16>(random, shell(32), 64, 64);
    host.plan = planning::none;
    loaded_layer<compiled_gpu, bfloat16> loaded(host);
    const gpu executor = {stream(), loaded.on.bytes(compiled_for<Architecture>::workspace(loaded.args))};
    loaded.on.finish(compiled_for<Architecture>::forward(executor, loaded.args));
    CHECK(loaded.launched.path == expected);
    require_matches<bfloat16>(doubles(loaded.output()), output_of<cpu_reference>(host));

    loaded.args.force.path = sparse_conv_path::wgmma;
    CHECK(compiled_for<Architecture>::forward(executor, loaded.args).code() == errc::unsupported);

    const auto problem = random_backward<bfloat16>(random, submanifold_pairs(shell(16)), 64, 64);
    loaded_backward<compiled_gpu, bfloat16> backward(problem);
    const gpu roomy = {stream(), backward.on.bytes(compiled_for<Architecture>::workspace(backward.args))};
    backward.on.finish(compiled_for<Architecture>::backward(roomy, backward.args));
    CHECK(backward.launched.path == expected);
    CHECK(backward.weight_path == expected);
    require_same_gradients<bfloat16>(backward.result(), gradients_of<cpu_reference>(problem));

    const auto norm = random_norm<bfloat16>(random, norm_type::batch, 900, 24);
    loaded_norm<compiled_gpu, bfloat16> rows(norm);
    rows.on.finish(compiled_for<Architecture>::normalise({stream(), rows.on.executor(rows.batch_forward).workspace},
                                                         rows.batch_forward));
    rows.on.run(rows.batch_backward);
    require_same_results<bfloat16>(rows.results(), results_of<cpu_reference>(norm));
  }
}

}  // namespace

TEST_CASE("each source file of a program keeps the kernels of its own architecture", "[sparse_conv]") {
  require_gpu();
  check_build<75>(sparse_conv_path::simt);
  if (this_gpu().has_mma) check_build<80>(sparse_conv_path::mma);
}

}  // namespace kernels::support
