#include "tests/virtual_gpu/streams.h"

#include <algorithm>
#include <chrono>
#include <deque>
#include <memory>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include "tests/virtual_gpu/ailments.h"
#include "tests/virtual_gpu/fault.h"
#include "tests/virtual_gpu/memory.h"
#include "tests/virtual_gpu/rig.h"

struct CUgraph_st {
  std::vector<motley::virtual_gpu::Work> nodes;
  int device = 0;
};

// Shared, as a launch outlives the handle.
struct CUgraphExec_st {
  std::shared_ptr<const CUgraph_st> graph;
};

struct CUstream_st {
  // The default stream and blocking streams wait for each other.
  enum Kind { kDefault, kBlocking, kNonBlocking };

  struct Capture {
    CUgraph_st graph;
    cudaStreamCaptureMode mode;
    std::thread::id thread;
    bool spoiled;
  };

  int device = 0;
  Kind kind = kDefault;
  std::deque<motley::virtual_gpu::Work> pending;
  int64_t done = 0;
  int64_t polled = 0;  // The host has asked about this much.
  std::optional<Capture> capture;
};

namespace motley::virtual_gpu {
namespace {

using Stream = CUstream_st;
using Time = std::chrono::time_point<std::chrono::steady_clock,
                                     std::chrono::duration<double>>;

// The end of the work that a stream had been given at some moment.
struct Mark {
  bool reached() const { return stream == nullptr || stream->done >= count; }

  void RunNext() const {
    const Work work = std::move(stream->pending.front());
    stream->pending.pop_front();
    work();
    ++stream->done;
  }
  void Reach() const {
    while (!reached()) RunNext();
  }

  std::shared_ptr<Stream> stream;
  int64_t count = 0;
};

// The one that was last given work comes first. Running them in this order is
// what shows a missing dependency between two.
auto& streams = *new std::vector<std::shared_ptr<Stream>>;

std::shared_ptr<Stream> Find(cudaStream_t handle) {
  for (const auto& stream : streams) {
    if (stream.get() == handle ||
        (handle == nullptr && stream->kind == Stream::kDefault &&
         stream->device == CurrentDevice())) {
      return stream;
    }
  }
  if (handle != nullptr) Fault("a stream was used after it was destroyed");
  return streams.emplace_back(new Stream{CurrentDevice()});
}

Mark EndOf(const std::shared_ptr<Stream>& stream) {
  return {stream, stream->done + std::ssize(stream->pending)};
}

bool WaitForEachOther(const Stream& a, const Stream& b) {
  return a.device == b.device && a.kind != b.kind &&
         a.kind != Stream::kNonBlocking && b.kind != Stream::kNonBlocking;
}

cudaError_t Wait(const std::vector<Mark>& marks) {
  if (const cudaError_t error =
          CheckNotCapturing("the host cannot wait during a capture")) {
    return error;
  }
  ++TheRig().counts.host_waits;
  for (const Mark& mark : marks) mark.Reach();
  CloseAll();
  return cudaSuccess;
}

// Says "not yet" the first time, but lets a polling loop end.
cudaError_t Poll(const Mark& mark) {
  if (const cudaError_t error =
          CheckNotCapturing("the host cannot poll during a capture")) {
    return error;
  }
  if (mark.reached()) return cudaSuccess;
  if (mark.stream->polled < mark.count) {
    mark.stream->polled = mark.count;
    return cudaErrorNotReady;
  }
  mark.Reach();
  CloseAll();
  return cudaSuccess;
}

}  // namespace

cudaError_t Enqueue(cudaStream_t stream, Work work) {
  if (const cudaError_t error = CheckDevice()) return error;
  const std::shared_ptr<Stream> target = Find(stream);
  if (target->device != CurrentDevice()) {
    return Refuse(cudaErrorInvalidResourceHandle,
                  "the stream is another card's; each host thread must call "
                  "cudaSetDevice()");
  }
  if (target->capture) {
    if (target->capture->spoiled)
      return Fail(cudaErrorStreamCaptureInvalidated);
    target->capture->graph.nodes.push_back(std::move(work));
    return cudaSuccess;
  }
  if (stream == nullptr) {
    if (const cudaError_t error = CheckNotCapturing(
            "work on the default stream would be left out of the capture")) {
      return error;
    }
  }
  for (const auto& other : streams) {
    if (WaitForEachOther(*target, *other) && !other->pending.empty()) {
      target->pending.emplace_back([mark = EndOf(other)] { mark.Reach(); });
    }
  }
  target->pending.push_back(std::move(work));
  std::erase(streams, target);
  streams.insert(streams.begin(), target);
  return cudaSuccess;
}

bool IsCapturing(cudaStream_t stream) {
  return Find(stream)->capture.has_value();
}

cudaError_t CheckNotCapturing(const char* rule) {
  for (const auto& stream : streams) {
    auto& capture = stream->capture;
    if (capture && (capture->mode == cudaStreamCaptureModeGlobal ||
                    capture->thread == std::this_thread::get_id())) {
      capture->spoiled = true;
      return Refuse(cudaErrorStreamCaptureUnsupported, rule);
    }
  }
  return cudaSuccess;
}

cudaError_t WaitForDevice(int device) {
  std::vector<Mark> marks;
  for (const auto& stream : streams) {
    if (device == kAllDevices || stream->device == device) {
      marks.push_back(EndOf(stream));
    }
  }
  return Wait(marks);
}

void ResetStreams() {
  for (const auto& stream : streams) {
    if (stream->kind != Stream::kDefault) Fault("a stream was never destroyed");
  }
  streams.clear();
}

}  // namespace motley::virtual_gpu

