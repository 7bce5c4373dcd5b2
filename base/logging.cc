#include "base/logging.h"

#include "glog/logging.h"

namespace motley {

void InitLogging(const char* program) {
  FLAGS_logtostderr = true;
  FLAGS_log_prefix = false;
  google::InitGoogleLogging(program);
}

}  // namespace motley
