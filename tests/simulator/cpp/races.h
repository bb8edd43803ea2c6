// Two accesses to one address of global memory race if one changes its value, not both are atomic, and no barrier or
// release lies between them.
#pragma once
#include <array>
#include <deque>
#include <unordered_map>
#include <vector>

#include "launch.h"
#include "warp.h"

class RaceDetector {
 public:
  explicit RaceDetector(Launch& launch)
      : launch(launch), last_release(launch.finds_races ? launch.num_programs() : 0) {}

  void note_access(const Instruction& instruction, const Warp& warp, int lane, u64 address, bool changes) {
    const bool atomic = instruction.op == Op::ATOM || instruction.has(Flag::VOLATILE);
    const Access access{int(warp.program->id), WARP_SIZE * warp.index + lane, int(instruction.line), atomic, ++now};
    History& history = history_of(address);
    // Storing the value that is there agrees with the last write, but like a read it races with a later change.
    if (instruction.op != Op::ST || changes) compare(history.write, access, warp);
    if (changes) {
      compare(history.latest_read, access, warp);
      compare(history.other_read, access, warp);
      history.write = access;
    } else {
      history.add_read(access);
    }
  }

  void note_ordering(const Instruction& instruction, Program& program) {
    if (instruction.has(Flag::RELEASE)) last_release[program.id] = now;
    if (instruction.has(Flag::ACQUIRE)) program.last_acquire = now;
  }

  void note_barrier(Warp& warp) const { warp.last_barrier = now; }

  void note_barrier(Program& program) const {
    program.last_barrier = now;
    for (Warp& warp : program.warps) note_barrier(warp);
  }

 private:
  struct Access {
    int program = -1;
    int thread : 12, line : 19;
    bool atomic : 1;
    u64 time;
  };

  struct History {
    Access write, latest_read;
    Access other_read;  // by another program than the latest if there is one, or else by another thread

    void add_read(const Access& read) {
      const bool holds_other_program = other_read.program >= 0 && other_read.program != read.program;
      if (latest_read.program != read.program || (latest_read.thread != read.thread && !holds_other_program)) {
        other_read = latest_read;
      }
      latest_read = read;
    }
  };

  Launch& launch;
  u64 now = 0;  // counts accesses
  std::vector<u64> last_release;

  // Neighbouring lanes mostly touch neighbouring addresses, so one look-up serves a page of them.
  static constexpr u64 PAGE_BYTES = 64;
  using Page = std::array<History*, PAGE_BYTES>;
  std::deque<History> histories;
  std::unordered_map<u64, Page> pages;
  u64 latest_page_number = 0;
  Page* latest_page = nullptr;

  History& history_of(u64 address) {
    if (address / PAGE_BYTES != latest_page_number) {
      latest_page_number = address / PAGE_BYTES;
      latest_page = &pages[latest_page_number];
    }
    History*& history = (*latest_page)[address % PAGE_BYTES];
    if (!history) history = &histories.emplace_back();
    return *history;
  }

  void compare(const Access& earlier, const Access& later, const Warp& warp) {
    if (earlier.program < 0 || (earlier.atomic && later.atomic)) return;
    const Program& program = *warp.program;
    if (earlier.program != later.program) {
      const u64 release = last_release[earlier.program];
      const bool ordered = earlier.time <= release && release <= program.last_acquire;
      if (!ordered) report({Between::PROGRAMS, earlier.line, later.line});
    } else if (earlier.thread / WARP_SIZE != warp.index) {
      if (earlier.time > program.last_barrier) report({Between::WARPS, earlier.line, later.line});
    } else if (earlier.thread != later.thread) {
      if (earlier.time > warp.last_barrier) report({Between::LANES, earlier.line, later.line});
    }
  }

  void report(Race race) {
    for (i64 i = 0; i < launch.num_races; i++) {
      const Race& known = launch.races[i];
      const bool same_lines = known.first_line == race.first_line && known.second_line == race.second_line;
      if (same_lines && known.between == race.between) return;
    }
    if (launch.num_races < MOST_RACES) launch.races[launch.num_races++] = race;
  }
};
