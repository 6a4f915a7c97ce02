// Everything that differs between the releases of NCCL. Each structure is named after the first known to have it.
#include <algorithm>

#include "nccl.h"
#include "node.h"

namespace {
struct WorkHeader {
  uint8_t first_channel, last_channel, warps, flags;
  uint32_t root;
};

struct alignas(16) Work223 {
  WorkHeader header;
  char *output, *input;
  uintptr_t registered_buffers[4];
  Shares shares;
  uint64_t operand;
};

struct alignas(16) Work230 {
  WorkHeader header;
  char padding[16];
  char *output, *input;
  uint64_t more_padding;
  uintptr_t registered_buffers[4];
  Shares shares;
  uint64_t operand;
};

struct Tree {
  int depth, parent, children[MOST_CHILDREN];
};

struct Channel223 {
  char** peers;
  struct {
    int previous, next;
    int* ranks;
    int index;
  } ring;
  Tree tree;
};

struct Channel229 {
  char** peers;
  struct {
    int previous, next;
    int *ranks, *indexes;
    int index;
  } ring;
  Tree tree;
};

enum SlotMode : int { AT_OWN_PLACE, AT_OFFSET };

struct Slot223 {
  SlotMode mode;
  int32_t offset;
  int64_t size;
  void* pointer;
};

struct Slot231 {
  SlotMode mode;
  int64_t offset;
  int64_t size;
  void* pointer;
};

template <class Layout>
Work read_work(const void* at) {
  auto& work = *static_cast<const Layout*>(at);
  return {work.header.first_channel, work.header.last_channel, work.input, work.output, work.shares};
}

template <class Layout>
Neighbours read_channel(const void* at) {
  auto& [peers, ring, tree] = *static_cast<const Layout*>(at);
  Neighbours neighbours = {peers, ring.previous, ring.next, ring.index, tree.parent, {}};
  std::copy_n(tree.children, MOST_CHILDREN, neighbours.children);
  return neighbours;
}

template <class Layout>
Slot read_slot(void* slots, size_t index) {
  volatile Layout& slot = static_cast<Layout*>(slots)[index];
  return {slot.mode == AT_OFFSET ? slot.offset : -1, &slot.size};
}

template <class WorkLayout, class ChannelLayout, class SlotLayout>
constexpr Release release(int major, int minor) {
  return {major, minor, sizeof(WorkLayout), read_work<WorkLayout>, read_channel<ChannelLayout>, read_slot<SlotLayout>};
}

// A wrong layout gives a hang, a crash or wrong sums, so only releases that the tests run belong here.
constexpr Release RELEASES[] = {
    release<Work223, Channel223, Slot223>(2, 27),
    release<Work230, Channel229, Slot223>(2, 30),
    release<Work223, Channel229, Slot231>(2, 32),
};
}  // namespace

const Release* find_release(int code) {
  int major = code / 10000, minor = code / 100 % 100;
  std::string known;
  for (const Release& release : RELEASES) {
    if (release.major == major && release.minor == minor) return &release;
    known += (known.empty() ? "" : ", ") + std::to_string(release.major) + "." + std::to_string(release.minor);
  }
  SAY("NCCL %d.%d.%d is not a release that it knows (%s). docs/emulated-gpu.md says how to add one.", major, minor,
      code % 100, known.c_str());
  return nullptr;
}
