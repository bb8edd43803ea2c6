// Runs one launch of a decoded kernel, a warp at a time. This is the library's entry point.
#include <numeric>

#include "arithmetic.h"
#include "collectives.h"
#include "memory.h"
#include "timing.h"

// When it looks for races, programs start in a shuffled order, several are under way at once, and a warp may lose its
// turn at any access to memory.
class Scheduler {
 public:
  explicit Scheduler(Launch& launch)
      : launch(launch),
        random(launch.seed),
        constants(launch.num_constants),
        races(launch),
        memory(launch, races, random),
        timer(launch) {
    for (i64 i = 0; i < launch.num_constants; i++) std::fill_n(constants[i].lanes, WARP_SIZE, launch.constants[i]);
  }

  void run() {
    std::vector<i64> queue(launch.num_programs());
    std::iota(queue.rbegin(), queue.rend(), 0);
    i64 at_once = 1;
    if (launch.finds_races) {
      std::shuffle(queue.begin(), queue.end(), random);
      at_once = std::max(WARPS_AT_ONCE / launch.warps, LEAST_PROGRAMS_AT_ONCE);
    }
    std::vector<Program> programs(std::min(launch.num_programs(), at_once));
    for (i64 unfinished = launch.num_programs(); unfinished > 0;) {
      Program& program = programs[random() % programs.size()];
      if (program.id < 0) {
        if (queue.empty()) continue;
        start(program, queue.back());
        queue.pop_back();
      }
      if (Warp* warp = any_runnable(program)) {
        take_turn(*warp);
      } else if (!pass_barrier(program)) {
        for (const Warp& ended : program.warps) launch.totals.instructions += ended.steps;
        program.id = -1;
        unfinished--;
      }
    }
  }

 private:
  static constexpr i64 WARPS_AT_ONCE = 8, LEAST_PROGRAMS_AT_ONCE = 3, ACCESSES_A_TURN = 4;

  Launch& launch;
  std::mt19937_64 random;
  std::vector<Register> constants;
  RaceDetector races;
  Memory memory;
  Timer timer;

  void start(Program& program, i64 id) {
    program.id = id;
    program.last_barrier = program.last_acquire = 0;
    std::fill_n(program.l1, L1_SECTORS, 0);
    program.shared.resize(launch.shared_bytes);
    if (launch.finds_races) {
      for (u8& byte : program.shared) byte = random();
    }
    const i64* grid = launch.grid;
    const i64 place[] = {id % grid[0], id / grid[0] % grid[1], id / grid[0] / grid[1]};
    program.warps.resize(launch.warps);
    for (int index = 0; index < launch.warps; index++) {
      Warp& warp = program.warps[index];
      warp.program = &program;
      warp.index = index;
      warp.paths.assign(1, {0, ALL_LANES});
      warp.at_barrier = false;
      warp.steps = warp.last_barrier = 0;
      warp.clock = warp.earliest_start = 0;
      warp.constants = constants.data();
      warp.registers.resize(launch.num_registers);
      warp.ready.assign(launch.num_registers, 0);
      std::iota(warp.registers[THREAD_ID].lanes, warp.registers[THREAD_ID].lanes + WARP_SIZE, WARP_SIZE * index);
      for (int axis = 0; axis < 3; axis++) {
        std::fill_n(warp.registers[PROGRAM_ID + axis].lanes, WARP_SIZE, place[axis]);
        std::fill_n(warp.registers[GRID_SIZE + axis].lanes, WARP_SIZE, grid[axis]);
      }
    }
  }

  Warp* any_runnable(Program& program) {
    const i64 first = random() % launch.warps;
    for (i64 i = 0; i < launch.warps; i++) {
      Warp& warp = program.warps[(first + i) % launch.warps];
      if (!warp.paths.empty() && !warp.at_barrier) return &warp;
    }
    return nullptr;
  }

  // Returns whether any warp goes on.
  bool pass_barrier(Program& program) {
    races.note_barrier(program);
    timer.synchronize(program);
    bool goes_on = false;
    for (Warp& warp : program.warps) {
      warp.at_barrier = false;
      goes_on |= !warp.paths.empty();
    }
    return goes_on;
  }

  // Joins the paths that have met, and picks the earliest one that does not have to wait for the others.
  Path& next_path(Warp& warp) const {
    std::vector<Path>& paths = warp.paths;
    if (paths.size() == 1) return paths[0];
    std::sort(paths.begin(), paths.end(), [](Path a, Path b) { return a.next < b.next; });
    for (size_t i = paths.size() - 1; i > 0; i--) {
      if (paths[i].next == paths[i - 1].next) {
        paths[i - 1].mask |= paths[i].mask;
        paths.erase(paths.begin() + i);
      }
    }
    for (Path& path : paths) {
      if (paths.size() == 1 || !launch.code[path.next].needs_all_lanes()) return path;
    }
    throw Fault{FaultKind::DIVERGED, launch.code[paths[0].next].line};
  }

  void take_turn(Warp& warp) {
    while (true) {
      Path& path = next_path(warp);
      const Instruction& instruction = launch.code[path.next++];
      u32 mask = path.mask;
      if (instruction.guard >= 0) {
        const u32 set = lanes_where(warp.registers[instruction.guard]);
        mask &= instruction.has(Flag::NEGATED) ? ~set : set;
      }
      if (++warp.steps > u64(launch.most_steps)) throw Fault{FaultKind::ENDLESS, instruction.line};
      if (launch.keeps_time) timer.charge(instruction, warp, mask);
      if (mask == 0) continue;

      switch (instruction.op) {
        case Op::NOP: break;
        case Op::TRAP: throw Fault{FaultKind::TRAP, instruction.line};
        case Op::BRA:
          if (mask == path.mask) {
            path.next = instruction.offset;
          } else {
            path.mask &= ~mask;
            warp.paths.push_back({instruction.offset, mask});
          }
          break;
        case Op::RET:
          path.mask &= ~mask;
          if (path.mask == 0) warp.paths.erase(warp.paths.begin() + (&path - warp.paths.data()));
          if (warp.paths.empty()) return;
          break;
        case Op::BAR: warp.at_barrier = true; return;
        case Op::BARWARP: races.note_barrier(warp); break;
        case Op::LD:
        case Op::ST:
        case Op::ATOM:
          memory.access(instruction, warp, mask);
          if (launch.finds_races && random() % ACCESSES_A_TURN == 0) return;
          break;
        case Op::LDMATRIX:
        case Op::STMATRIX: memory.access_matrices(instruction, warp); break;
        case Op::SHFL: shuffle(instruction, warp, mask); break;
        case Op::VOTE: vote(instruction, warp, mask); break;
        case Op::REDUX: reduce(instruction, warp, mask); break;
        case Op::PACK: pack(instruction, warp, mask); break;
        case Op::UNPACK: unpack(instruction, warp, mask); break;
        default: compute(instruction, warp, mask);
      }
    }
  }

  static void compute(const Instruction& instruction, Warp& warp, u32 mask) {
    if (mask == ALL_LANES) return Arithmetic(instruction, warp, warp.registers[instruction.results[0]]).run(mask);
    Register out;
    Arithmetic(instruction, warp, out).run(mask);
    warp.write(instruction.results[0], out, mask);
  }
};

extern "C" void run(Launch* launch) {
  try {
    Scheduler(*launch).run();
  } catch (const Fault& fault) {
    launch->fault = fault;
  }
}
