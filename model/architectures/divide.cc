#include <algorithm>
#include <cmath>
#include <numeric>
#include <variant>

#include "model/architectures/share.h"

namespace motley {
namespace {

using Ranges = std::vector<Range>;

// Deals out whole units in proportion to weights, and remembers what rounding
// owes to whom.
class Dealer {
 public:
  explicit Dealer(absl::Span<const double> weights)
      : parts_(weights.begin(), weights.end()), owed_(weights.size()) {
    const double total = std::reduce(parts_.begin(), parts_.end());
    for (double& part : parts_) part /= total;
  }

  int members() const { return static_cast<int>(parts_.size()); }
  absl::Span<const double> parts() const { return parts_; }

  // Cuts `whole` into one range a member, each a multiple of `unit` long.
  Ranges Deal(Range whole, int unit) {
    const int units = whole.size() / unit;
    std::vector<int> counts(members());
    int left = units;
    for (int m = 0; m < members(); ++m) {
      owed_[m] += parts_[m] * whole.size();
      counts[m] = std::clamp(static_cast<int>(owed_[m] / unit), 0, left);
      owed_[m] -= counts[m] * unit;
      left -= counts[m];
    }
    for (; left > 0; --left) {
      const auto most = std::ranges::max_element(owed_);
      ++counts[most - owed_.begin()];
      *most -= unit;
    }
    Ranges ranges;
    for (int begin = whole.begin; const int count : counts) {
      ranges.push_back({begin, begin + count * unit});
      begin += count * unit;
    }
    return ranges;
  }

 private:
  std::vector<double> parts_;
  std::vector<double> owed_;
};

// The fewest heads whose columns of `output` are whole blocks.
int HeadsInBlocks(const WeightSource& output, int head_size) {
  return std::lcm(InfoOf(output.type).block_weights, head_size) / head_size;
}

// Gives each of `clusters` a run of members, and divides its heads among them.
Ranges DivideClusters(int clusters, int cluster_heads, int unit,
                      absl::Span<const double> parts) {
  Ranges ranges;
  const int members = static_cast<int>(parts.size());
  double so_far = 0;
  for (int c = 0, end = 0; c < clusters; ++c) {
    const int begin = end;
    const int clusters_left = clusters - 1 - c;
    do {
      so_far += parts[end++];
    } while (
        end < members - clusters_left &&
        (clusters_left == 0 || so_far + parts[end] / 2 < (c + 1.0) / clusters));
    const Range heads = {c * cluster_heads, (c + 1) * cluster_heads};
    std::ranges::copy(
        Dealer(parts.subspan(begin, end - begin)).Deal(heads, unit),
        std::back_inserter(ranges));
  }
  return ranges;
}

Ranges DivideHeads(const AttentionSpec& spec, Dealer& dealer) {
  const int heads = spec.query.rows() / spec.head_size;
  const int group = spec.query.rows() / spec.key.rows();
  const int unit = HeadsInBlocks(spec.output, spec.head_size);
  // With more workers than groups, those within a group each keep its cache.
  if (heads / group < dealer.members() && group % unit == 0) {
    return DivideClusters(heads / group, group, unit, dealer.parts());
  }
  return dealer.Deal({0, heads}, std::lcm(group, unit));
}

Ranges DivideHeads(const DeltaNetSpec& spec, Dealer& dealer) {
  const int side_by_side =
      spec.order == HeadOrder::kGrouped ? spec.value_heads / spec.key_heads : 1;
  const int unit = HeadsInBlocks(spec.output, side_by_side * spec.head_size);
  return dealer.Deal({0, spec.key_heads},
                     spec.key_heads % unit == 0 ? unit : spec.key_heads);
}

// Kernels like long runs of columns, as long as there are enough to go round.
Ranges DivideHidden(const SwiGluSpec& spec, Dealer& dealer) {
  const int hidden = spec.down.cols;
  int unit = InfoOf(spec.down.type).block_weights;
  for (const int run : {32, 256}) {
    if (hidden % run == 0 && hidden / run >= 2 * dealer.members()) {
      unit = std::max(unit, run);
    }
  }
  return dealer.Deal({0, hidden}, unit);
}

}  // namespace

std::vector<Share> Divide(const ModelSpec& model, Range layers,
                          const Division& division) {
  const int members = static_cast<int>(division.weights.size());
  std::vector<Share> shares(members + division.expert_hosts,
                            {.layers = std::vector<LayerShare>(layers.size())});
  // A debt in one kind of weights is not paid in another.
  Dealer attention(division.weights);
  Dealer delta_nets(division.weights);
  Dealer dense(division.weights);
  Dealer routed(division.weights);
  Dealer hosted(std::vector<double>(division.expert_hosts, 1));

  for (int layer = layers.begin; layer < layers.end; ++layer) {
    const auto give = [&](Range LayerShare::* part, const Ranges& ranges,
                          int member = 0) {
      for (const Range& range : ranges) {
        shares[member++].layers[layer - layers.begin].*part = range;
      }
    };
    const BlockSpec& block = model.blocks[layer];
    if (const auto* spec = std::get_if<AttentionSpec>(&block.mixer)) {
      give(&LayerShare::heads, DivideHeads(*spec, attention));
    } else {
      give(&LayerShare::heads,
           DivideHeads(std::get<DeltaNetSpec>(block.mixer), delta_nets));
    }

    const auto* moe = std::get_if<MoeSpec>(&block.feed_forward);
    if (moe == nullptr) {
      give(&LayerShare::hidden,
           DivideHidden(std::get<SwiGluSpec>(block.feed_forward), dense));
      continue;
    }
    if (moe->shared)
      give(&LayerShare::hidden, DivideHidden(*moe->shared, dense));
    if (division.expert_hosts > 0 && layer < division.hosted_layers) {
      give(&LayerShare::routed_hidden, DivideHidden(moe->routed, hosted),
           members);
    } else {
      give(&LayerShare::routed_hidden, DivideHidden(moe->routed, routed));
    }
  }

  if (layers.end == model.layers()) {
    const Ranges tokens =
        Dealer(division.weights).Deal({0, model.vocabulary()}, 1);
    // However small its weight, the leader gets the first token.
    for (int m = 0; m < members; ++m) {
      shares[m].tokens = {std::max(tokens[m].begin, m > 0 ? 1 : 0),
                          std::max(tokens[m].end, 1)};
    }
  }
  return shares;
}

}  // namespace motley
