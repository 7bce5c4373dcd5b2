#include "model/architectures/share.h"

#include <algorithm>
#include <utility>
#include <variant>

#include "base/units.h"

namespace motley {
namespace {

using Ranges = std::vector<Range>;

Range Scaled(Range range, int factor) {
  return {range.begin * factor, range.end * factor};
}

void Append(Range range, Ranges& ranges) {
  if (range.size() <= 0) return;
  if (!ranges.empty() && ranges.back().end == range.begin) {
    ranges.back().end = range.end;
  } else {
    ranges.push_back(range);
  }
}

// `picks` count the rows that `source` takes, not those that it stores.
void KeepRows(const Ranges& picks, WeightSource& source) {
  Ranges kept;
  for (const Range& pick : picks) {
    int before = 0;
    for (const Range& stored : source.row_ranges) {
      const int begin = std::max(pick.begin - before, 0);
      const int end = std::min(pick.end - before, stored.size());
      Append({stored.begin + begin, stored.begin + end}, kept);
      before += stored.size();
    }
  }
  source.row_ranges = std::move(kept);
  if (source.row_ranges.empty()) source = {};
}

void KeepCols(const Ranges& picks, WeightSource& source) {
  if (source.empty()) return;
  WeightSource::Columns columns = {.stored = source.cols};
  source.cols = 0;
  for (const Range& pick : picks) {
    Append(pick, columns.ranges);
    source.cols += pick.size();
  }
  if (source.cols < columns.stored) source.columns = std::move(columns);
  if (source.cols == 0) source = {};
}

void Keep(const LayerShare& /*share*/, std::monostate /*nothing*/) {}

void Keep(const LayerShare& share, AttentionSpec& spec) {
  const int group = spec.query.rows() / spec.key.rows();
  const Range heads = share.heads;
  const Range kv_heads = {heads.begin / group,
                          DivideRoundingUp(heads.end, group)};
  const Ranges q = {Scaled(heads, spec.head_size)};
  const Ranges kv = {Scaled(kv_heads, spec.head_size)};
  for (WeightSource* rows : {&spec.query, &spec.gate}) KeepRows(q, *rows);
  for (WeightSource* rows : {&spec.key, &spec.value}) KeepRows(kv, *rows);
  for (WeightSource* cols : {&spec.output, &spec.query_bias})
    KeepCols(q, *cols);
  for (WeightSource* cols : {&spec.key_bias, &spec.value_bias}) {
    KeepCols(kv, *cols);
  }
}

void Keep(const LayerShare& share, DeltaNetSpec& spec) {
  // Every run of `key_heads` parts gives up the same ones. The queries are a
  // run and so are the keys. The values are one run of whole groups, or one run
  // for each member of a group.
  const auto add_runs = [&](int first, int runs, int size, Ranges& picks) {
    for (; runs > 0; --runs, first += spec.key_heads * size) {
      const Range own = Scaled(share.heads, size);
      picks.push_back({first + own.begin, first + own.end});
    }
  };
  const int group = spec.value_heads / spec.key_heads;
  const int runs = spec.order == HeadOrder::kTiled ? group : 1;
  const int size = spec.head_size;
  Ranges channels;
  Ranges values;
  Ranges heads;
  add_runs(0, 2, size, channels);
  add_runs(2 * spec.key_heads * size, runs, group / runs * size, channels);
  add_runs(0, runs, group / runs * size, values);
  add_runs(0, runs, group / runs, heads);
  for (WeightSource* rows : {&spec.qkv, &spec.conv}) KeepRows(channels, *rows);
  for (WeightSource* rows : {&spec.alpha, &spec.beta}) KeepRows(heads, *rows);
  for (WeightSource* cols : {&spec.alpha_bias, &spec.decay_rate}) {
    KeepCols(heads, *cols);
  }
  KeepRows(values, spec.gate);
  KeepCols(values, spec.output);
  spec.key_heads = share.heads.size();
  spec.value_heads = group * spec.key_heads;
}

void KeepHidden(Range hidden, SwiGluSpec& spec) {
  KeepRows({hidden}, spec.gate);
  KeepRows({hidden}, spec.up);
  KeepCols({hidden}, spec.down);
}

void Keep(const LayerShare& share, SwiGluSpec& spec) {
  KeepHidden(share.hidden, spec);
}

void Keep(const LayerShare& share, MoeSpec& spec) {
  if (share.hidden.size() > 0) {
    KeepHidden(share.hidden, *spec.shared);
  } else {
    spec.shared.reset();
    spec.shared_gate = {};
  }
  if (share.borrows()) {
    auto& [gate, up, down] = spec.routed;
    gate.matrices = up.matrices = down.matrices = share.cached_experts;
    return;
  }
  KeepHidden(share.routed_hidden, spec.routed);
  if (share.routed_hidden.size() == 0) {
    spec.router = {};
    spec.experts_per_row = 0;
  }
}

}  // namespace

int Share::cached_layers() const {
  return static_cast<int>(std::ranges::count_if(
      layers, [](const LayerShare& own) { return own.cached_experts > 0; }));
}

bool Share::streams() const {
  return std::ranges::any_of(layers, &LayerShare::streamed);
}

Role RoleOf(absl::Span<const Share> shares, int member) {
  const auto has_tokens = [](const Share& s) { return s.tokens.size() > 0; };
  const absl::Span<const Share> followers = shares.subspan(1);
  Role role = {.grouped = !followers.empty(),
               .shared_layers = static_cast<int>(shares.front().layers.size()),
               .leads = member == 0,
               .splits_head = std::ranges::any_of(followers, has_tokens),
               .first_token = shares[member].tokens.begin};
  const auto has_nothing = [&](const Share& share) {
    const LayerShare& own = share.layers[role.shared_layers - 1];
    return own.heads.size() + own.hidden.size() + own.routed_hidden.size() == 0;
  };
  while (!role.splits_head && role.shared_layers > 0 &&
         std::ranges::all_of(followers, has_nothing)) {
    --role.shared_layers;
  }
  return role;
}

ModelSpec TakeShare(ModelSpec model, Range layers, const Share& share) {
  for (int layer = layers.begin; layer < layers.end; ++layer) {
    const LayerShare& own = share.layers[layer - layers.begin];
    const auto keep = [&](auto& spec) { Keep(own, spec); };
    BlockSpec& block = model.blocks[layer];
    if (own.heads.size() > 0) {
      std::visit(keep, block.mixer);
    } else {
      block.mixer_norm = {};
      block.mixer = std::monostate();
    }
    if (own.hidden.size() > 0 || own.routed_hidden.size() > 0 ||
        own.borrows()) {
      std::visit(keep, block.feed_forward);
    } else {
      block.feed_forward_norm = {};
      block.feed_forward = std::monostate();
    }
  }
  if (layers.end == model.layers()) {
    KeepRows({share.tokens}, model.head);
    if (model.head.empty()) model.head_norm = {};
  }
  if (!share.tokens.Contains(0)) model.drafter.reset();
  return model;
}

}  // namespace motley
