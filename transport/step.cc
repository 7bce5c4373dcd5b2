// On the wire, a message is its fields in order, as they are in memory; a list
// is a count and then its elements. A step's activations follow at the next
// multiple of 64 bytes. Both ends come from one build, so nothing is tagged.

#include "transport/step.h"

#include <concepts>
#include <cstring>
#include <type_traits>

#include "base/units.h"

namespace motley {
namespace {

constexpr size_t kActivationAlignment = 64;
// More than the fixed fields of any message, sequence or token, and any error.
constexpr int64_t kSlackBytes = 1024;

template <typename T, typename Wanted>
concept Is = std::same_as<std::remove_const_t<T>, Wanted>;

// Each of these lists a structure's fields, for writing and reading alike.

void Fields(auto& wire, Is<SamplerSettings> auto& s) {
  wire(s.logit_biases, s.penalty_window, s.repeat_penalty, s.frequency_penalty,
       s.presence_penalty, s.top_k, s.top_p, s.min_p, s.temperature, s.seed,
       s.logprobs, s.top_logprobs);
}

void Fields(auto& wire, Is<StepSequence> auto& s) {
  wire(s.slot, s.first_page, s.pages, s.restore_checkpoint, s.accepted_drafts,
       s.first_index, s.rows, s.draft_rows, s.save_checkpoint, s.output_rows,
       s.sampler, s.recent_tokens, s.masks, s.wanted_drafts, s.readout_rows,
       s.readout, s.spoiled_stage);
}

void Fields(auto& wire, Is<Step> auto& s) {
  wire(s.epoch, s.id, s.sequences, s.rows, s.busy_nanoseconds, s.copies);
}

void Fields(auto& wire, Is<SampledToken> auto& t) {
  wire(t.token, t.logprob, t.top);
}

void Fields(auto& wire, Is<SequenceResult> auto& r) {
  wire(r.tokens, r.drafts, r.error_code, r.error, r.readout, r.spoiled_stage);
}

void Fields(auto& wire, Is<StepResult> auto& r) {
  wire(r.epoch, r.id, r.sequences, r.busy_nanoseconds, r.drafting_nanoseconds);
}

template <typename T>
concept List = requires(T list) { list.resize(0); };

// A list that crosses in one copy.
template <typename T>
concept FlatList =
    List<T> && std::is_trivially_copyable_v<typename T::value_type>;

class Writer {
 public:
  void operator()(const auto&... values) { (Write(values), ...); }

  void PadTo(size_t multiple) {
    bytes_.resize(RoundUp(bytes_.size(), multiple));
  }
  Bytes bytes() const { return bytes_; }

 private:
  template <typename T>
  void Write(const T& value) {
    if constexpr (std::is_trivially_copyable_v<T>) {
      Append(&value, sizeof(T));
    } else if constexpr (FlatList<T>) {
      Write(static_cast<uint32_t>(value.size()));
      Append(value.data(), SizeInBytes(value));
    } else if constexpr (List<T>) {
      Write(static_cast<uint32_t>(value.size()));
      for (const auto& element : value) Write(element);
    } else {
      Fields(*this, value);
    }
  }

  void Append(const void* data, size_t size) {
    const size_t at = bytes_.size();
    bytes_.resize(at + size);
    if (size > 0) std::memcpy(&bytes_[at], data, size);
  }

  std::vector<std::byte> bytes_;
};

// After the message has run out, every read leaves its target as it was.
class Reader {
 public:
  explicit Reader(Bytes message) : rest_(message) {}

  void operator()(auto&... values) { (Read(values), ...); }

  bool whole() const { return whole_; }
  size_t bytes_left() const { return rest_.size(); }

 private:
  void Read(bool& value) {
    uint8_t byte = 0;
    Read(byte);
    value = byte != 0;
  }

  template <typename T>
  void Read(T& value) {
    if constexpr (std::is_trivially_copyable_v<T>) {
      if (Has(sizeof(T))) Take(&value, sizeof(T));
    } else if constexpr (FlatList<T>) {
      uint32_t count = 0;
      Read(count);
      if (count == 0 || !Has(count * sizeof(typename T::value_type))) return;
      value.resize(count);
      Take(value.data(), SizeInBytes(value));
    } else if constexpr (List<T>) {
      uint32_t count = 0;
      Read(count);
      // Growing as it goes, a false count takes no more than the bytes allow.
      while (whole_ && value.size() < count) {
        value.resize(value.size() + 1);
        Read(value.back());
      }
    } else {
      Fields(*this, value);
    }
  }

  bool Has(size_t size) {
    whole_ = whole_ && size <= rest_.size();
    return whole_;
  }

  void Take(void* data, size_t size) {
    std::memcpy(data, rest_.data(), size);
    rest_.remove_prefix(size);
  }

  Bytes rest_;
  bool whole_ = true;
};

}  // namespace

absl::Status Send(Channel& channel, const Step& step, absl::Time deadline) {
  Writer writer;
  Fields(writer, step);
  writer.PadTo(kActivationAlignment);
  const Bytes activations(
      reinterpret_cast<const std::byte*>(step.activations.data()),
      step.activations.size() * sizeof(float));
  return channel.Send({writer.bytes(), activations}, deadline);
}

absl::Status Send(Channel& channel, const StepResult& result,
                  absl::Time deadline) {
  Writer writer;
  Fields(writer, result);
  return channel.Send({writer.bytes()}, deadline);
}

absl::StatusOr<Step> ParseStep(Bytes message) {
  Step step;
  Reader reader(message);
  Fields(reader, step);
  const size_t start =
      RoundUp(message.size() - reader.bytes_left(), kActivationAlignment);
  if (!reader.whole() || start > message.size() ||
      message.size() % sizeof(float) != 0) {
    return absl::DataLossError("a step arrived garbled");
  }
  step.activations = {reinterpret_cast<const float*>(message.data() + start),
                      (message.size() - start) / sizeof(float)};
  return step;
}

absl::StatusOr<StepResult> ParseStepResult(Bytes message) {
  StepResult result;
  Reader reader(message);
  Fields(reader, result);
  if (!reader.whole() || reader.bytes_left() != 0) {
    return absl::DataLossError("a step's result arrived garbled");
  }
  return result;
}

int64_t MaxStepBytes(int sequences, int rows, int pages_per_sequence,
                     int activations_per_row) {
  const auto sequence_bytes = static_cast<int64_t>(
      kSlackBytes + kMaxLogitBiases * sizeof(LogitBias) +
      (kMaxPenaltyWindow + kMaxDrafts) * sizeof(int32_t) +
      pages_per_sequence * (sizeof(int32_t) + 3 * sizeof(PageCopy)));
  const auto row_bytes = static_cast<int64_t>(
      sizeof(StepRow) + activations_per_row * sizeof(float));
  return kSlackBytes + sequences * sequence_bytes + rows * row_bytes;
}

int64_t MaxStepResultBytes(int tokens, int64_t readout_floats) {
  constexpr int64_t kTopBytes = kMaxTopLogprobs * sizeof(TokenLogprob);
  return kSlackBytes + tokens * (kSlackBytes + kTopBytes) +
         readout_floats * int64_t{sizeof(float)};
}

}  // namespace motley
