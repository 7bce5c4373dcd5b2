// Attend(): chooses the kernels for a step.

#include "kernels/cuda/attention.h"

#include <cmath>
#include <cstdint>
#include <numbers>

#include "kernels/card_memory.h"
#include "kernels/cuda/attention_job.h"

namespace motley::cuda {

void Attend(Device& device, const Batch& batch, ConstMatrix queries,
            const KvCache& cache, ConstMatrix gate, Matrix out) {
  if (queries.size() == 0) return;
  AttentionJob job;
  job.batch = batch;
  job.cache = cache;
  job.rows = queries.rows;
  job.heads = queries.cols / cache.head_size;
  job.group = job.heads / cache.heads;
  job.scale = std::numbers::log2e / std::sqrt(cache.head_size);
  job.queries = queries.WithCols(cache.head_size);
  job.gate = gate.cols > 0 ? gate.data : nullptr;
  job.out = out.data;
  job.counters = device.counters;
  if (job.rows > kDecodeRows) job.progress = device.progress;

  const auto give_records = [&](int64_t bytes) {
    const int64_t floats = bytes / sizeof(float);
    job.records = Workspace(device.workspace).Take<float>(floats);
    job.record_rows = floats / (job.heads * job.record_floats());
  };
  // Only what this shape is sure to have, so that a decoded row's parts, and so
  // its result, do not depend on the size of the workspace.
  give_records(AttentionWorkspaceBytes({.input_values_per_row = queries.cols}));

  const int longest = job.rows - (batch.sequence_count - 1);
  if (longest <= kDecodeRows || device.plain ||
      cache.head_size > kMaxTiledHeadSize) {
    return AttendByRows(device, job, job.rows);
  }
  // A tile would be nearly empty for a sequence that is decoding, and would
  // walk its context, however long, on one multiprocessor.
  if (batch.sequence_count > 1) AttendByRows(device, job, kDecodeRows);
  // That is too little to cut the context of hundreds of rows.
  give_records(device.workspace.bytes);
  if (device.arch == Arch::kSm70) return AttendByTensorCores(device, job);
  AttendByTiles(device, job);
}

}  // namespace motley::cuda
