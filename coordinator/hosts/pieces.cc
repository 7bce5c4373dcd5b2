#include "coordinator/hosts/pieces.h"

#include <openssl/sha.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <functional>
#include <set>
#include <thread>
#include <variant>

#include "base/status.h"
#include "model/architectures/planned.h"

namespace motley {
namespace {

using Sources = std::vector<WeightSource>;

// These bind every field, so that one that is added cannot be forgotten.

Sources SourcesOf(std::monostate /*nothing*/) { return {}; }

Sources SourcesOf(const AttentionSpec& spec) {
  const auto& [head_size, pairing, query, key, value, output, query_bias,
               key_bias, value_bias, query_norm, key_norm, gate, cache] = spec;
  return {query,    key,        value,      output,   query_bias,
          key_bias, value_bias, query_norm, key_norm, gate};
}

Sources SourcesOf(const DeltaNetSpec& spec) {
  const auto& [key_heads, value_heads, head_size, qkv, gate, alpha, beta,
               output, conv, alpha_bias, decay_rate, norm, order] = spec;
  return {qkv, gate, alpha, beta, output, conv, alpha_bias, decay_rate, norm};
}

Sources SourcesOf(const SwiGluSpec& spec) {
  const auto& [gate, up, down] = spec;
  return {gate, up, down};
}

Sources SourcesOf(const MoeSpec& spec) {
  const auto& [experts_per_row, router, routed, shared, shared_gate] = spec;
  Sources sources = SourcesOf(routed);
  sources.insert(sources.end(), {router, shared_gate});
  if (shared) {
    std::ranges::copy(SourcesOf(*shared), std::back_inserter(sources));
  }
  return sources;
}

Sources SourcesOf(const BlockSpec& block) {
  const auto& [mixer_norm, mixer, feed_forward_norm, feed_forward] = block;
  Sources sources = {mixer_norm, feed_forward_norm};
  const auto add = [&](const auto& spec) {
    std::ranges::copy(SourcesOf(spec), std::back_inserter(sources));
  };
  std::visit(add, mixer);
  std::visit(add, feed_forward);
  return sources;
}

Sources SourcesOf(const DrafterSpec& spec) {
  const auto& [embedding_norm, hidden_norm, projection, block, head_norm] =
      spec;
  Sources sources = SourcesOf(block);
  sources.insert(sources.end(),
                 {embedding_norm, hidden_norm, projection, head_norm});
  return sources;
}

Sources SourcesOf(const ModelSpec& model, Range layers) {
  Sources sources;
  const auto add = [&](const auto& spec) {
    std::ranges::copy(SourcesOf(spec), std::back_inserter(sources));
  };
  if (layers.begin == 0 || model.drafter) sources.push_back(model.embedding);
  for (int layer = layers.begin; layer < layers.end; ++layer) {
    add(model.blocks[layer]);
  }
  if (layers.end == model.layers()) {
    sources.insert(sources.end(), {model.head_norm, model.head});
  }
  if (model.drafter) add(*model.drafter);
  return sources;
}

// Without what it borrows, which its machine has for the expert hosts.
Share OwnShareOf(const internal::StageMember& member) {
  Share share = ShareOf(member);
  for (LayerShare& layer : share.layers) {
    layer.cached_experts = 0;
    layer.streamed = false;
  }
  return share;
}

bool Holds(const MappedMemory& file, const std::byte* address) {
  return std::less_equal()(file.data(), address) &&
         std::less()(address, file.data() + file.size());
}

// All that comes before its first tensor.
absl::string_view HeaderOf(const GgufFile& file, const MappedMemory& part) {
  int64_t bytes = part.size();
  for (const GgufTensor& tensor : file.tensors()) {
    if (!Holds(part, tensor.data.data())) continue;
    bytes = std::min<int64_t>(bytes, tensor.data.data() - part.data());
  }
  return part.text().substr(0, bytes);
}

// Collects pieces, each once, in the order of the files.
class Cutter {
 public:
  explicit Cutter(ModelFiles files) : files_(files) {}

  // Nothing more is then added for the tensor that begins there.
  void AddWhole(const std::byte* start, int64_t bytes) {
    if (whole_.insert(start).second) AddRuns(start, bytes, bytes, 1);
  }

  void Add(const WeightSource& source) {
    if (source.empty() || whole_.contains(source.data)) return;
    const int64_t row_bytes = source.stored_row_bytes();
    const int64_t matrix_bytes = row_bytes * source.stored_rows;
    for (const std::byte* matrix : source.scattered) {
      AddWhole(matrix, matrix_bytes);
    }
    if (!source.scattered.empty()) return;
    const bool all_rows = source.rows() == source.stored_rows;
    if (all_rows && !source.columns) {
      return AddWhole(source.data, matrix_bytes * source.matrices);
    }
    for (const Range& rows : source.row_ranges) {
      const std::byte* start = source.data + rows.begin * row_bytes;
      if (!source.columns) {
        AddRuns(start, rows.size() * row_bytes, matrix_bytes, source.matrices);
      } else if (rows.size() == source.stored_rows) {
        AddColumns(source, start, int64_t{rows.size()} * source.matrices);
      } else {
        for (int matrix = 0; matrix < source.matrices; ++matrix) {
          AddColumns(source, start + matrix * matrix_bytes, rows.size());
        }
      }
    }
  }

  internal::PieceList Finish() const {
    internal::PieceList list;
    for (const auto& [file, offset, run_bytes, stride, runs] : pieces_) {
      internal::Piece& piece = *list.add_pieces();
      piece.set_file(static_cast<int>(file));
      piece.set_offset(offset);
      piece.set_run_bytes(run_bytes);
      piece.set_stride(stride);
      piece.set_runs(runs);
    }
    return list;
  }