namespace gpu = motley::virtual_gpu;

struct CUevent_st {
  int device = 0;
  bool timed = false;
  // Of the last cudaEventRecord().
  gpu::Mark mark;
  std::shared_ptr<gpu::Time> time;
};

cudaError_t cudaDeviceSynchronize() {
  const auto lock = gpu::Lock();
  if (const cudaError_t error = gpu::CheckDevice()) return error;
  return gpu::WaitForDevice(gpu::CurrentDevice());
}

cudaError_t cudaStreamCreate(cudaStream_t* stream) {
  return cudaStreamCreateWithFlags(stream, cudaStreamDefault);
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  const auto lock = gpu::Lock();
  if (const cudaError_t error = gpu::CheckDevice()) return error;
  *stream =
      new gpu::Stream{gpu::CurrentDevice(), flags == cudaStreamNonBlocking
                                                ? gpu::Stream::kNonBlocking
                                                : gpu::Stream::kBlocking};
  gpu::streams.emplace_back(*stream);
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  const auto lock = gpu::Lock();
  if (stream == nullptr) {
    return gpu::Refuse(cudaErrorInvalidResourceHandle,
                       "the default stream cannot be destroyed");
  }
  const gpu::Mark end = gpu::EndOf(gpu::Find(stream));
  end.Reach();
  gpu::CloseAll();
  std::erase(gpu::streams, end.stream);
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  const auto lock = gpu::Lock();
  // The default stream ends only when the blocking streams do.
  if (stream == nullptr) {
    if (const cudaError_t error = gpu::Enqueue(nullptr, [] {})) return error;
  }
  return gpu::Wait({gpu::EndOf(gpu::Find(stream))});
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  const auto lock = gpu::Lock();
  return gpu::Poll(gpu::EndOf(gpu::Find(stream)));
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event,
                                unsigned /*flags*/) {
  const auto lock = gpu::Lock();
  if (gpu::IsCapturing(stream)) gpu::Fault("a capture cannot hold events");
  return gpu::Enqueue(stream, [mark = event->mark] { mark.Reach(); });
}

