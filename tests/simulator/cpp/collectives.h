// The instructions in which the lanes of a warp read each other's registers.
#pragma once
#include "values.h"
#include "warp.h"

inline u32 lanes_where(const Register& predicate) {
  u32 mask = 0;
  for (int lane = 0; lane < WARP_SIZE; lane++) mask |= u32(predicate[lane] & 1) << lane;
  return mask;
}

// A lane whose source lies outside its segment of the warp keeps its own value.
inline void shuffle(const Instruction& instruction, Warp& warp, u32 mask) {
  const Register& values = warp.read(instruction.sources[0]);
  const Register& distances = warp.read(instruction.sources[1]);
  const Register& segments = warp.read(instruction.sources[2]);
  const Mode mode = instruction.mode;
  Register out;
  for (int lane = 0; lane < WARP_SIZE; lane++) {
    const int segment_bits = segments[lane] >> 8 & 31, distance = distances[lane] & 31;
    const int segment = lane & segment_bits, limit = segment | (segments[lane] & 31 & ~segment_bits);
    int source = segment | (distance & ~segment_bits);
    if (mode == Mode::UP) source = lane - distance;
    if (mode == Mode::DOWN) source = lane + distance;
    if (mode == Mode::BFLY) source = lane ^ distance;
    const bool inside = mode == Mode::UP ? source >= limit : source <= limit;
    out[lane] = values[inside ? source : lane];
  }
  warp.write(instruction.results[0], out, mask);
}

inline void vote(const Instruction& instruction, Warp& warp, u32 mask) {
  const u32 ballot = lanes_where(warp.read(instruction.sources[0])) & mask;
  u64 result = ballot;
  if (instruction.mode == Mode::ALL) result = ballot == mask;
  if (instruction.mode == Mode::ANY) result = ballot != 0;
  for (int lane : Lanes{mask}) warp.registers[instruction.results[0]][lane] = result;
}

// Each lane names the members that it reduces with.
inline void reduce(const Instruction& instruction, Warp& warp, u32 mask) {
  const Register& values = warp.read(instruction.sources[0]);
  const Register& members = warp.read(instruction.sources[1]);
  Register out;
  int previous = -1;
  for (int lane : Lanes{mask}) {
    if (previous >= 0 && u32(members[lane]) == u32(members[previous])) {
      out[lane] = out[previous];
    } else {
      out[lane] = values[lane];
      for (int other : Lanes{u32(members[lane]) & mask & ~(1u << lane)}) {
        out[lane] = combined(instruction.mode, instruction.type, out[lane], values[other]);
      }
    }
    previous = lane;
  }
  warp.write(instruction.results[0], out, mask);
}
