// The GPU's memory, which is the host's.
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <map>
#include <mutex>

#include "cuda.h"

namespace {
// These are never destroyed, because NCCL's threads outlive static destructors.
auto& lock = *new std::mutex;
auto& blocks = *new std::map<const char*, Block>;

// A handle of virtual memory is a memfd, so that the ranks of one node can share it.
using Handle = uint64_t;
auto& mapped_handles = *new std::map<const char*, Handle>;
auto& references = *new std::map<Handle, int>;

int allocate(void** pointer, size_t size, bool on_device) {
  size = size ? size : 1;
  void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) return OUT_OF_MEMORY;
  std::lock_guard guard(lock);
  blocks[static_cast<char*>(start)] = {static_cast<char*>(start), size, on_device};
  *pointer = start;
  return OK;
}

int check_device_range(const void* pointer, size_t size) {
  if (!has_context()) return INVALID_CONTEXT;
  Block block = block_of(pointer);
  return block.on_device && static_cast<const char*>(pointer) + size <= block.start + block.size ? OK : INVALID_VALUE;
}

int adopt(Handle* handle, int file) {
  if (file < 0) return OUT_OF_MEMORY;
  std::lock_guard guard(lock);
  references[*handle = file] = 1;
  return OK;
}

void drop_reference(Handle handle) {
  if (--references[handle]) return;
  references.erase(handle);
  close(int(handle));
}
}  // namespace

Block block_of(const void* pointer) {
  std::lock_guard guard(lock);
  auto after = blocks.upper_bound(static_cast<const char*>(pointer));
  if (after == blocks.begin()) return {};
  Block block = std::prev(after)->second;
  return pointer < block.start + block.size ? block : Block{};
}

// The runtime

EXPORT int cudaMalloc(void** pointer, size_t size) { return allocate(pointer, size, true); }
EXPORT int cudaMallocHost(void** pointer, size_t size) { return allocate(pointer, size, false); }
ALIAS(cudaHostAlloc, cudaMallocHost);

EXPORT int cudaFree(char* start) {
  std::lock_guard guard(lock);
  auto freed = blocks.extract(start);
  if (freed) munmap(start, freed.mapped().size);
  return freed || !start ? OK : INVALID_VALUE;
}
ALIAS(cudaFreeHost, cudaFree);
ALIAS(cuMemFree_v2, cudaFree);
ALIAS(cuMemAddressFree, cudaFree);

EXPORT int cudaHostGetDevicePointer(void** on_device, void* on_host, unsigned) {
  *on_device = on_host;
  return OK;
}

EXPORT int cudaMemGetInfo(size_t* available, size_t* total) {
  *available = *total = MEMORY_BYTES;
  return OK;
}

// A copy waits for its stream, which CUDA allows for pageable memory.
EXPORT int cudaMemcpyAsync(void* to, const void* from, size_t size, int, void* stream) {
  wait_for(stream);
  memmove(to, from, size);
  return OK;
}
EXPORT int cudaMemcpy(void* to, const void* from, size_t size) { return cudaMemcpyAsync(to, from, size, 0, nullptr); }

EXPORT int cudaMemsetAsync(void* to, int value, size_t size, void* stream) {
  wait_for(stream);
  memset(to, value, size);
  return OK;
}
EXPORT int cudaMemset(void* to, int value, size_t size) { return cudaMemsetAsync(to, value, size, nullptr); }

struct PointerAttributes {
  enum { UNREGISTERED, HOST, DEVICE } kind;
  int device;
  const void *on_device, *on_host;
};
EXPORT int cudaPointerGetAttributes(PointerAttributes* attributes, const void* pointer) {
  Block block = block_of(pointer);
  if (block.on_device)
    *attributes = {PointerAttributes::DEVICE, current_device(), pointer, nullptr};
  else if (block.start)
    *attributes = {PointerAttributes::HOST, current_device(), pointer, pointer};
  else
    *attributes = {PointerAttributes::UNREGISTERED, current_device(), nullptr, pointer};
  return OK;
}

