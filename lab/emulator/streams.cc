// Streams and events. A stream is a queue, which has a thread for as long as it has work.
#include <condition_variable>
#include <deque>
#include <mutex>
#include <set>
#include <thread>

#include "cuda.h"

namespace {
struct Stream {
  std::deque<std::function<void()>> jobs;
  uint64_t queued = 0, done = 0;
};

// A point in a stream. The members' functions need `lock` to be held.
struct Event {
  Stream* stream = nullptr;
  uint64_t jobs_before = 0;
  bool reached() const { return !stream || stream->done >= jobs_before; }
};

// These are never destroyed, because NCCL's threads outlive static destructors.
auto& lock = *new std::mutex;
auto& progress = *new std::condition_variable;
auto& busy = *new std::set<Stream*>;

Stream* stream_of(void* handle) {
  // The handles 0, 1 and 2 are the default, the legacy and the per-thread stream.
  static Stream* default_stream = new Stream;
  return uintptr_t(handle) <= 2 ? default_stream : static_cast<Stream*>(handle);
}

Event end_of(void* handle) {
  std::lock_guard guard(lock);
  return {stream_of(handle), stream_of(handle)->queued};
}

int query(Event event) {
  std::lock_guard guard(lock);
  return event.reached() ? OK : NOT_READY;
}

int await(Event event) {
  std::unique_lock guard(lock);
  progress.wait(guard, [&] { return event.reached(); });
  return OK;
}

void drain(Stream* stream) {
  std::unique_lock guard(lock);
  while (!stream->jobs.empty()) {
    auto job = std::move(stream->jobs.front());
    stream->jobs.pop_front();
    guard.unlock();
    job();
    guard.lock();
    stream->done++;
    progress.notify_all();
  }
  busy.erase(stream);
  progress.notify_all();
}
}  // namespace

void enqueue(void* handle, std::function<void()> job) {
  Stream* stream = stream_of(handle);
  std::lock_guard guard(lock);
  stream->jobs.push_back(std::move(job));
  stream->queued++;
  if (busy.insert(stream).second) std::thread(drain, stream).detach();
}

void wait_for(void* stream) { await(end_of(stream)); }

EXPORT int cudaStreamCreateWithFlags(Stream** stream) {
  *stream = new Stream;
  return OK;
}
ALIAS(cudaStreamCreateWithPriority, cudaStreamCreateWithFlags);

// The stream is not freed, because events may still point at it.
EXPORT int cudaStreamDestroy(void*) { return OK; }

EXPORT int cudaStreamGetId(void* stream, uint64_t* id) {
  *id = uintptr_t(stream_of(stream));
  return OK;
}

EXPORT int cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  *least = 0;
  *greatest = -5;
  return OK;
}

EXPORT int cudaStreamSynchronize(void* stream) { return await(end_of(stream)); }
EXPORT int cudaStreamQuery(void* stream) { return query(end_of(stream)); }
EXPORT int cuStreamQuery(void* stream) { return has_context() ? cudaStreamQuery(stream) : INVALID_CONTEXT; }

EXPORT int cudaDeviceSynchronize() {
  std::unique_lock guard(lock);
  progress.wait(guard, [] { return busy.empty(); });
  return OK;
}

EXPORT int cudaStreamWaitEvent(void* stream, Event* event, unsigned) {
  if (query(*event)) enqueue(stream, [recorded = *event] { await(recorded); });
  return OK;
}

EXPORT int cudaLaunchHostFunc(void* stream, void (*function)(void*), void* data) {
  enqueue(stream, [=] { function(data); });
  return OK;
}

EXPORT int cudaEventCreate(Event** event) {
  *event = new Event;
  return OK;
}
ALIAS(cudaEventCreateWithFlags, cudaEventCreate);

EXPORT int cudaEventDestroy(Event* event) {
  delete event;
  return OK;
}

EXPORT int cudaEventRecord(Event* event, void* stream) {
  *event = end_of(stream);
  return OK;
}
ALIAS(cudaEventRecordWithFlags, cudaEventRecord);

EXPORT int cudaEventQuery(Event* event) { return query(*event); }
EXPORT int cudaEventSynchronize(Event* event) { return await(*event); }

// No stream is ever captured into a graph.
EXPORT int cudaStreamIsCapturing(void*, int* capturing) {
  *capturing = 0;
  return OK;
}
ALIAS(cudaStreamGetCaptureInfo, cudaStreamIsCapturing);
ALIAS(cudaStreamGetCaptureInfo_v2, cudaStreamIsCapturing);
ALIAS(cudaStreamGetCaptureInfo_v3, cudaStreamIsCapturing);
EXPORT int cudaThreadExchangeStreamCaptureMode(int*) { return OK; }
