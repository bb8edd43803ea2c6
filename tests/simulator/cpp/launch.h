// What a launch is given and gives back. library.py mirrors these structures.
#pragma once
#include "instruction.h"

enum class FaultKind : i64 { NONE, OUT_OF_BOUNDS, MISALIGNED, OUT_OF_SHARED, DIVERGED, ENDLESS, TRAP, UNKNOWN };

// Thrown to end a launch.
struct Fault {
  FaultKind kind;
  i64 line;
  u64 address = 0;
};

enum class Between : i64 { LANES, WARPS, PROGRAMS };

struct Race {
  Between between;
  i64 first_line, second_line;
};

struct Extent {
  u64 start, end;

  bool holds(u64 address, u64 size) const { return start <= address && address < end && size <= end - address; }
};

struct Totals {
  i64 instructions, issue_tenths, l2_sectors, dram_sectors, atomics;
};

constexpr int MOST_RACES = 64;

struct Launch {
  const Instruction* code;
  const u64* constants;
  const Extent* tensors;
  i64 num_constants, num_tensors, num_registers;
  i64 grid[3], warps, shared_bytes;
  i64 seed, most_steps, finds_races, keeps_time;
  Extent watched;           // after the first load from here...
  void (*after_load)();     // ...this is called, if it is set

  float* cycles_by_program;  // if it ran alone
  double* cycles_by_instruction;
  Totals totals;
  Fault fault;
  i64 num_races;
  Race races[MOST_RACES];

  i64 num_programs() const { return grid[0] * grid[1] * grid[2]; }
};
