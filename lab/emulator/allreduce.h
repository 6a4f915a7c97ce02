// The GPU's side of one channel of an all-reduce. NCCL's own proxy threads move the data between nodes.
#pragma once
#include <vector>

#include "nccl.h"

struct Function {
  DataType type;
  Algorithm algorithm;
  Protocol protocol;
};

size_t width_of(DataType type);

using Connections = std::vector<Connection*>;

// Thrown out of a wait once the communicator has been aborted.
struct Aborted {};

// All sizes are in bytes.
struct AllReduce {
  Function function;
  const Communicator& communicator;
  const volatile uint32_t* abort_flag;
  // This channel's share of the values.
  const char* input;
  char* output;
  size_t size, chunk;

  void around_ring(Connection* previous, Connection* next, int ring_index) const;
  void up_tree(const Connections& children, const Connections& parent) const;
  void down_tree(const Connections& parent, const Connections& children) const;

 private:
  bool simple() const { return function.protocol == SIMPLE; }
  size_t slices() const;
  size_t slot_bytes() const { return communicator.buffer_bytes[function.protocol] / SLOTS; }
  template <class Condition>
  void wait_until(Condition ready) const;
  char* slot_of(const Connection* connection) const;
  void begin(const Connections& from, const Connections& to) const;
  void receive(Connection* from, char* into, size_t bytes) const;
  void send(Connection* to, const char* data, size_t bytes) const;
  void pass_on(const Connections& from, const char* own, bool keep, const Connections& to, size_t at, size_t bytes) const;
};
