// What the parts of libcuda.so.1 share. It exports the driver's calls (cu...) and the runtime's (cuda...).
#pragma once
#include <cstddef>
#include <cstdint>
#include <functional>

#include "node.h"

#define EXPORT extern "C" __attribute__((visibility("default")))
// Exports a function under a second name, for calls that differ only in arguments which are not read here.
#define ALIAS(name, original) asm(".globl " #name "\n.type " #name ", @function\n.set " #name ", " #original)

// The driver and the runtime number these alike.
enum Status {
  OK = 0,
  INVALID_VALUE = 1,
  OUT_OF_MEMORY = 2,
  NOT_INITIALIZED = 3,
  NO_DEVICE = 100,
  INVALID_DEVICE = 101,
  INVALID_CONTEXT = 201,
  NOT_READY = 600,
  NOT_SUPPORTED = 801,
};

constexpr size_t MEMORY_BYTES = size_t(16) << 30;

// devices.cc
int current_device();
bool has_context();

// memory.cc
struct Block {
  char* start;  // Null for memory that the emulator did not allocate.
  size_t size;
  bool on_device;
};
Block block_of(const void* pointer);

// streams.cc
void enqueue(void* stream, std::function<void()> job);
void wait_for(void* stream);

// attach.cc
// Takes over the CUDA runtime inside a libnccl that is loaded. Returns false if it refuses that release.
bool attach_to_nccl();
void* exported(const char* name);
