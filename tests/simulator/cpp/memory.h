// Loads, stores and atomics. Global memory is the host's, and every access must lie within a tensor of the launch.
#pragma once
#include <random>
#include <utility>

#include "races.h"
#include "values.h"

class Memory {
 public:
  Memory(Launch& launch, RaceDetector& races, std::mt19937_64& random) : launch(launch), races(races), random(random) {}

  void access(const Instruction& instruction, Warp& warp, u32 mask) {
    switch (size_of(instruction.type)) {
      case 1: return access_words<u8>(instruction, warp, mask);
      case 2: return access_words<u16>(instruction, warp, mask);
      case 4: return access_words<u32>(instruction, warp, mask);
      default: return access_words<u64>(instruction, warp, mask);
    }
  }

  // `ldmatrix` and `stmatrix`: eight lanes give the rows of an 8 x 8 matrix, and each lane holds two of its cells.
  void access_matrices(const Instruction& instruction, Warp& warp) {
    const Register rows = warp.read(instruction.sources[0]);
    for (int matrix = 0; matrix < instruction.count; matrix++) {
      for (int cell = 0; cell < 64; cell++) {
        const int lane = cell / 2, byte = 2 * (cell % 2);
        int row = cell / 8, column = cell % 8;
        if (instruction.has(Flag::TRANS)) std::swap(row, column);
        u8* place = locate(instruction, warp, rows[8 * matrix + row], 16) + 2 * column;
        if (instruction.op == Op::LDMATRIX) {
          memcpy((u8*)&warp.registers[instruction.results[matrix]][lane] + byte, place, 2);
        } else {
          memcpy(place, (const u8*)&warp.read(instruction.sources[1 + matrix]).lanes[lane] + byte, 2);
        }
      }
    }
  }

 private:
  Launch& launch;
  RaceDetector& races;
  std::mt19937_64& random;
  Extent latest_tensor{0, 0};

  template <class Word>
  void access_words(const Instruction& instruction, Warp& warp, u32 mask) {
    const Op op = instruction.op;
    const bool checked = launch.finds_races && !instruction.has(Flag::SHARED);
    const Register addresses = warp.read(instruction.sources[0]);
    bool loads_watched = false;
    // Which lane's store or atomic comes first is not defined.
    const u32 from_first = ALL_LANES << (op == Op::LD ? 0 : random() % WARP_SIZE);
    for (u32 part : {mask & from_first, mask & ~from_first}) {
      for (int lane : Lanes{part}) {
        Word* word = (Word*)locate(instruction, warp, addresses[lane], sizeof(Word) * instruction.count);
        for (int element = 0; element < instruction.count; element++, word++) {
          const Word old = *word;
          const Word value = op == Op::LD ? old : stored(instruction, warp, lane, element, old);
          if (checked) races.note_access(instruction, warp, lane, u64(word), value != old);
          if (op != Op::LD) *word = value;
          if (op != Op::ST) {
            const u64 loaded = is_signed(instruction.type) ? u64(std::make_signed_t<Word>(old)) : old;
            warp.registers[instruction.results[element]][lane] = loaded;
            loads_watched |= launch.watched.holds(u64(word), 1);
          }
        }
      }
    }
    if (checked) races.note_ordering(instruction, *warp.program);
    if (loads_watched && launch.after_load) std::exchange(launch.after_load, nullptr)();
  }

  template <class Word>
  static Word stored(const Instruction& instruction, const Warp& warp, int lane, int element, Word old) {
    const u64 given = warp.read(instruction.sources[1 + element])[lane];
    if (instruction.op == Op::ST) return given;
    if (instruction.mode == Mode::CAS) return old == Word(given) ? warp.read(instruction.sources[2])[lane] : old;
    return combined(instruction.mode, instruction.type, old, given);
  }

  // `size` is a power of two.
  u8* locate(const Instruction& instruction, Warp& warp, u64 base, u64 size) {
    const bool shared = instruction.has(Flag::SHARED);
    const u64 address = shared ? u32(base + instruction.offset) : base + instruction.offset;
    if (address & (size - 1)) throw Fault{FaultKind::MISALIGNED, instruction.line, address};
    if (shared) {
      if (address + size > u64(launch.shared_bytes)) throw Fault{FaultKind::OUT_OF_SHARED, instruction.line, address};
      return warp.program->shared.data() + address;
    }
    for (i64 next = 0; !latest_tensor.holds(address, size); latest_tensor = launch.tensors[next++]) {
      if (next == launch.num_tensors) throw Fault{FaultKind::OUT_OF_BOUNDS, instruction.line, address};
    }
    return (u8*)address;
  }
};
