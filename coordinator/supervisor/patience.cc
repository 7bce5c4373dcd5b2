#include "coordinator/supervisor/patience.h"

#include <bit>
#include <cstdlib>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "base/status.h"

namespace motley {
namespace {

// Attending to about so many tokens costs a row as much as its weights do.
constexpr int64_t kWeightsInTokens = 4096;
// A hot card, or one that another program uses, is a few times slower.
constexpr int kMargin = 8;

int SizeOf(int64_t work) { return std::bit_width(static_cast<uint64_t>(work)); }

}  // namespace

absl::StatusOr<absl::Duration> SecondsIn(const char* variable, int otherwise) {
  const char* text = std::getenv(variable);
  if (text == nullptr || *text == '\0') return absl::Seconds(otherwise);
  double seconds = 0;
  if (absl::SimpleAtod(text, &seconds) && seconds > 0 && seconds <= 3600) {
    return absl::Seconds(seconds);
  }
  return absl::InvalidArgumentError(absl::StrFormat(
      "%s is \"%s\". Set it to a number above 0 and up to 3600, or unset it.",
      variable, text));
}

absl::StatusOr<Patience> Patience::FromEnvironment() {
  Patience patience;
  ASSIGN_OR_RETURN(patience.hang, SecondsIn("MOTLEY_HANG_SECONDS", 8));
  ASSIGN_OR_RETURN(patience.step, SecondsIn("MOTLEY_STEP_SECONDS", 120));
  patience.hang = std::max(patience.hang, absl::Milliseconds(100));
  patience.step = std::max(patience.step, patience.hang);
  return patience;
}

int64_t StepPace::WorkOf(const Step& step) {
  int64_t work = 1;
  for (const StepSequence& s : step.sequences) {
    work += s.rows * (kWeightsInTokens + s.first_index + s.rows / 2);
  }
  return work;
}

void StepPace::NoteFinished(int64_t work, absl::Duration taken) {
  latest_[SizeOf(work)] = {work, taken};
}

void StepPace::NoteGivenUp(int64_t work, absl::Duration waited) {
  NoteFinished(work, 2 * waited / kMargin);
}

absl::Duration StepPace::Allowance(int64_t work,
                                   const Patience& patience) const {
  // A step takes no longer than a larger one, and than smaller ones that add up
  // to it.
  const auto bound_by = [&](const Sample& sample) {
    if (sample.work == 0) return absl::InfiniteDuration();
    return sample.taken * std::max(1.0, static_cast<double>(work) /
                                            static_cast<double>(sample.work));
  };
  absl::Duration expected = absl::InfiniteDuration();
  absl::Duration longest = patience.step;
  for (const Sample& sample : latest_) {
    expected = std::min(expected, bound_by(sample));
    longest = std::max(longest, kMargin * sample.taken);
  }
  if (const Sample& alike = latest_[SizeOf(work)]; alike.work != 0) {
    expected = bound_by(alike);
  }
  return std::clamp(kMargin * expected, patience.hang, longest);
}

}  // namespace motley
