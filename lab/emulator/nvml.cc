// libnvidia-ml.so.1. NCCL calls some of these without checking that they exist.
#include <cstdint>
#include <cstring>

#include "node.h"

#define EXPORT extern "C" __attribute__((visibility("default")))

namespace {
enum Status { OK = 0, INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, NOT_FOUND = 6 };
enum PeerAccess { PEER_OK = 0, CHIPSET_NOT_SUPPORTED = 1 };
constexpr unsigned PCIE_GENERATION = 4, PCIE_LANES = 16;

// A handle is the GPU's number plus one.
using Handle = uintptr_t;

struct PciPlace {
  unsigned domain, bus, device, device_id, subsystem_id;
};
struct PciInfo {
  char short_address[16];
  PciPlace place;
  char address[32];
};
struct ExtendedPciInfo {
  unsigned version;
  PciPlace place;
  unsigned base_class, subclass;
};

// The identifiers are those of an A10.
PciPlace place_of(Handle handle) { return {0, unsigned(FIRST_PCI_BUS + handle - 1), 0, 0x223610de, 0x148210de}; }

template <class T, class V>
int answer(T* place, V value) {
  *place = value;
  return OK;
}
}  // namespace

EXPORT int nvmlInit_v2() { return OK; }
EXPORT int nvmlShutdown() { return OK; }
EXPORT const char* nvmlErrorString(int status) { return status == NOT_SUPPORTED ? "Not Supported" : "Not Found"; }
EXPORT int nvmlDeviceGetCount_v2(unsigned* count) { return answer(count, gpu_count()); }
EXPORT int nvmlDeviceGetIndex(Handle handle, unsigned* gpu) { return answer(gpu, handle - 1); }

EXPORT int nvmlDeviceGetHandleByIndex(unsigned gpu, Handle* handle) {
  return gpu < unsigned(gpu_count()) ? answer(handle, gpu + 1) : INVALID_ARGUMENT;
}

EXPORT int nvmlDeviceGetHandleByPciBusId(const char* address, Handle* handle) {
  return gpu_at(address) < 0 ? NOT_FOUND : answer(handle, gpu_at(address) + 1);
}

EXPORT int nvmlDeviceGetCudaComputeCapability(Handle, int* major, int* minor) {
  *major = COMPUTE_MAJOR;
  return answer(minor, COMPUTE_MINOR);
}

EXPORT int nvmlDeviceGetP2PStatus(Handle one, Handle other, int, int* access) {
  return answer(access, one == other ? PEER_OK : CHIPSET_NOT_SUPPORTED);
}

EXPORT int nvmlDeviceGetNvLinkCapability() { return NOT_SUPPORTED; }
EXPORT int nvmlDeviceGetNvLinkState() { return NOT_SUPPORTED; }

EXPORT int nvmlDeviceGetPciInfo_v3(Handle handle, PciInfo* info) {
  *info = {{}, place_of(handle), {}};
  strcpy(info->short_address, bus_id(handle - 1).c_str());
  strcpy(info->address, ("0000" + bus_id(handle - 1)).c_str());
  return OK;
}

// Class 3 and subclass 2 make it a 3D controller.
EXPORT int nvmlDeviceGetPciInfoExt(Handle handle, ExtendedPciInfo* info) {
  return answer(info, ExtendedPciInfo{info->version, place_of(handle), 3, 2});
}

EXPORT int nvmlDeviceGetPcieLinkMaxSpeed(Handle, unsigned* speed) { return answer(speed, PCIE_GENERATION); }
EXPORT int nvmlDeviceGetCurrPcieLinkGeneration(Handle, unsigned* number) { return answer(number, PCIE_GENERATION); }
EXPORT int nvmlDeviceGetCurrPcieLinkWidth(Handle, unsigned* lanes) { return answer(lanes, PCIE_LANES); }
