// Translates the messages of motley.v1, which inference.proto documents.

#ifndef MOTLEY_COORDINATOR_API_GRPC_DIALECT_H_
#define MOTLEY_COORDINATOR_API_GRPC_DIALECT_H_

#include "absl/status/statusor.h"
#include "coordinator/api/models.h"
#include "coordinator/api/request.h"
#include "coordinator/api/service.h"
#include "motley/v1/inference.pb.h"

namespace motley::grpc_dialect {

// They encode the images too.
absl::StatusOr<Request> ReadRequest(const Service& service,
                                    const v1::GenerateRequest& message,
                                    Wanted wanted);
absl::StatusOr<Request> ReadRequest(const Service& service,
                                    const v1::ChatRequest& message,
                                    Wanted wanted);

// The events of the answer to `request`.
v1::Delta ToProto(const Delta& delta, const Request& request,
                  const Tokenizer& tokenizer);
v1::Finish ToProto(const Finish& finish, const Request& request);

absl::StatusOr<v1::EmbedResponse> Embed(const Service& service,
                                        const v1::EmbedRequest& message,
                                        Wanted wanted);
v1::TokenizeResponse Tokenize(const Service& service,
                              const v1::TokenizeRequest& message);
v1::ModelStatus StatusOf(const LoadedModel& loaded);

}  // namespace motley::grpc_dialect

#endif  // MOTLEY_COORDINATOR_API_GRPC_DIALECT_H_
