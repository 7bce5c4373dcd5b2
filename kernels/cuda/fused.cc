#include "kernels/cuda/fused.h"

#include <initializer_list>
#include <variant>

#include "kernels/cuda/attention.h"
#include "kernels/cuda/delta_net.h"
#include "kernels/cuda/matvec.h"
#include "kernels/cuda/rows.h"

namespace motley::cuda {
namespace {

// Every call of Multiply(), or of a function that takes the device, is a
// launch.
struct Fusion {
  void operator()(const AttentionLayer& layer) {
    const Matrix q = Take(layer.query.rows);
    const Matrix k = Take(layer.key.rows);
    const Matrix v = Take(layer.value.rows);
    const Matrix gate = Take(layer.gate.rows);
    const Matrix mixed = Take(layer.query.rows);
    Multiply({{layer.query, normed, q},
              {layer.key, normed, k},
              {layer.value, normed, v},
              {layer.gate, normed, gate}});
    PrepareAttention(device, pass, layer, q, k, v);
    Attend(device, pass.batch, q, layer.cache, gate, mixed);
    Multiply({{layer.output, {mixed}, out, out.data}});
  }

  void operator()(const DeltaNetLayer& layer) {
    const Matrix projected = Take(layer.qkv.rows);
    const Matrix gate = Take(layer.gate.rows);
    const Matrix alpha = Take(layer.value_heads);
    const Matrix beta = Take(layer.value_heads);
    const Matrix qkv = Take(layer.qkv.rows);
    const Matrix mixed = Take(layer.gate.rows);
    Multiply({{layer.alpha, normed, alpha},
              {layer.beta, normed, beta},
              {layer.qkv, normed, projected},
              {layer.gate, normed, gate}});
    Convolve(device, pass.batch, projected, layer.taps, layer.conv_states, qkv);
    GatedDeltaRule(
        device, pass.batch,
        {layer.key_heads, layer.value_heads, layer.head_size, pass.norm_epsilon,
         qkv, alpha, beta, layer.alpha_bias, layer.decay_rate, layer.order},
        layer.norm, gate, layer.memories, mixed);
    Multiply({{layer.output, {mixed}, out, out.data}});
  }

  // The hidden rows are long, so gating them once beats gating them in every
  // block of the product.
  void operator()(const SwiGluLayer& layer) {
    const Matrix gate = Take(layer.gate.rows);
    const Matrix hidden = Take(layer.up.rows);
    Multiply({{layer.gate, normed, gate}, {layer.up, normed, hidden}});
    Gate(device, Activation::kSilu, gate, hidden);
    Multiply({{layer.down, {hidden}, out, out.data}});
  }

  void operator()(const MoeLayer& layer) {
    const auto& [per_row, router, shared_gate, shared, routed, loan] = layer;
    const Matrix logits = Take(router.rows);
    const Matrix share = Take(shared_gate.rows);
    const Matrix gate = Take(shared.gate.rows);
    const Matrix hidden = Take(shared.up.rows);
    Multiply({{router, normed, logits},
              {shared_gate, normed, share},
              {shared.gate, normed, gate},
              {shared.up, normed, hidden}});
    MatVec shared_down = {
        .weights = shared.down,
        .in = {.values = hidden, .gate = gate.data, .row_gate = share.data},
        .out = out,
        .addend = out.data};
    if (router.rows == 0) return Multiply({shared_down});

    const Routes routes = scratch.TakeRoutes(out.rows, per_row);
    ChooseRoutes(device, logits, routes);
    if (loan.places != nullptr) {
      PlaceRoutes(device, routes, loan.places, loan.uses, routes);
    }

    // The experts may still read `out`, so the shared one's sum goes aside.
    if (shared.down.rows > 0) shared_down.out = Take(out.cols);
    const Matrix gates = scratch.TakeMatrix(routes.size(), routed.gate.rows);
    const Matrix hiddens = scratch.TakeMatrix(routes.size(), routed.up.rows);
    Multiply(
        {{.weights = routed.gate, .in = normed, .out = gates, .routes = routes},
         {.weights = routed.up, .in = normed, .out = hiddens, .routes = routes},
         shared_down});
    Multiply({{.weights = routed.down,
               .in = {.values = hiddens, .gate = gates.data},
               .out = out,
               .addend = shared_down.out.data,
               .routes = routes,
               .sum_routes = true}});
  }

  Matrix Take(int cols) { return scratch.TakeMatrix(out.rows, cols); }
  void Multiply(std::initializer_list<MatVec> products) const {
    MatVecs(device, products);
  }

  Device& device;
  const Pass& pass;
  Matrix out;
  MatVecInput normed;
  Scratch scratch;
};

}  // namespace

void RunFused(Device& device, const Pass& pass, const HalfLayer& layer,
              ConstMatrix in, Matrix out, Scratch scratch) {
  const MatVecInput normed = {in, layer.norm, pass.norm_epsilon};
  std::visit(Fusion{device, pass, out, normed, scratch}, layer.body);
}

}  // namespace motley::cuda
