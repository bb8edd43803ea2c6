// The state of a running program and of its warps.
#pragma once
#include <vector>

#include "instruction.h"

constexpr int WARP_SIZE = 32;
constexpr u32 ALL_LANES = ~0u;
constexpr int L1_SECTORS = 512;

// One register of every lane.
struct alignas(64) Register {
  u64 lanes[WARP_SIZE];

  u64& operator[](int lane) { return lanes[lane]; }
  u64 operator[](int lane) const { return lanes[lane]; }
};

// `for (int lane : Lanes{mask})` visits the set bits.
struct Lanes {
  u32 mask;

  Lanes begin() const { return *this; }
  Lanes end() const { return {0}; }
  bool operator!=(Lanes other) const { return mask != other.mask; }
  int operator*() const { return __builtin_ctz(mask); }
  void operator++() { mask &= mask - 1; }
};

// Lanes that are at the same instruction. A branch that only some of them take splits the path.
struct Path {
  i64 next;
  u32 mask;
};

struct Program;

struct Warp {
  Program* program;
  int index;
  std::vector<Path> paths;  // none once every lane has returned
  bool at_barrier;
  u64 steps;
  std::vector<Register> registers;
  const Register* constants;

  u64 last_barrier;  // in the race detector's count of accesses

  float clock;               // in cycles, like the next two
  float earliest_start;      // of the next instruction
  std::vector<float> ready;  // when each register has its value

  const Register& read(i64 operand) const { return operand < 0 ? constants[-1 - operand] : registers[operand]; }

  void write(i64 result, const Register& values, u32 mask) {
    Register& target = registers[result];
    if (mask == ALL_LANES) {
      target = values;
    } else {
      for (int lane : Lanes{mask}) target[lane] = values[lane];
    }
  }
};

struct Program {
  i64 id = -1;  // while nothing runs here
  std::vector<Warp> warps;
  std::vector<u8> shared;

  u64 last_barrier, last_acquire;  // in the race detector's count of accesses

  u64 l1[L1_SECTORS];
};
