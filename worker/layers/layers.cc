#include "worker/layers/layers.h"

#include <type_traits>
#include <variant>

namespace motley {

std::array<std::optional<HalfLayer>, 2> LoadBlock(const BlockSpec& block,
                                                  Loader& loader,
                                                  SequenceCache& cache) {
  const auto load = [&](const WeightSource& norm, const auto& half) {
    return std::visit(
        [&]<typename Spec>(const Spec& spec) -> std::optional<HalfLayer> {
          if constexpr (std::is_same_v<Spec, std::monostate>) {
            return std::nullopt;
          } else {
            return {{loader.LoadVector(norm), LoadLayer(spec, loader, cache)}};
          }
        },
        half);
  };
  return {load(block.mixer_norm, block.mixer),
          load(block.feed_forward_norm, block.feed_forward)};
}

void RunHalfLayer(Backend& backend, const Pass& pass, const HalfLayer& layer,
                  ConstMatrix in, Matrix out, Scratch scratch) {
  if (backend.RunFused(pass, layer, in, out, scratch)) return;
  const Matrix normed = scratch.TakeMatrix(in.rows, in.cols);
  backend.RmsNorm(in, layer.norm, pass.norm_epsilon, normed);
  std::visit(
      [&](const auto& body) {
        Forward(backend, pass, body, normed, out, scratch);
      },
      layer.body);
}

}  // namespace motley
