#ifndef MOTLEY_WORKER_VISION_ENCODER_H_
#define MOTLEY_WORKER_VISION_ENCODER_H_

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "kernels/backend.h"
#include "model/architectures/encoder_spec.h"
#include "model/images/image.h"
#include "worker/loader.h"
#include "worker/vision/patches.h"

namespace motley {

// Turns an image into a vector for each of its tokens. That takes long, so it
// is done piece by piece: half a layer, or less, for one chunk of patches. One
// thread at a time may call.
class Encoder {
 public:
  // Takes all the memory that NeedsOf() counts. `backend` must be fresh, and
  // outlive the result; the spec's file need not.
  static absl::StatusOr<std::unique_ptr<Encoder>> Load(Backend& backend,
                                                       const EncoderSpec& spec,
                                                       int max_tokens);

  // Drops what is left of the last image. InvalidArgument unless this one is
  // whole cells, and no more than `max_tokens`.
  absl::Status Begin(Image image);

  bool done() const { return pass_ == passes(); }

  // Does the next piece. The last pieces return the vectors of the next tokens,
  // valid until the next call, and the others nothing.
  absl::StatusOr<absl::Span<const float>> Advance();

 private:
  struct Norm {
    const float* weight = nullptr;
    const float* bias = nullptr;
  };
  struct Linear {
    Weights weights;
    const float* bias = nullptr;
  };
  struct Perceptron {
    Norm norm;
    Linear up, down;
  };
  struct Block {
    Norm attention_norm;
    Linear query, key, value, output;
    Perceptron feed_forward;
  };

  // A pass goes over all chunks. One embeds them and one merges them, and a
  // block has three, since no patch can attend until all have their keys.
  static constexpr int kPassesPerBlock = 3;
  int passes() const {
    return 2 + kPassesPerBlock * static_cast<int>(blocks_.size());
  }

  Encoder(Backend& backend, const EncoderSpec& spec, const EncoderRoom& room,
          Loader& loader);

  // These enqueue a piece for `chunk_`.
  void Embed(Scratch scratch);
  void StoreKeys(const Block& block, Scratch scratch) const;
  void Attend(const Block& block, Scratch scratch) const;
  absl::Span<const float> Merge(Scratch scratch);

  ConstMatrix Normed(const Norm& norm, Scratch& scratch) const;
  Matrix Project(const Linear& linear, ConstMatrix in, Scratch& scratch) const;
  void AddProjection(const Linear& linear, ConstMatrix in, Matrix out) const;
  void AddPerceptron(const Perceptron& layer, Matrix out,
                     Scratch scratch) const;
  void Rotate(Matrix heads, Scratch scratch) const;
  Batch batch() const;

  Backend& backend_;
  const EncoderRoom room_;
  const int cell_pixels_;
  const int cell_patches_;
  const float norm_epsilon_;
  PatchCutter cutter_;

  Linear patches_;
  std::vector<Block> blocks_;
  Perceptron merger_;

  Matrix stream_;  // A row for each patch.
  KvCache cache_;  // Of the current block.
  const int32_t* page_table_ = nullptr;
  const RotaryPair* rotary_ = nullptr;
  Position* positions_ = nullptr;
  SequenceRows* sequence_ = nullptr;
  absl::Span<float> scratch_;
  std::vector<float> host_output_;

  int pass_ = 0;
  Range chunk_;
};

}  // namespace motley

#endif  // MOTLEY_WORKER_VISION_ENCODER_H_
