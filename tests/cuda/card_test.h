// What the kernel tests share. They know only Backend, so they run unchanged on
// the reference, on virtual cards and on real ones.

#ifndef MOTLEY_TESTS_CUDA_CARD_TEST_H_
#define MOTLEY_TESTS_CUDA_CARD_TEST_H_

#include <memory>
#include <vector>

#include "absl/functional/function_ref.h"
#include "base/units.h"
#include "gtest/gtest.h"
#include "kernels/backend.h"
#include "tests/cuda/rig.h"
#include "tests/support/kernel_cases.h"

namespace motley {

// A backend, with short ways to move operands. On a card each operand is an
// allocation of its own, so that the virtual GPU sees a step beyond it.
class Harness {
 public:
  Harness(std::unique_ptr<Backend> backend, const WorkBounds& bounds);

  Backend& backend() { return *backend_; }
  Backend* operator->() { return backend_.get(); }

  template <typename T>
  T* Put(const std::vector<T>& values) {
    return reinterpret_cast<T*>(PutBytes(values.data(), SizeInBytes(values)));
  }
  Matrix Put(const Values& values, int cols) {
    return {Put(values), static_cast<int>(values.size()) / cols, cols};
  }
  // Full of NaN, which shows what was not written.
  Matrix Blank(int rows, int cols);
  Weights Load(const Stored& stored);

  // These finish the backend's work, and fail the test if that fails.
  template <typename T>
  std::vector<T> Get(const T* device, int64_t count) {
    std::vector<T> values(count);
    backend_->Download(device, SizeInBytes(values), values.data());
    Finish();
    return values;
  }
  Values Get(ConstMatrix matrix) { return Get(matrix.data, matrix.size()); }
  void Finish();

 private:
  std::byte* PutBytes(const void* host, int64_t bytes);

  std::unique_ptr<Backend> backend_;
};

// WholeInputs() for each row. One run cut into rows could put unlike scales
// into one group.
Values WholeRows(int rows, int cols);

// Runs each case on each of TestCards(), and skips it where there is no card.
// Derive a suite from it, and follow that with MOTLEY_ON_EACH_CARD(Suite).
class CardTest : public testing::TestWithParam<TestCard> {
 protected:
  static constexpr WorkBounds kBounds = {.rows = 128,
                                         .sequences = 8,
                                         .input_values_per_row = 2048,
                                         .matrix_weights = 1 << 18,
                                         .vocabulary = 4096,
                                         .width = 256};

  void SetUp() override;

  static Harness Reference() { return ReferenceWith(kBounds); }
  static Harness ReferenceWith(const WorkBounds& bounds);
  static Harness Card() { return CardWith(kBounds); }
  static Harness CardWith(const WorkBounds& bounds);

  // Expects `run` to give the same on the card as on the reference, within
  // `tolerance` by Error(). Returns the card's result.
  static Values Check(double tolerance, absl::FunctionRef<Values(Harness&)> run,
                      const WorkBounds& bounds = kBounds);
};

#define MOTLEY_ON_EACH_CARD(Suite)                                  \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::ValuesIn(TestCards()), \
                           [](const auto& test) { return test.param.name; })

}  // namespace motley

#endif  // MOTLEY_TESTS_CUDA_CARD_TEST_H_
