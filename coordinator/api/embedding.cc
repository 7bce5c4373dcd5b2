#include "coordinator/api/embedding.h"

#include <cmath>
#include <deque>
#include <memory>
#include <numeric>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_format.h"
#include "absl/synchronization/mutex.h"
#include "base/status.h"

namespace motley {
namespace {

// Averages the vectors of one readout.
class MeanSink final : public TokenSink {
 public:
  MeanSink(int dimensions, Allowance::Loan turn)
      : sum_(dimensions), turn_(std::move(turn)) {}

  bool OnToken(const SampledToken& /*token*/) override { return false; }

  bool OnVector(absl::Span<const float> vector) override {
    for (size_t i = 0; i < sum_.size(); ++i) sum_[i] += vector[i];
    ++count_;
    return true;
  }

  void OnEnd(const TokenOutcome& outcome) override {
    error_ = outcome.error;
    turn_.reset();
    const absl::MutexLock lock(&mutex_);
    ended_ = true;
  }

  bool ended() const {
    const absl::MutexLock lock(&mutex_);
    return ended_;
  }

  absl::StatusOr<std::vector<float>> Await(bool normalize, Wanted wanted) {
    const absl::MutexLock lock(&mutex_);
    RETURN_IF_ERROR(
        AwaitWhileWanted(mutex_, [this] { return ended_; }, wanted));
    RETURN_IF_ERROR(error_);
    const double length = std::sqrt(
        std::inner_product(sum_.begin(), sum_.end(), sum_.begin(), 0.0));
    if (!std::isfinite(length)) {
      return absl::InternalError(
          "The model's embedding is not a number. Its file may be damaged.");
    }
    const double divisor = normalize && length > 0 ? length : count_;
    std::vector<float> mean;
    mean.reserve(sum_.size());
    for (const double sum : sum_) {
      mean.push_back(static_cast<float>(sum / divisor));
    }
    return mean;
  }

 private:
  std::vector<double> sum_;
  int count_ = 0;
  absl::Status error_;
  Allowance::Loan turn_;
  mutable absl::Mutex mutex_;
  bool ended_ = false;  // Under the mutex. Until then the rest is the engine's.
};

// Every pooling is a mean, over one token or all.
TokenRequest ReadoutOf(const std::vector<int32_t>& input, Pooling pooling) {
  TokenRequest request = {.prompt = input, .cache_prompt = false};
  // The first token sees no other.
  if (pooling == Pooling::kCls) request.prompt.resize(1);
  const int last = static_cast<int>(request.prompt.size()) - 1;
  request.readout = {.first_token = pooling == Pooling::kMean ? 0 : last};
  return request;
}

absl::Status CheckInputs(const EmbeddingRequest& request,
                         const EngineInfo& info) {
  RETURN_IF_ERROR(CheckEmbeddingCount(request.inputs.size()));
  if (const int dimensions = request.dimensions.value_or(info.width);
      dimensions < 1 || dimensions > info.width) {
    return absl::InvalidArgumentError(
        absl::StrFormat("`dimensions` is %d. This model's can be from 1 to %d.",
                        dimensions, info.width));
  }
  for (size_t i = 0; i < request.inputs.size(); ++i) {
    if (request.inputs[i].empty()) {
      return absl::InvalidArgumentError(
          absl::StrFormat("Input %d is empty. Leave it out.", i));
    }
    for (const int32_t token : request.inputs[i]) {
      if (token >= 0 && token < info.vocabulary) continue;
      return absl::InvalidArgumentError(absl::StrFormat(
          "Input %d has the token id %d. This model's ids run from 0 to %d.", i,
          token, info.vocabulary - 1));
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckEmbeddingCount(size_t inputs) {
  if (inputs >= 1 && inputs <= kMaxEmbeddingInputs) return absl::OkStatus();
  return absl::InvalidArgumentError(
      absl::StrFormat("The request has %d inputs. Send from 1 to %d.", inputs,
                      kMaxEmbeddingInputs));
}

absl::StatusOr<Embeddings> ComputeEmbeddings(const EmbeddingRequest& request,
                                             Pooling pooling, Engine& engine,
                                             Allowance& turns, Wanted wanted) {
  RETURN_IF_ERROR(CheckInputs(request, engine.info()));
  const int dimensions = request.dimensions.value_or(engine.info().width);

  struct Running {
    RequestId id;
    std::shared_ptr<MeanSink> sink;
  };
  std::deque<Running> running;
  const absl::Cleanup cancel = [&] {
    for (const Running& each : running) engine.Cancel(each.id);
  };
  Embeddings embeddings;
  auto next = request.inputs.begin();
  while (embeddings.size() < request.inputs.size()) {
    if (next == request.inputs.end() ||
        (!running.empty() && running.front().sink->ended())) {
      ASSIGN_OR_RETURN(embeddings.emplace_back(),
                       running.front().sink->Await(request.normalize, wanted));
      running.pop_front();
      continue;
    }
    ASSIGN_OR_RETURN(Allowance::Loan turn, turns.Borrow(1, wanted));
    auto sink = std::make_shared<MeanSink>(dimensions, std::move(turn));
    ASSIGN_OR_RETURN(const RequestId id,
                     engine.Submit(ReadoutOf(*next++, pooling), sink));
    running.push_back({id, std::move(sink)});
  }
  return embeddings;
}

}  // namespace motley
