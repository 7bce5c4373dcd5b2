// The bytes of a model's files that one machine's workers read, cut into pieces
// that are each checked and sent by themselves.

#ifndef MOTLEY_COORDINATOR_HOSTS_PIECES_H_
#define MOTLEY_COORDINATOR_HOSTS_PIECES_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "base/mapped_memory.h"
#include "base/range.h"
#include "base/units.h"
#include "model/gguf/gguf_file.h"
#include "motley/internal/hosts.pb.h"

namespace motley {

// From a piece's first byte to its last.
inline constexpr int64_t kMaxPieceSpan = 4 * kMiB;

using ModelFiles = absl::Span<const MappedMemory>;

// The id goes by the headers and the start of every tensor, so it is quick.
// Models that it cannot tell apart only cost a transfer.
internal::StoredModel DescribeModel(const GgufFile& file);

// The headers, all vectors, and of each matrix only the rows and columns that
// the plan gives to workers on `machine`.
absl::StatusOr<internal::PieceList> PiecesFor(const GgufFile& file,
                                              const internal::Plan& plan,
                                              int machine);

// Whether it lies within the model's files. The rest require that.
bool IsWithin(const internal::Piece& piece, const internal::StoredModel& model);

int64_t BytesIn(const internal::Piece& piece);
int64_t BytesIn(const internal::PieceList& list);

// All from its first byte to its last.
absl::string_view SpanOf(const internal::Piece& piece, ModelFiles files);
// Its runs, joined.
std::string Gather(const internal::Piece& piece, ModelFiles files);

// SHA-256.
std::string DigestOf(absl::string_view bytes);
// That of Gather() for each piece in `batch`, worked out on all cores.
std::vector<std::string> DigestsOf(const internal::PieceList& list, Range batch,
                                   ModelFiles files);

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_HOSTS_PIECES_H_
