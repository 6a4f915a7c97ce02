#include "allreduce.h"

#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "node.h"

namespace {
// A slow GPU gets through this many bytes in a microsecond.
constexpr size_t SLOW_BYTES_PER_US = 16;

size_t round_up(size_t value, size_t unit) { return (value + unit - 1) / unit * unit; }
size_t divide_up(size_t value, size_t parts) { return (value + parts - 1) / parts; }

template <class T>
void add_as(char* sum, const char* more, size_t bytes) {
  for (size_t i = 0; i < bytes / sizeof(T); i++) reinterpret_cast<T*>(sum)[i] += reinterpret_cast<const T*>(more)[i];
}

void add(DataType type, char* sum, const char* more, size_t bytes) {
  switch (type) {
    case UINT8: return add_as<uint8_t>(sum, more, bytes);
    case UINT32: return add_as<uint32_t>(sum, more, bytes);
    case UINT64: return add_as<uint64_t>(sum, more, bytes);
    case FLOAT32: return add_as<float>(sum, more, bytes);
    case FLOAT64: return add_as<double>(sum, more, bytes);
  }
}

// LL sends 8 bytes at a time, and puts the step's number beside each 4 of them so that the receiver needs no tail.
struct LlWord {
  uint32_t data, step;
};
size_t ll_words(size_t bytes) { return round_up(bytes, 8) / 4; }
}  // namespace

size_t width_of(DataType type) { return type == UINT8 ? 1 : type == UINT32 || type == FLOAT32 ? 4 : 8; }

// How many slices a chunk is sent in, which is also how many slots each slice takes.
size_t AllReduce::slices() const { return simple() && function.algorithm == RING ? 2 : 1; }

template <class Condition>
void AllReduce::wait_until(Condition ready) const {
  // Lab nodes have few processors, which NCCL's proxy threads need more than this loop does.
  for (useconds_t pause = 20; !ready(); pause = std::min(2 * pause, 2000u)) {
    if (*abort_flag) throw Aborted();
    usleep(pause);
  }
  __sync_synchronize();
}

char* AllReduce::slot_of(const Connection* connection) const {
  size_t index = connection->step % SLOTS;
  if (!simple()) return connection->buffers[LL] + index * slot_bytes();
  int64_t offset = connection->slots ? nccl.release->read_slot(connection->slots, index).offset : -1;
  return connection->buffers[SIMPLE] + (offset < 0 ? index * connection->slot_bytes : offset);
}

// An operation of the Simple protocol starts at a whole chunk.
void AllReduce::begin(const Connections& from, const Connections& to) const {
  if (!simple()) return;
  size_t chunk_steps = slices() * slices();
  for (Connection* connection : from) *connection->head = connection->step = round_up(connection->step, chunk_steps);
  for (Connection* connection : to) connection->step = round_up(connection->step, chunk_steps);
}

void AllReduce::receive(Connection* from, char* into, size_t bytes) const {
  if (simple()) {
    wait_until([&] { return *from->tail >= from->step + slices(); });
    memcpy(into, slot_of(from), bytes);
  } else {
    auto* words = reinterpret_cast<volatile LlWord*>(slot_of(from));
    for (size_t i = 0; i < ll_words(bytes); i++) {
      auto arrived = [&] { return words[i].step == uint32_t(from->step + 1); };
      if (!arrived()) wait_until(arrived);
      reinterpret_cast<uint32_t*>(into)[i] = words[i].data;
    }
  }
  __sync_synchronize();
  from->step += slices();
  *from->head = from->step;
}

void AllReduce::send(Connection* to, const char* data, size_t bytes) const {
  wait_until([&] { return *to->head + SLOTS >= to->step + slices(); });
  if (simple()) {
    memcpy(slot_of(to), data, bytes);
  } else {
    auto* words = reinterpret_cast<volatile LlWord*>(slot_of(to));
    for (size_t i = 0; i < ll_words(bytes); i++) {
      words[i].data = reinterpret_cast<const uint32_t*>(data)[i];
      words[i].step = uint32_t(to->step + 1);
    }
  }
  __sync_synchronize();
  if (to->slots)
    *nccl.release->read_slot(to->slots, to->step % SLOTS).size = simple() ? bytes : ll_words(bytes) * sizeof(LlWord);
  __sync_synchronize();
  to->step += slices();
  if (simple()) *to->tail = to->step;
}

// Adds `own`, if there is any, to what arrives. Then it keeps the sum as output if asked, and sends it on.
void AllReduce::pass_on(
    const Connections& from, const char* own, bool keep, const Connections& to, size_t at, size_t bytes) const {
  size_t even_slice = round_up(divide_up(bytes, slices()), 16 * width_of(function.type));
  size_t slice = simple() ? std::max(even_slice, slot_bytes() * slices() / 32) : bytes;
  static thread_local std::vector<char> sum, arrived;
  sum.resize(std::max(sum.size(), round_up(slice, 8)));
  arrived.resize(sum.size());
  for (size_t count = 0; count < slices(); count++) {
    size_t length = std::min(slice, bytes);
    if (own) memcpy(sum.data(), own + at, length);
    if (own == input && !at && length && fault() == Fault::WRONG_SUMS) sum[0] ^= 4;
    if (fault() == Fault::SLOW) usleep(length / SLOW_BYTES_PER_US);
    for (Connection* connection : from) {
      // Without values of its own, a rank has one sender.
      receive(connection, own ? arrived.data() : sum.data(), length);
      if (own) add(function.type, sum.data(), arrived.data(), length);
    }
    if (keep) memcpy(output + at, sum.data(), length);
    for (Connection* connection : to) send(connection, sum.data(), length);
    at += length;
    bytes -= length;
  }
}

// Each chunk goes around once while the ranks add to it, and once more so that all get the sum.
void AllReduce::around_ring(Connection* previous, Connection* next, int ring_index) const {
  const Connections nobody, from = {previous}, to = {next};
  size_t ranks = communicator.ranks, width = width_of(function.type);
  begin(from, to);
  for (size_t done = 0; done < size; done += ranks * chunk) {
    size_t left = size - done;
    size_t piece = left < ranks * chunk ? round_up(divide_up(left / width, ranks) * width, 16) : chunk;
    for (size_t hop = 1; hop < 2 * ranks; hop++) {
      size_t start = std::min(left, (ring_index + 2 * ranks - hop) % ranks * piece);
      bool first = hop == 1, last = hop == 2 * ranks - 1;
      const char* own = hop <= ranks ? input : nullptr;
      pass_on(first ? nobody : from, own, hop >= ranks, last ? nobody : to, done + start, std::min(piece, left - start));
    }
  }
}

void AllReduce::up_tree(const Connections& children, const Connections& parent) const {
  begin(children, parent);
  for (size_t done = 0; done < size; done += chunk)
    pass_on(children, input, parent.empty(), parent, done, std::min(chunk, size - done));
}

void AllReduce::down_tree(const Connections& parent, const Connections& children) const {
  begin(parent, children);
  for (size_t done = 0; done < size; done += chunk)
    pass_on(parent, parent.empty() ? output : nullptr, !parent.empty(), children, done, std::min(chunk, size - done));
}
