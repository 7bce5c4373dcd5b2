#ifndef MOTLEY_CLI_CLIENT_H_
#define MOTLEY_CLI_CLIENT_H_

#include <memory>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "motley/v1/inference.pb.h"

namespace grpc {
class Channel;
}  // namespace grpc

namespace motley {

// A client of motley.v1.Inference. It connects directly, whatever http_proxy
// says.
class Client {
 public:
  // HOST:PORT, or only the port for this machine. Connects at the first call.
  explicit Client(const std::string& address);

  const std::string& address() const { return address_; }

  // Gives up after a few seconds. A result has at least one model.
  absl::StatusOr<v1::GetStatusResponse> GetStatus() const;

  // Hands the answer to `on_text` as it comes. Ends with the error of `on_text`
  // if it has one, and with Cancelled soon after `interrupted`, which is called
  // on another thread, returns true.
  absl::StatusOr<v1::Finish> Chat(
      const v1::ChatRequest& request,
      absl::FunctionRef<absl::Status(absl::string_view)> on_text,
      absl::FunctionRef<bool()> interrupted) const;

 private:
  std::string address_;
  std::shared_ptr<grpc::Channel> channel_;
};

}  // namespace motley

#endif  // MOTLEY_CLI_CLIENT_H_