struct IpcHandle {
  char reserved[64];
};
EXPORT int cudaIpcGetMemHandle(IpcHandle* handle, void*) {
  *handle = {};
  return OK;
}

EXPORT int cudaMemPoolCreate(void** pool, void*) {
  *pool = &blocks;
  return OK;
}

// Calls that have nothing to do here.
EXPORT int cudaHostRegister() { return OK; }
ALIAS(cudaHostUnregister, cudaHostRegister);
ALIAS(cudaMemPoolSetAttribute, cudaHostRegister);
ALIAS(cudaMemPoolDestroy, cudaHostRegister);
ALIAS(cuMemSetAccess, cudaHostRegister);

// The driver. As a real one does, it refuses a call that has no context or that leaves its allocation.

EXPORT int cuMemAlloc_v2(void** pointer, size_t size) {
  if (!has_context()) return INVALID_CONTEXT;
  return size > MEMORY_BYTES ? OUT_OF_MEMORY : size ? cudaMalloc(pointer, size) : INVALID_VALUE;
}

EXPORT int cuMemcpyHtoD_v2(void* to, const void* from, size_t size) {
  int status = check_device_range(to, size);
  return status ? status : cudaMemcpy(to, from, size);
}

EXPORT int cuMemcpyDtoH_v2(void* to, const void* from, size_t size) {
  int status = check_device_range(from, size);
  return status ? status : cudaMemcpy(to, from, size);
}

EXPORT int cuMemsetD8_v2(void* to, unsigned char value, size_t size) {
  int status = check_device_range(to, size);
  return status ? status : cudaMemset(to, value, size);
}

EXPORT int cuMemGetAddressRange(void** start, size_t* size, void* pointer) {
  Block block = block_of(pointer);
  if (start) *start = block.start;
  if (size) *size = block.size;
  return block.start ? OK : INVALID_VALUE;
}

// Virtual memory

// So small a unit keeps sizes exact, and launch.cc works out the size of a channel from them.
EXPORT int cuMemGetAllocationGranularity(size_t* unit, void*, int) {
  *unit = 16;
  return OK;
}

EXPORT int cuMemCreate(Handle* handle, size_t size, void*, uint64_t) {
  if (int status = adopt(handle, memfd_create("emulated-gpu-memory", MFD_CLOEXEC))) return status;
  return ftruncate(int(*handle), size) ? OUT_OF_MEMORY : OK;
}

EXPORT int cuMemAddressReserve(void** pointer, size_t size) { return cudaMalloc(pointer, size); }

EXPORT int cuMemMap(char* start, size_t size, size_t offset, Handle handle, uint64_t) {
  if (mmap(start, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, int(handle), offset) == MAP_FAILED)
    return OUT_OF_MEMORY;
  std::lock_guard guard(lock);
  references[mapped_handles[start] = handle]++;
  return OK;
}

EXPORT int cuMemUnmap(char* start, size_t) {
  std::lock_guard guard(lock);
  if (auto unmapped = mapped_handles.extract(start)) drop_reference(unmapped.mapped());
  return OK;
}

EXPORT int cuMemRetainAllocationHandle(Handle* handle, void* pointer) {
  const char* start = block_of(pointer).start;
  std::lock_guard guard(lock);
  if (!mapped_handles.count(start)) return INVALID_VALUE;
  references[*handle = mapped_handles[start]]++;
  return OK;
}

EXPORT int cuMemRelease(Handle handle) {
  std::lock_guard guard(lock);
  drop_reference(handle);
  return OK;
}

EXPORT int cuMemExportToShareableHandle(int* file, Handle handle, int, uint64_t) {
  *file = dup(int(handle));
  return *file < 0 ? OUT_OF_MEMORY : OK;
}

EXPORT int cuMemImportFromShareableHandle(Handle* handle, intptr_t file, int) { return adopt(handle, dup(int(file))); }
