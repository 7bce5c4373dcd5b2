#ifndef MOTLEY_COORDINATOR_PLANNER_PLAN_OPTIONS_H_
#define MOTLEY_COORDINATOR_PLANNER_PLAN_OPTIONS_H_

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "kernels/operands.h"
#include "model/architectures/rotary_options.h"

namespace motley {

inline constexpr int kMaxContext = 1 << 24;  // In tokens.

// What models take of the coordinator's machine.
struct MemoryUse {
  int64_t ram_bytes = 0;
  std::vector<int64_t> card_bytes;  // By the card's number.
};

// What the user asked of a plan. The planner checks the values, and chooses
// whatever is unset.
struct PlanOptions {
  // --spec-type. kAuto is kMtp if the file has the block and there is room for
  // it, and otherwise kNone.
  enum class Drafting : uint8_t { kAuto, kNone, kNgram, kMtp };

  static constexpr int kAllLayers = std::numeric_limits<int>::max();

  bool splits_tensors() const {
    return split_mode == "tensor" || split_mode == "row";
  }

  bool asks_for_images() const { return encoder_path || encoder_on != "auto"; }

  bool asks_to_stream() const {
    return stream_on != "none" && (stream_on != "auto" || stream_rows);
  }

  // --devices: one worker each, in pipeline order. Empty leaves the choice
  // among the cards and the CPU to the planner.
  std::vector<std::string> devices;
  // -ts: each device's share of the layers, or of each layer.
  std::vector<double> layer_shares;
  // -c: tokens of cache in all. 0 is the length that the model was trained on.
  std::optional<int> context_tokens;
  // --rope-* and --yarn-*.
  RotaryOptions rotary;
  // -np: requests at once, each with an equal part of the cache. Unset, four
  // requests share all of it.
  std::optional<int> parallel;
  // -t: threads of each CPU worker.
  std::optional<int> threads;
  // -b: the most tokens in flight. -ub: the most tokens in one step.
  int batch_tokens = 2048;
  std::optional<int> step_tokens;
  // --kernels: "auto"; "plain" for cards; for CPU workers, the name of a set
  // such as "avx2", or "reference".
  std::string kernels = "auto";
  // --transport: "auto", "shm" or "nccl", between cards.
  std::string transport = "auto";
  // -ngl: the most layers on cards. As in llama.cpp, the head counts as one.
  std::optional<int> gpu_layers;
  // -sm: "none" uses only the card that -mg numbers, and "layer" gives devices
  // whole layers. "tensor", also called "row", divides each layer among all of
  // them.
  std::string split_mode = "auto";
  std::optional<int> main_gpu;
  // --spread: every card gets layers, even if fewer would be faster.
  bool spread = false;
  // --card-reserve: what is left free on each card.
  int64_t card_reserve_bytes = 0;
  // The server's other models, if it has any.
  std::vector<MemoryUse> neighbours;
  // --experts-on: one expert host each. Unset, there is one for each NUMA node.
  std::vector<std::string> expert_hosts;
  // --n-cpu-moe, --cpu-moe: so many of the first layers have their routed
  // experts on hosts. Unset, that is all if hosts are named, and else the
  // planner's choice.
  std::optional<int> hosted_layers;
  // --expert-cache: the most that a card takes for it. Unset, all that is
  // spare.
  std::optional<int64_t> expert_cache_bytes;
  // --stream-on: "auto", "none", or the card that streams the hosted experts.
  std::string stream_on = "auto";
  // --stream-from: the shortest step that streams them.
  std::optional<int> stream_rows;

  // -ctk and -ctv.
  CacheTypes cache;
  Drafting drafting = Drafting::kAuto;
  // --spec-draft-n-max and --spec-draft-n-min: a sequence's drafts in a step.
  int most_drafts = 4;
  int least_drafts = 0;
  // --mmproj: the image encoder's file. Unset, one is looked for, and empty
  // there is none.
  std::optional<std::string> encoder_path;
  // The one that the model's store names. It counts as found, not as asked for.
  std::string stored_encoder;
  // --mmproj-on: "auto", "cpu", or the card that runs it.
  std::string encoder_on = "auto";
  // --image-min-tokens, --image-max-tokens: what an image is scaled to.
  std::optional<int> image_min_tokens;
  std::optional<int> image_max_tokens;
  // --cache-ram: host memory for conversations that are idle.
  std::optional<int64_t> cache_ram_bytes;
  // OLLAMA_MAX_QUEUE: requests that may wait for a slot.
  int max_queue = 512;
  // Rows of a step whose logits can be read out.
  int logit_rows = 0;
  // --optimize: "balanced", "decode", "prefill" or "throughput".
  std::string optimize = "balanced";
  // --trace: the file that gets a timeline of the workers' steps, if any.
  std::string trace_path;
};

}  // namespace motley

#endif  // MOTLEY_COORDINATOR_PLANNER_PLAN_OPTIONS_H_
