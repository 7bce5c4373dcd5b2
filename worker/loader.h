#ifndef MOTLEY_WORKER_LOADER_H_
#define MOTLEY_WORKER_LOADER_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "base/units.h"
#include "kernels/backend.h"

namespace motley {

// Puts things on a backend's device. It keeps the first failure and then does
// nothing more, so that layers can load themselves in their constructors; if
// status() is not OK, none of what it returned may be used.
class Loader {
 public:
  // `on_loaded` hears of each source that has been copied. Both arguments must
  // outlive the loader.
  Loader(Backend& backend,
         absl::FunctionRef<void(const WeightSource&)> on_loaded)
      : backend_(backend), on_loaded_(on_loaded) {}

  const absl::Status& status() const { return status_; }

  // An empty source gives weights of no rows.
  Weights LoadWeights(const WeightSource& source);

  // See Backend.
  Weights LoadToLend(const WeightSource& source, std::byte* zeroed);
  std::unique_ptr<Ferry> MakeFerry(int64_t dock_bytes);

  // Loads a source as floats, whatever its type. An empty one gives null.
  const float* LoadVector(const WeightSource& source);
  ConstMatrix LoadTransposed(const WeightSource& source);

  template <typename T>
  const T* Upload(const std::vector<T>& values) {
    return reinterpret_cast<const T*>(
        UploadBytes(values.data(), SizeInBytes(values)));
  }

  // Zeroed.
  template <typename T>
  T* Allocate(int64_t count) {
    return reinterpret_cast<T*>(AllocateBytes(count * int64_t{sizeof(T)}));
  }

 private:
  // Into the backend's own memory if `lent` is null.
  Weights Load(const WeightSource& source, std::byte* lent);
  std::byte* AllocateBytes(int64_t bytes);
  const std::byte* UploadBytes(const void* host, int64_t bytes);

  Backend& backend_;
  absl::FunctionRef<void(const WeightSource&)> on_loaded_;
  absl::Status status_;
};

}  // namespace motley

#endif  // MOTLEY_WORKER_LOADER_H_
