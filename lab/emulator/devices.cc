// Devices, contexts and errors.
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstring>

#include "cuda.h"

namespace {
constexpr int CUDA_VERSION = 13000, WARP_SIZE = 32, MULTIPROCESSORS = 64, MOST_THREADS = 1024;

enum Attribute {
  ATTRIBUTE_WARP_SIZE = 10,
  ATTRIBUTE_MULTIPROCESSORS = 16,
  ATTRIBUTE_COMPUTE_MAJOR = 75,
  ATTRIBUTE_COMPUTE_MINOR = 76,
  ATTRIBUTE_SHARED_MEMORY_OPT_IN = 97,
  ATTRIBUTE_VIRTUAL_MEMORY = 102,
  ATTRIBUTE_GPUDIRECT_RDMA = 116,
};

// The start of cudaDeviceProp, which CUDA 12 and 13 have in common.
struct Properties {
  char name[256], uuid[16], luid[8];
  unsigned luid_node_mask;
  size_t memory_bytes, shared_bytes;
  int registers, warp_size;
  size_t pitch;
  int most_threads, most_block[3], most_grid[3];
};
struct Properties12 : Properties {
  int clock_rate;
  size_t constant_bytes;
  int major, minor;
  size_t texture_alignments[2];
  int overlap, multiprocessors;
};
struct Properties13 : Properties {
  size_t constant_bytes;
  int major, minor;
  size_t texture_alignments[2];
  int multiprocessors;
};
// Fewer bytes than cudaDeviceProp has in either release, and more than callers read.
constexpr size_t PROPERTIES_BYTES = 700;

std::atomic<bool> initialized;
thread_local int current = -1;

bool exists(int device) { return device >= 0 && size_t(device) < visible_gpus().size(); }

// A context is its device's number plus one.
void* context_of(int device) { return reinterpret_cast<void*>(uintptr_t(device + 1)); }

// nvidia-smi lists the processes that hold this file.
void show_as_busy() { [[maybe_unused]] static int mark = memfd_create("emulated-gpu-context", MFD_CLOEXEC); }

void write_uuid(char* uuid, int device) {
  char host[256] = {};
  gethostname(host, sizeof host - 1);
  uint64_t halves[2] = {std::hash<std::string>()(host), uint64_t(visible_gpus()[device])};
  memcpy(uuid, halves, sizeof halves);
}

template <class Layout>
int describe(Layout* properties, int device) {
  if (!exists(device)) return INVALID_DEVICE;
  memset(static_cast<void*>(properties), 0, PROPERTIES_BYTES);
  strcpy(properties->name, "Emulated GPU");
  write_uuid(properties->uuid, device);
  properties->memory_bytes = MEMORY_BYTES;
  properties->warp_size = WARP_SIZE;
  properties->most_threads = MOST_THREADS;
  for (int axis = 0; axis < 3; axis++) properties->most_block[axis] = properties->most_grid[axis] = MOST_THREADS;
  properties->major = COMPUTE_MAJOR;
  properties->minor = COMPUTE_MINOR;
  properties->multiprocessors = MULTIPROCESSORS;
  return OK;
}

struct Error {
  Status status;
  const char *name, *text;
};
constexpr Error ERRORS[] = {
    {OK, "CUDA_SUCCESS", "no error"},
    {INVALID_VALUE, "CUDA_ERROR_INVALID_VALUE", "invalid argument"},
    {OUT_OF_MEMORY, "CUDA_ERROR_OUT_OF_MEMORY", "out of memory"},
    {NOT_INITIALIZED, "CUDA_ERROR_NOT_INITIALIZED", "initialization error"},
    {NO_DEVICE, "CUDA_ERROR_NO_DEVICE", "no CUDA-capable device is detected"},
    {INVALID_DEVICE, "CUDA_ERROR_INVALID_DEVICE", "invalid device ordinal"},
    {INVALID_CONTEXT, "CUDA_ERROR_INVALID_CONTEXT", "invalid device context"},
    {NOT_READY, "CUDA_ERROR_NOT_READY", "device not ready"},
    {NOT_SUPPORTED, "CUDA_ERROR_NOT_SUPPORTED", "operation not supported"},
};

Error error_of(int status) {
  for (const Error& error : ERRORS)
    if (error.status == status) return error;
  return {Status(status), "CUDA_ERROR_UNKNOWN", "unknown error"};
}
}  // namespace

int current_device() { return current < 0 ? 0 : current; }
bool has_context() { return current >= 0; }

// The driver

EXPORT int cuInit(unsigned) {
  if (visible_gpus().empty()) return NO_DEVICE;
  if (!attach_to_nccl()) return NOT_SUPPORTED;
  initialized = true;
  return OK;
}

