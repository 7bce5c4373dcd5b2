#include "worker/layers/layers.h"

#include <variant>

namespace motley {

void RunHalfLayer(Backend& backend, const Pass& pass, const HalfLayer& layer,
                  Matrix stream, Scratch scratch) {
  if (backend.RunFused(pass, layer, stream, scratch)) return;
  const Matrix normed = scratch.TakeMatrix(stream.rows, stream.cols);
  backend.RmsNorm(stream, layer.norm, pass.norm_epsilon, normed);
  std::visit(
      [&](const auto& body) {
        Forward(backend, pass, body, normed, stream, scratch);
      },
      layer.body);
}

}  // namespace motley