cudaError_t cudaEventCreate(cudaEvent_t* event) {
  return cudaEventCreateWithFlags(event, cudaEventDefault);
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned flags) {
  const auto lock = gpu::Lock();
  if (const cudaError_t error = gpu::CheckDevice()) return error;
  *event = new CUevent_st{gpu::CurrentDevice(),
                          (flags & cudaEventDisableTiming) == 0};
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  const auto lock = gpu::Lock();
  if (event == nullptr) return gpu::Fail(cudaErrorInvalidResourceHandle);
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  const auto lock = gpu::Lock();
  if (gpu::IsCapturing(stream)) gpu::Fault("a capture cannot hold events");
  if (event->device != gpu::Find(stream)->device) {
    return gpu::Refuse(cudaErrorInvalidResourceHandle,
                       "an event is recorded only on its own card");
  }
  const auto time = std::make_shared<gpu::Time>();
  if (const cudaError_t error = gpu::Enqueue(stream, [time] {
        *time = gpu::Time::clock::now() + gpu::TheRig().clock_lead;
      })) {
    return error;
  }
  event->mark = gpu::EndOf(gpu::Find(stream));
  event->time = time;
  return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  const auto lock = gpu::Lock();
  return gpu::Wait({event->mark});
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  const auto lock = gpu::Lock();
  return gpu::Poll(event->mark);
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start,
                                 cudaEvent_t end) {
  const auto lock = gpu::Lock();
  if (!start->timed || !end->timed || !start->time || !end->time) {
    return gpu::Refuse(cudaErrorInvalidResourceHandle,
                       "both events must have been recorded, with timing");
  }
  if (!start->mark.reached() || !end->mark.reached()) return cudaErrorNotReady;
  *milliseconds =
      std::chrono::duration<float, std::milli>(*end->time - *start->time)
          .count();
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream,
                                   cudaStreamCaptureMode mode) {
  const auto lock = gpu::Lock();
  if (stream == nullptr) {
    return gpu::Refuse(cudaErrorStreamCaptureUnsupported,
                       "the default stream cannot be captured");
  }
  if (gpu::IsCapturing(stream)) {
    return gpu::Refuse(cudaErrorIllegalState, "captures do not nest");
  }
  stream->capture = {
      {{}, stream->device}, mode, std::this_thread::get_id(), false};
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  const auto lock = gpu::Lock();
  *graph = nullptr;
  if (!gpu::IsCapturing(stream)) {
    return gpu::Refuse(cudaErrorIllegalState, "no capture was begun");
  }
  auto capture = *std::exchange(stream->capture, std::nullopt);
  if (capture.mode != cudaStreamCaptureModeRelaxed &&
      capture.thread != std::this_thread::get_id()) {
    gpu::Fault("a capture must end on the host thread that began it");
  }
  if (capture.spoiled) return gpu::Fail(cudaErrorStreamCaptureInvalidated);
  *graph = new CUgraph_st(std::move(capture.graph));
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph,
                                 uint64_t /*flags*/) {
  if (graph == nullptr) return gpu::Fail(cudaErrorInvalidValue);
  *executable = new CUgraphExec_st{std::make_shared<CUgraph_st>(*graph)};
  return cudaSuccess;
}

cudaError_t cudaGraphUpload(cudaGraphExec_t executable,
                            cudaStream_t /*stream*/) {
  return executable == nullptr ? gpu::Fail(cudaErrorInvalidValue) : cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  const auto lock = gpu::Lock();
  if (executable == nullptr) return gpu::Fail(cudaErrorInvalidValue);
  if (gpu::IsCapturing(stream)) {
    return gpu::CheckNotCapturing("a graph cannot be launched into a capture");
  }
  if (executable->graph->device != gpu::Find(stream)->device) {
    gpu::Fault("a graph was launched on another card's stream");
  }
  if (const cudaError_t error = gpu::SufferLaunch()) return error;
  ++gpu::TheRig().counts.graph_launches;
  return gpu::Enqueue(stream, [graph = executable->graph] {
    for (const gpu::Work& node : graph->nodes) node();
  });
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  if (graph == nullptr) return gpu::Fail(cudaErrorInvalidValue);
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t executable) {
  if (executable == nullptr) return gpu::Fail(cudaErrorInvalidValue);
  delete executable;
  return cudaSuccess;
}