EXPORT int cuDriverGetVersion(int* version) {
  *version = CUDA_VERSION;
  return OK;
}
ALIAS(cudaDriverGetVersion, cuDriverGetVersion);
ALIAS(cudaRuntimeGetVersion, cuDriverGetVersion);

EXPORT int cuDeviceGet(int* device, int ordinal) {
  if (!initialized) return NOT_INITIALIZED;
  *device = ordinal;
  return exists(ordinal) ? OK : INVALID_DEVICE;
}

EXPORT int cuDeviceGetUuid(char* uuid, int device) {
  if (!exists(device)) return INVALID_DEVICE;
  write_uuid(uuid, device);
  return OK;
}

EXPORT int cuDeviceGetAttribute(int* value, int attribute, int) {
  switch (attribute) {
    case ATTRIBUTE_WARP_SIZE: *value = WARP_SIZE; break;
    case ATTRIBUTE_MULTIPROCESSORS: *value = MULTIPROCESSORS; break;
    case ATTRIBUTE_COMPUTE_MAJOR: *value = COMPUTE_MAJOR; break;
    case ATTRIBUTE_COMPUTE_MINOR: *value = COMPUTE_MINOR; break;
    case ATTRIBUTE_SHARED_MEMORY_OPT_IN: *value = 99 << 10; break;
    // With virtual memory NCCL connects at the first collective, as it does on real GPUs.
    case ATTRIBUTE_VIRTUAL_MEMORY:
    // NCCL still wants the peer-memory module for this, which no lab node has.
    case ATTRIBUTE_GPUDIRECT_RDMA: *value = 1; break;
    default: *value = 0;
  }
  return OK;
}
ALIAS(cudaDeviceGetAttribute, cuDeviceGetAttribute);

EXPORT int cuDevicePrimaryCtxRetain(void** context, int device) {
  if (!initialized) return NOT_INITIALIZED;
  if (!exists(device)) return INVALID_DEVICE;
  show_as_busy();
  *context = context_of(device);
  return OK;
}

EXPORT int cuDevicePrimaryCtxGetState(int, unsigned* flags, int* active) {
  *flags = 0;
  *active = 1;
  return OK;
}

EXPORT int cuCtxSetCurrent(void* context) {
  current = int(uintptr_t(context)) - 1;
  return OK;
}

EXPORT int cuCtxGetCurrent(void** context) {
  *context = context_of(current_device());
  return OK;
}

EXPORT int cuCtxGetDevice(int* device) {
  *device = current_device();
  return OK;
}
ALIAS(cudaGetDevice, cuCtxGetDevice);

EXPORT int cuGetErrorName(int status, const char** name) {
  *name = error_of(status).name;
  return OK;
}

EXPORT int cuGetErrorString(int status, const char** text) {
  *text = error_of(status).text;
  return OK;
}

// The runtime

EXPORT int cudaGetDeviceCount(int* count) {
  *count = int(visible_gpus().size());
  return cuInit(0);
}

EXPORT int cudaSetDevice(int device) {
  void* context;
  if (int status = cuInit(0)) return status;
  if (int status = cuDevicePrimaryCtxRetain(&context, device)) return status;
  return cuCtxSetCurrent(context);
}

EXPORT int cudaDeviceGetPCIBusId(char* address, int size, int device) {
  if (!exists(device)) return INVALID_DEVICE;
  snprintf(address, size, "%s", bus_id(visible_gpus()[device]).c_str());
  return OK;
}

EXPORT int cudaDeviceGetByPCIBusId(int* device, const char* address) {
  for (*device = 0; exists(*device); ++*device)
    if (visible_gpus()[*device] == gpu_at(address)) return OK;
  return INVALID_DEVICE;
}

EXPORT int cudaGetDeviceProperties_v2(Properties12* properties, int device) { return describe(properties, device); }
EXPORT int cudaGetDeviceProperties(Properties13* properties, int device) { return describe(properties, device); }

EXPORT int cudaDeviceCanAccessPeer(int* can, int, int) {
  *can = 0;
  return OK;
}

// NCCL gets the driver's functions this way.
EXPORT int cudaGetDriverEntryPoint(const char* name, void** function, uint64_t, int* missing) {
  *function = exported(name);
  if (missing) *missing = !*function;
  return OK;
}

EXPORT int cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned, uint64_t flags, int* missing) {
  return cudaGetDriverEntryPoint(name, function, flags, missing);
}

EXPORT const char* cudaGetErrorString(int status) { return error_of(status).text; }

// Calls that have nothing to do here.
EXPORT int cudaGetLastError() { return OK; }
ALIAS(cudaPeekAtLastError, cudaGetLastError);
ALIAS(cudaDeviceSetLimit, cudaGetLastError);
