#include "transport/turn.h"

#include <pthread.h>

#include "base/status.h"

namespace motley {
namespace {

pthread_mutex_t* MutexIn(const MappedMemory& memory) {
  return reinterpret_cast<pthread_mutex_t*>(memory.data());
}

}  // namespace

absl::StatusOr<FileDescriptor> Turn::Create() {
  ASSIGN_OR_RETURN(FileDescriptor fd,
                   CreateSharedMemory("motley-turn", sizeof(pthread_mutex_t)));
  ASSIGN_OR_RETURN(const MappedMemory memory, MappedMemory::Shared(fd.get()));
  pthread_mutexattr_t attributes;
  pthread_mutexattr_init(&attributes);
  pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
  pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
  const int error = pthread_mutex_init(MutexIn(memory), &attributes);
  pthread_mutexattr_destroy(&attributes);
  if (error != 0) return SystemError("cannot create a shared lock", error);
  return fd;
}

absl::StatusOr<Turn> Turn::Open(int fd) {
  ASSIGN_OR_RETURN(MappedMemory memory, MappedMemory::Shared(fd));
  if (memory.size() != sizeof(pthread_mutex_t)) {
    return absl::InvalidArgumentError(
        absl::StrCat("descriptor ", fd, " is not a shared lock"));
  }
  return Turn(std::move(memory));
}

void Turn::lock() {
  if (pthread_mutex_lock(MutexIn(memory_)) == EOWNERDEAD) {
    pthread_mutex_consistent(MutexIn(memory_));  // It guards no data.
  }
}

void Turn::unlock() { pthread_mutex_unlock(MutexIn(memory_)); }

}  // namespace motley
