#include "worker/vision/image_desk.h"

#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "base/status.h"
#include "base/units.h"
#include "model/gguf/gguf_file.h"

namespace motley {
namespace {

// Against this, what a call itself costs does not count.
constexpr absl::Duration kMoment = absl::Milliseconds(50);

}  // namespace

ImageDesk::ImageDesk(std::unique_ptr<Backend> backend,
                     std::unique_ptr<Encoder> encoder)
    : backend_(std::move(backend)), encoder_(std::move(encoder)) {}

absl::StatusOr<std::unique_ptr<ImageDesk>> ImageDesk::Load(
    const internal::Plan& plan, std::unique_ptr<Backend> backend) {
  ASSIGN_OR_RETURN(const GgufFile file, GgufFile::Open(plan.encoder().path()));
  ASSIGN_OR_RETURN(const EncoderSpec spec, ReadEncoderSpec(file));
  if (spec.output_width() != plan.width()) {
    return absl::FailedPreconditionError(absl::StrCat(
        file.path(), " has changed since the server started. Start it again."));
  }
  ASSIGN_OR_RETURN(std::unique_ptr<Encoder> encoder,
                   Encoder::Load(*backend, spec, plan.encoder().max_tokens()));
  return std::unique_ptr<ImageDesk>(
      new ImageDesk(std::move(backend), std::move(encoder)));
}

absl::Status ImageDesk::Work(const internal::EncodeImageRequest& request,
                             internal::EncodeImageResponse& response) {
  const absl::MutexLock lock(&mutex_);
  const absl::Time start = absl::Now();
  if (const std::string& rgb = request.rgb(); !rgb.empty()) {
    RETURN_IF_ERROR(encoder_->Begin(
        {request.width(), request.height(), {rgb.begin(), rgb.end()}}));
  }
  absl::Span<const float> vectors;
  do {
    ASSIGN_OR_RETURN(vectors, encoder_->Advance());
  } while (vectors.empty() && absl::Now() - start < kMoment);
  if (!vectors.empty()) {
    response.set_embeddings(vectors.data(), SizeInBytes(vectors));
  }
  busy_nanoseconds_ += absl::ToInt64Nanoseconds(absl::Now() - start);
  return absl::OkStatus();
}

}  // namespace motley
