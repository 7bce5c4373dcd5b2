#include "coordinator/hosts/share_transfer.h"

#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "base/status.h"

namespace motley {
namespace {

using internal::Frame;

constexpr int kBatchPieces = 64;

std::vector<Range> BatchesOf(const internal::PieceList& list) {
  std::vector<Range> batches;
  for (int begin = 0; begin < list.pieces_size(); begin += kBatchPieces) {
    batches.push_back(
        {begin, std::min(begin + kBatchPieces, list.pieces_size())});
  }
  return batches;
}

absl::Status Broken() {
  return absl::UnavailableError("The connection broke.");
}

absl::StatusOr<Frame> ReadFrom(Line& line) {
  Frame frame;
  if (!line.Read(frame)) return Broken();
  RETURN_IF_ERROR(FromError(frame.error()));
  return frame;
}

absl::StatusOr<int64_t> ReceivePieces(const internal::PieceList& list,
                                      absl::StatusOr<ShareCopy> copy,
                                      Line& line) {
  RETURN_IF_ERROR(copy.status());
  int64_t received_bytes = 0;
  for (const Range batch : BatchesOf(list)) {
    Frame own;
    for (std::string& digest : DigestsOf(list, batch, copy->files())) {
      own.add_digests(std::move(digest));
    }
    if (!line.Write(own)) return Broken();
    for (;;) {
      ASSIGN_OR_RETURN(const Frame frame, ReadFrom(line));
      if (frame.digests().empty()) break;
      if (frame.piece() < batch.begin || frame.piece() >= batch.end ||
          std::ssize(frame.data()) != BytesIn(list.pieces(frame.piece())) ||
          DigestOf(frame.data()) != frame.digests(0)) {
        return absl::DataLossError(
            "A piece was damaged on its way. Check the network and both "
            "machines' memory, and start the server again.");
      }
      RETURN_IF_ERROR(copy->Write(list.pieces(frame.piece()), frame.data()));
      received_bytes += std::ssize(frame.data());
    }
  }
  return received_bytes;
}

}  // namespace

absl::StatusOr<int64_t> SendShare(
    const internal::PieceList& list, ModelFiles files, Line& line,
    absl::FunctionRef<void(int64_t)> on_progress) {
  int64_t sent_bytes = 0;
  int64_t done_bytes = 0;
  for (const Range batch : BatchesOf(list)) {
    const std::vector<std::string> digests = DigestsOf(list, batch, files);
    ASSIGN_OR_RETURN(const Frame theirs, ReadFrom(line));
    for (int i = 0; i < batch.size(); ++i) {
      const internal::Piece& piece = list.pieces(batch.begin + i);
      if (i >= theirs.digests_size() || theirs.digests(i) != digests[i]) {
        Frame frame;
        frame.set_piece(batch.begin + i);
        frame.add_digests(digests[i]);
        frame.set_data(Gather(piece, files));
        if (!line.Write(frame)) return Broken();
        sent_bytes += BytesIn(piece);
      }
      on_progress(done_bytes += BytesIn(piece));
    }
    if (!line.Write(Frame())) return Broken();
  }
  RETURN_IF_ERROR(ReadFrom(line).status());
  return sent_bytes;
}

absl::StatusOr<int64_t> ReceiveShare(const internal::PieceList& list,
                                     absl::StatusOr<ShareCopy> copy,
                                     Line& line) {
  absl::StatusOr<int64_t> received = ReceivePieces(list, std::move(copy), line);
  Frame frame;
  *frame.mutable_error() = ToError(received.status());
  line.Write(frame);
  // After an error, the rest of a batch may still be on its way.
  while (line.Read(frame)) continue;
  return received;
}

}  // namespace motley
