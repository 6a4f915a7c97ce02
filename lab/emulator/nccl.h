// What NCCL hands to its kernel. These layouts are private to NCCL; releases.cc has the parts that differ.
#pragma once
#include <cstddef>
#include <cstdint>

enum Protocol { LL, LL128, SIMPLE, PROTOCOLS };
enum Algorithm { TREE, RING, ALGORITHMS = 6 };
// NCCL adds signed integers with the functions for unsigned ones.
enum DataType { UINT8 = 1, UINT32 = 3, UINT64 = 5, FLOAT32 = 7, FLOAT64 = 8 };

constexpr int MOST_CHANNELS = 64, SLOTS = 8, MOST_CHILDREN = 3;

// The argument of a launch. One batch follows it for each channel in the mask, and the work items after those.
struct alignas(16) KernelArguments {
  const struct Communicator* communicator;
  uint64_t channel_mask;
  enum : uint8_t { IN_ARGUMENTS } work_storage;
  uint32_t work_mask;
  void* work_buffer;
};

struct alignas(16) Batch {
  uint32_t next_batch : 14, extended : 1, work_type : 2, function : 12, function_flags : 3;
  uint32_t first_work_offset;
  uint64_t work_mask;
};

// Its start. Further on come a pointer to the abort flag and then one to the channels, which are in the same block.
struct Communicator {
  int rank, ranks, node, nodes;
  int buffer_bytes[PROTOCOLS];
};

// One direction of a channel's connection to a peer. A peer has its senders first and then as many receivers.
struct Connection {
  char* buffers[PROTOCOLS];
  void* memory_handles[PROTOCOLS];
  volatile uint64_t *tail, *head;
  int flags, shared, slot_bytes;
  void* direct_exchange[2];
  // Tells NCCL's proxy thread about each slot. It is null where no proxy moves the data.
  void* slots;
  uint64_t step;
};

// How an all-reduce is shared among its first channel, those in the middle and its last.
struct Shares {
  uint64_t first_count, middle_count, last_count;
  uint64_t first_grains : 21, middle_grains : 21, last_grains : 21;
};

// The rest is in this emulator's own form, which a release's functions translate to.

struct Work {
  int first_channel, last_channel;
  const char* input;
  char* output;
  Shares shares;
};

struct Neighbours {
  char* const* peers;
  int previous, next, ring_index;
  int parent, children[MOST_CHILDREN];  // -1 stands for none.
};

struct Slot {
  // Where the data is in the connection's buffer, if the proxy chooses that, and otherwise -1.
  int64_t offset;
  volatile int64_t* size;
};

struct Release {
  int major, minor;
  size_t work_bytes;
  Work (*read_work)(const void* work);
  Neighbours (*read_channel)(const void* channel);
  Slot (*read_slot)(void* slots, size_t index);
};

// Returns null, and says why, if the emulator does not know the release with this code, such as 22705.
const Release* find_release(int code);

// The libnccl that attach.cc has found in this process.
struct Library {
  const Release* release;
  // NCCL's own table of function numbers, by collective, operation, data type, algorithm and protocol.
  const int* functions;
  size_t function_count;
};
extern Library nccl;
