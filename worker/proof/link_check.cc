#include "worker/proof/link_check.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_format.h"
#include "base/status.h"
#include "base/units.h"

namespace motley {
namespace {

// Different at each place of each round, so that what is stale, misplaced or
// never written shows.
uint32_t Noise(int round, int64_t place) {
  uint64_t bits = (uint64_t{1} << 40) * (round + 1) + place;
  for (int i = 0; i < 3; ++i) bits = (bits ^ bits >> 31) * 0x9e3779b97f4a7c15;
  return bits >> 32;
}

// Any finite float but zero and the subnormals: adding zeros leaves it alone.
float AnyFloat(uint32_t noise) {
  const uint32_t exponent = std::clamp(noise >> 23 & 0xff, 1U, 254U);
  return std::bit_cast<float>((noise & 0x807fffff) | exponent << 23);
}

// Sums of these are exact in any order.
float SmallInteger(uint32_t noise) { return static_cast<float>(noise >> 18); }

class LinkCheck {
 public:
  LinkCheck(Backend& backend, PeerLink& link, const LinkEnd& end)
      : backend_(backend), link_(link), end_(end) {}

  // An end that has seen wrong bits goes on, so that the others do not hang.
  absl::Status Run(bool sends) {
    const int most_rows = end_.most_rows;
    ASSIGN_OR_RETURN(
        std::byte * memory,
        backend_.Allocate(2 * int64_t{sizeof(float)} * most_rows * end_.width));
    const Matrix both = {reinterpret_cast<float*>(memory), 2 * most_rows,
                         end_.width};
    // NCCL has other protocols for other sizes.
    for (const int size : {1, kDecodeRows, 8 * kDecodeRows, most_rows}) {
      const int rows = std::min(size, most_rows);
      part_ = both.Rows({0, rows});
      sum_ = both.Rows({most_rows, most_rows + rows});
      if (sends) RETURN_IF_ERROR(TrySending());
      RETURN_IF_ERROR(TryAdding());
    }
    return verdict_;
  }

 private:
  // What the end of `rank` has at `place`.
  using Pattern = absl::FunctionRef<float(int rank, int64_t place)>;

  absl::Status TrySending() {
    const auto pattern = [&](int rank, int64_t place) {
      return rank == 0 ? AnyFloat(Noise(round_, place)) : 0;
    };
    return Try("a copy", pattern, /*receives=*/end_.rank == 1, [&] {
      if (end_.rank == 0) {
        link_.Send(part_);
      } else {
        link_.Receive(sum_);
      }
    });
  }

  absl::Status TryAdding() {
    const auto add_up = [&] { link_.AddUp(part_, sum_); };
    const auto one_end_each = [&](int rank, int64_t place) {
      return place % end_.ranks == rank ? AnyFloat(Noise(round_, place)) : 0;
    };
    RETURN_IF_ERROR(Try("a sum", one_end_each, /*receives=*/true, add_up));

    const auto all_ends = [&](int rank, int64_t place) {
      return SmallInteger(Noise(round_, place * end_.ranks + rank));
    };
    const std::unique_ptr<Recording> recording =
        part_.rows <= kDecodeRows ? backend_.Record(add_up) : nullptr;
    if (recording == nullptr) {
      return Try("a sum", all_ends, /*receives=*/true, add_up);
    }
    for (int replay = 0; replay < 2; ++replay) {
      RETURN_IF_ERROR(Try("a sum in a graph", all_ends, /*receives=*/true,
                          [&] { recording->Replay(); }));
    }
    return absl::OkStatus();
  }

  // An end that `receives` must find the sum of all ends' patterns.
  absl::Status Try(const char* what, Pattern pattern, bool receives,
                   absl::FunctionRef<void()> enqueue) {
    ++round_;
    std::vector<float> own(part_.size());
    std::vector<float> got(sum_.size());
    for (int64_t i = 0; i < part_.size(); ++i) own[i] = pattern(end_.rank, i);
    backend_.Upload(own.data(), SizeInBytes(own), part_.data);
    backend_.Clear(sum_);
    enqueue();
    backend_.Download(sum_.data, SizeInBytes(got), got.data());
    RETURN_IF_ERROR(backend_.Finish());

    int64_t wrong = 0;
    for (int64_t i = 0; receives && i < sum_.size(); ++i) {
      float want = 0;
      for (int rank = 0; rank < end_.ranks; ++rank) want += pattern(rank, i);
      if (got[i] != want) ++wrong;
    }
    if (wrong == 0) return absl::OkStatus();
    verdict_.Update(absl::DataLossError(absl::StrFormat(
        "%d of %d values of %s arrived wrong. An IOMMU or PCIe ACS can cause "
        "that; NCCL_P2P_DISABLE=1 may help.",
        wrong, sum_.size(), what)));
    return absl::OkStatus();
  }

  Backend& backend_;
  PeerLink& link_;
  const LinkEnd end_;
  Matrix part_;
  Matrix sum_;
  int round_ = 0;
  absl::Status verdict_;
};

}  // namespace

absl::Status CheckLink(Backend& backend, PeerLink& link, const LinkEnd& end,
                       bool sends) {
  return LinkCheck(backend, link, end).Run(sends);
}

}  // namespace motley
