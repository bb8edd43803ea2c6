// Each warp's clock and the launch's memory traffic, from round figures for an H100. timing_model.py has the rest.
#pragma once
#include <algorithm>

#include "launch.h"
#include "warp.h"

constexpr int L1_LATENCY = 35, L2_LATENCY = 270, DRAM_LATENCY = 620;
constexpr int SECTOR_BYTES = 32, SECTORS_A_LINE = 4, L2_SECTORS = 1 << 20;
constexpr int ISSUE_TENTHS_A_FURTHER_LINE = 40;

class Timer {
 public:
  explicit Timer(Launch& launch) : launch(launch) {}

  // Within a basic block an instruction starts once its inputs are ready, but no load passes a store.
  void charge(const Instruction& instruction, Warp& warp, u32 mask) {
    i64 latency = instruction.latency;
    if (instruction.accesses_memory() && !instruction.has(Flag::SHARED)) latency += request(instruction, warp, mask);
    float start = warp.earliest_start;
    for (i64 source : instruction.sources) {
      if (source >= 0) start = std::max(start, warp.ready[source]);
    }
    if (instruction.guard >= 0) start = std::max(start, warp.ready[instruction.guard]);
    for (i64 result : instruction.results) {
      if (result > DISCARDED) warp.ready[result] = start + latency;
    }
    const float before = warp.clock;
    warp.clock = std::max(warp.clock + instruction.issue_tenths * 0.1f, start);
    if (instruction.op == Op::BRA || instruction.op == Op::BAR) {
      warp.clock += latency;
      warp.earliest_start = warp.clock;
    } else if (instruction.op == Op::ST || instruction.op == Op::ATOM) {
      warp.earliest_start = std::max(warp.earliest_start, start);
    }
    launch.totals.issue_tenths += instruction.issue_tenths;
    launch.cycles_by_instruction[&instruction - launch.code] += warp.clock - before;
  }

  // At a barrier, and at the end, every warp waits for the slowest.
  void synchronize(Program& program) {
    float latest = 0;
    for (const Warp& warp : program.warps) latest = std::max(latest, warp.clock);
    for (Warp& warp : program.warps) warp.earliest_start = warp.clock = latest;
    launch.cycles_by_program[program.id] = latest;
  }

 private:
  Launch& launch;
  static inline u64 l2[L2_SECTORS];  // it outlasts the launch

  // The latency of a warp's slowest sector. Both caches are direct-mapped, and each program has an L1 of its own.
  int request(const Instruction& instruction, Warp& warp, u32 mask) {
    const Register& addresses = warp.read(instruction.sources[0]);
    u64 sectors[WARP_SIZE];
    int count = 0;
    for (int lane : Lanes{mask}) sectors[count++] = (addresses[lane] + instruction.offset) / SECTOR_BYTES;
    Totals& totals = launch.totals;
    if (instruction.op == Op::ATOM) totals.atomics += count;
    std::sort(sectors, sectors + count);
    count = std::unique(sectors, sectors + count) - sectors;

    const bool may_hit_l1 = instruction.op == Op::LD && !instruction.has(Flag::VOLATILE);
    int slowest = 0;
    for (int i = 0; i < count; i++) {
      const u64 sector = sectors[i];
      if (i > 0 && sector / SECTORS_A_LINE != sectors[i - 1] / SECTORS_A_LINE) {
        totals.issue_tenths += ISSUE_TENTHS_A_FURTHER_LINE;
      }
      u64 &in_l1 = warp.program->l1[sector % L1_SECTORS], &in_l2 = l2[sector % L2_SECTORS];
      const int latency = may_hit_l1 && in_l1 == sector ? L1_LATENCY : in_l2 == sector ? L2_LATENCY : DRAM_LATENCY;
      totals.l2_sectors += latency != L1_LATENCY;
      totals.dram_sectors += latency == DRAM_LATENCY;
      in_l1 = in_l2 = sector;
      slowest = std::max(slowest, latency);
    }
    return slowest;
  }
};
