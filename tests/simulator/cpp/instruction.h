// A decoded PTX instruction. ptx.py reads the four enums from this file, and names their members as PTX does.
#pragma once
#include <cstdint>

using u8 = uint8_t;
using u16 = uint16_t;
using u32 = uint32_t;
using u64 = uint64_t;
using i64 = int64_t;

enum class Op : i64 {
  MOV, PACK, UNPACK, ADD, SUB, MUL, MULHI, MULWIDE, MAD, MADWIDE, FMA, DIV, REM, ABS, NEG, MIN, MAX,
  AND, OR, XOR, NOT, SHL, SHR, SHF, POPC, CLZ, BREV, BFIND, BFE, BFI, PRMT, LOP3, SETP, SELP, CVT,
  EX2, LG2, RCP, SQRT, RSQRT, SIN, COS, COPYSIGN, NOP, LD, ST, ATOM, BRA, RET, TRAP,
  SHFL, REDUX, VOTE, LDMATRIX, STMATRIX, BARWARP, BAR
};

enum class Type : i64 { PRED, U8, U16, U32, U64, S8, S16, S32, S64, F32, F64, F16, BF16 };

// A comparison, a rounding, a shuffle's direction, a reduction, a vote or a funnel shift's direction.
enum class Mode : i64 {
  NONE, EQ, NE, LT, LE, GT, GE, EQU, NEU, LTU, LEU, GTU, GEU, NUM, NAN_, RNI, RZI, RMI, RPI, UP, DOWN, BFLY, IDX,
  ADD, MIN, MAX, AND, OR, XOR, EXCH, CAS, ALL, ANY, BALLOT, L, R
};

enum class Flag : i64 {
  SHARED = 1, FTZ = 2, VOLATILE = 4, RELEASE = 8, ACQUIRE = 16, TRANS = 32, SAT = 64, NEGATED = 128, CLAMP = 256
};

// The first registers hold %tid.x, %ctaid and %nctaid. The next one takes the results that nothing reads.
constexpr int THREAD_ID = 0, PROGRAM_ID = 1, GRID_SIZE = 4, DISCARDED = 7;

// An operand is the number of a register or, if negative, -1 minus the number of a constant.
struct Instruction {
  Op op;
  Type type, source_type;
  Mode mode;
  i64 flags;
  i64 guard;  // the predicate's register, or -1
  i64 count;  // of the elements in a vector
  i64 results[4], sources[5];
  i64 offset;  // added to an address, or a branch's target
  i64 line;
  i64 issue_tenths, latency;

  bool has(Flag flag) const { return flags & i64(flag); }
  bool accesses_memory() const { return op == Op::LD || op == Op::ST || op == Op::ATOM; }
  bool needs_all_lanes() const { return op >= Op::SHFL; }
};

inline bool is_real(Type type) { return type >= Type::F32; }
inline bool is_signed(Type type) { return type >= Type::S8 && type <= Type::S64; }

inline int size_of(Type type) {
  static constexpr int BYTES[] = {1, 1, 2, 4, 8, 1, 2, 4, 8, 4, 8, 2, 2};
  return BYTES[i64(type)];
}
