#include "tests/cuda/card_test.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <utility>

#include "kernels/reference/reference_backend.h"

namespace motley {

Harness::Harness(std::unique_ptr<Backend> backend, const WorkBounds& bounds)
    : backend_(std::move(backend)) {
  EXPECT_EQ(backend_->ReserveWorkspace(bounds), absl::OkStatus());
}

Matrix Harness::Blank(int rows, int cols) {
  return {Put(Values(int64_t{rows} * cols, NAN)), rows, cols};
}

Weights Harness::Load(const Stored& stored) {
  return backend_->LoadWeights(stored.source).value();
}

void Harness::Finish() { EXPECT_EQ(backend_->Finish(), absl::OkStatus()); }

std::byte* Harness::PutBytes(const void* host, int64_t bytes) {
  std::byte* device = backend_->Allocate(bytes).value();
  backend_->Upload(host, bytes, device);
  Finish();
  return device;
}

Values WholeRows(int rows, int cols) {
  Values values;
  for (int row = 0; row < rows; ++row) {
    std::ranges::copy(WholeInputs(cols, row), std::back_inserter(values));
  }
  return values;
}

void CardTest::SetUp() {
  if (!GetParam().options) GTEST_SKIP() << "No usable card.";
  Prepare(GetParam());
}

Harness CardTest::ReferenceWith(const WorkBounds& bounds) {
  return {std::make_unique<ReferenceBackend>(), bounds};
}

Harness CardTest::CardWith(const WorkBounds& bounds) {
  return {MakeCudaBackend(*GetParam().options).value(), bounds};
}

Values CardTest::Check(double tolerance,
                       absl::FunctionRef<Values(Harness&)> run,
                       const WorkBounds& bounds) {
  Harness card = CardWith(bounds);
  Harness reference = ReferenceWith(bounds);
  Values got = run(card);
  EXPECT_LE(Error(got, run(reference)), tolerance);
  return got;
}

}  // namespace motley