 private:
  void AddColumns(const WeightSource& source, const std::byte* start,
                  int64_t rows) {
    for (const Range& cols : source.columns->ranges) {
      AddRuns(start + BytesOf(source.type, cols.begin),
              BytesOf(source.type, cols.size()), source.stored_row_bytes(),
              rows);
    }
  }

  void AddRuns(const std::byte* start, int64_t run_bytes, int64_t stride,
               int64_t runs) {
    if (run_bytes == 0) return;
    int64_t file = 0;
    while (!Holds(files_[file], start)) ++file;
    const int64_t together = std::max<int64_t>(kMaxPieceSpan / stride, 1);
    for (int64_t run = 0; run < runs; run += together) {
      const int64_t offset = start - files_[file].data() + run * stride;
      const int64_t count = std::min(together, runs - run);
      for (int64_t at = 0; at < run_bytes; at += kMaxPieceSpan) {
        const int64_t bytes = std::min(run_bytes - at, kMaxPieceSpan);
        pieces_.insert(
            {file, offset + at, bytes, count > 1 ? stride : bytes, count});
      }
    }
  }

  const ModelFiles files_;
  std::set<const std::byte*> whole_;
  std::set<std::array<int64_t, 5>> pieces_;
};

int64_t SpanBytes(const internal::Piece& piece) {
  return (piece.runs() - 1) * piece.stride() + piece.run_bytes();
}

}  // namespace

internal::StoredModel DescribeModel(const GgufFile& file) {
  constexpr size_t kSampleBytes = 64;
  internal::StoredModel model;
  std::string traits;
  for (const MappedMemory& part : file.parts()) {
    model.add_file_bytes(part.size());
    absl::StrAppend(&traits, DigestOf(HeaderOf(file, part)), part.size());
  }
  for (const GgufTensor& tensor : file.tensors()) {
    traits.append(reinterpret_cast<const char*>(tensor.data.data()),
                  std::min(tensor.data.size(), kSampleBytes));
  }
  model.set_id(DigestOf(traits));
  return model;
}

absl::StatusOr<internal::PieceList> PiecesFor(const GgufFile& file,
                                              const internal::Plan& plan,
                                              int machine) {
  ASSIGN_OR_RETURN(const ModelSpec model, ReadPlannedModel(file, plan));
  Cutter cutter(file.parts());
  for (const MappedMemory& part : file.parts()) {
    cutter.AddWhole(part.data(), std::ssize(HeaderOf(file, part)));
  }
  // They are small, and ReadModelSpec() itself reads some.
  for (const GgufTensor& tensor : file.tensors()) {
    if (tensor.shape.size() > 1) continue;
    cutter.AddWhole(tensor.data.data(), std::ssize(tensor.data));
  }
  for (const internal::Stage& stage : plan.stages()) {
    const Range layers = RangeOf(stage.layers());
    for (const internal::StageMember& member : stage.members()) {
      if (plan.workers(member.worker()).machine() != machine) continue;
      const ModelSpec own = TakeShare(model, layers, OwnShareOf(member));
      for (const WeightSource& source : SourcesOf(own, layers)) {
        cutter.Add(source);
      }
    }
  }
  return cutter.Finish();
}

bool IsWithin(const internal::Piece& piece,
              const internal::StoredModel& model) {
  // In this order, nothing overflows.
  return piece.file() >= 0 && piece.file() < model.file_bytes_size() &&
         piece.run_bytes() > 0 && piece.run_bytes() <= piece.stride() &&
         piece.stride() <= kMaxPieceSpan && piece.runs() > 0 &&
         piece.runs() <= kMaxPieceSpan && SpanBytes(piece) <= kMaxPieceSpan &&
         piece.offset() >= 0 &&
         piece.offset() <= model.file_bytes(piece.file()) - SpanBytes(piece);
}

int64_t BytesIn(const internal::Piece& piece) {
  return piece.runs() * piece.run_bytes();
}

int64_t BytesIn(const internal::PieceList& list) {
  int64_t bytes = 0;
  for (const internal::Piece& piece : list.pieces()) bytes += BytesIn(piece);
  return bytes;
}

absl::string_view SpanOf(const internal::Piece& piece, ModelFiles files) {
  return files[piece.file()].text().substr(piece.offset(), SpanBytes(piece));
}

std::string Gather(const internal::Piece& piece, ModelFiles files) {
  const absl::string_view span = SpanOf(piece, files);
  std::string bytes;
  bytes.reserve(BytesIn(piece));
  for (int64_t run = 0; run < piece.runs(); ++run) {
    bytes.append(span.data() + run * piece.stride(), piece.run_bytes());
  }
  DropFilePages({reinterpret_cast<const std::byte*>(span.data()), span.size()});
  return bytes;
}

std::string DigestOf(absl::string_view bytes) {
  std::string digest(SHA256_DIGEST_LENGTH, '\0');
  SHA256(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(),
         reinterpret_cast<unsigned char*>(digest.data()));
  return digest;
}

std::vector<std::string> DigestsOf(const internal::PieceList& list, Range batch,
                                   ModelFiles files) {
  std::vector<std::string> digests(batch.size());
  std::atomic<int> next = 0;
  const auto work = [&] {
    for (int i = next++; i < batch.size(); i = next++) {
      digests[i] = DigestOf(Gather(list.pieces(batch.begin + i), files));
    }
  };
  // More would outrun any disk.
  std::vector<std::jthread> threads(
      std::clamp(std::thread::hardware_concurrency(), 1U, 8U));
  for (std::jthread& thread : threads) thread = std::jthread(work);
  threads.clear();
  return digests;
}

}  // namespace motley
