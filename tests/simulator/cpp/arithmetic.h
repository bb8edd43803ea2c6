// The instructions in which each lane computes from its own registers.
#pragma once
#include "launch.h"
#include "values.h"
#include "warp.h"

// Results go to `out`, for idle lanes too where that lets the compiler use the host's vectors.
class Arithmetic {
 public:
  Arithmetic(const Instruction& instruction, const Warp& warp, Register& out)
      : instruction(instruction),
        first(warp.read(instruction.sources[0])),
        second(warp.read(instruction.sources[1])),
        third(warp.read(instruction.sources[2])),
        fourth(warp.read(instruction.sources[3])),
        out(out) {}

  void run(u32 mask) {
    const Type type = instruction.type;
    const u32 width = 8 * size_of(type);
    const u64 kept = type == Type::PRED ? 1 : ~0ull;
    const bool flushes = instruction.has(Flag::FTZ), keeps_nan = instruction.mode == Mode::NAN_;
    switch (instruction.op) {
      case Op::MOV: return on_bits([=](u64 a, auto...) { return a & kept; });
      case Op::SELP: return on_bits([](u64 a, u64 b, u64 c, u64) { return c & 1 ? a : b; });
      case Op::SETP: return compare();
      case Op::CVT: return convert(mask);

      case Op::ADD: return on_numbers([](auto a, auto b, auto) { return a + b; });
      case Op::SUB: return on_numbers([](auto a, auto b, auto) { return a - b; });
      case Op::MUL: return on_numbers([](auto a, auto b, auto) { return a * b; });
      case Op::DIV: return on_numbers([](auto a, auto b, auto) { return quotient(a, b); });
      case Op::NEG: return on_numbers([](auto a, auto...) { return -a; });
      case Op::ABS: return on_numbers([](auto a, auto...) { return magnitude(a); });
      case Op::MIN: return on_numbers([=](auto a, auto b, auto) { return chosen(a < b, a, b, keeps_nan); });
      case Op::MAX: return on_numbers([=](auto a, auto b, auto) { return chosen(a > b, a, b, keeps_nan); });

      case Op::MAD: return on_integers([](auto a, auto b, auto c) { return a * b + c; });
      case Op::REM: return on_integers([](auto a, auto b, auto) { return remainder_of(a, b); });
      case Op::MULHI: return on_integers([](auto a, auto b, auto) { return high_product(a, b); });
      case Op::MULWIDE: return wide_product(false);
      case Op::MADWIDE: return wide_product(true);

      case Op::AND: return on_bits([](u64 a, u64 b, auto...) { return a & b; });
      case Op::OR: return on_bits([](u64 a, u64 b, auto...) { return a | b; });
      case Op::XOR: return on_bits([](u64 a, u64 b, auto...) { return a ^ b; });
      case Op::NOT: return on_bits([=](u64 a, auto...) { return ~a & kept; });
      case Op::SHL: return shift([=](auto a, u32 by) { return by >= width ? 0 : u64(a) << by; });
      case Op::SHR: return shift([=](auto a, u32 by) { return by >= width ? (a < 0 ? -1 : 0) : a >> by; });
      case Op::SHF: return on_bits([&](u64 a, u64 b, u64 c, u64) { return funnel_shift(a, b, c); });
      case Op::POPC: return on_bits([=](u64 a, auto...) { return __builtin_popcountll(extended(a, type)); });
      case Op::CLZ: return on_bits([=](u64 a, auto...) { return width - bit_length(extended(a, type)); });
      case Op::BFIND: return on_bits([=](u64 a, auto...) { return bit_length(extended(a, type)) - 1; });
      case Op::BREV: return on_bits([=](u64 a, auto...) { return reversed(a, width); });
      case Op::BFE: return on_bits([=](u64 a, u64 b, u64 c, u64) { return extracted(a, b & 255, c & 255, type); });
      case Op::BFI: return on_bits([](u64 a, u64 b, u64 c, u64 d) { return inserted(a, b, c & 63, d & 255); });
      case Op::PRMT: return on_bits([](u64 a, u64 b, u64 c, u64) { return permuted(b << 32 | u32(a), c); });
      case Op::LOP3: return on_bits(by_truth_table);

      case Op::FMA: return on_reals([](auto a, auto b, auto c) { return std::fma(a, b, c); });
      case Op::EX2: return on_reals([=](auto a, auto...) { return flushed(std::exp2(a), flushes); });
      case Op::LG2: return on_reals([=](auto a, auto...) { return std::log2(flushed(a, flushes)); });
      case Op::RCP: return on_reals([=](auto a, auto...) { return flushed(1 / a, flushes); });
      case Op::SQRT: return on_reals([](auto a, auto...) { return std::sqrt(a); });
      case Op::RSQRT: return on_reals([](auto a, auto...) { return 1 / std::sqrt(a); });
      case Op::SIN: return on_reals([](auto a, auto...) { return std::sin(a); });
      case Op::COS: return on_reals([](auto a, auto...) { return std::cos(a); });
      case Op::COPYSIGN: return on_reals([](auto a, auto b, auto) { return std::copysign(b, a); });
      default: throw Fault{FaultKind::UNKNOWN, instruction.line};
    }
  }

 private:
  const Instruction& instruction;
  const Register &first, &second, &third, &fourth;
  Register& out;

  template <class Function>
  void on_bits(Function function) {
    const u64 *a = first.lanes, *b = second.lanes, *c = third.lanes, *d = fourth.lanes;
    u64* results = out.lanes;
#pragma GCC ivdep
    for (int lane = 0; lane < WARP_SIZE; lane++) results[lane] = function(a[lane], b[lane], c[lane], d[lane]);
  }

  template <class T, class Function>
  void on(Function function) {
    on_bits([=](u64 a, u64 b, u64 c, u64) { return bits_of<T>(function(as<T>(a), as<T>(b), as<T>(c))); });
  }

  template <class Function>
  void on_integers(Function function) {
    with_integer(instruction.type, [&](auto zero) { on<decltype(zero)>(function); });
  }

  template <class Function>
  void on_reals(Function function) {
    with_real(instruction.type, [&](auto zero) { on<decltype(zero)>(function); });
  }

  template <class Function>
  void on_numbers(Function function) {
    is_real(instruction.type) ? on_reals(function) : on_integers(function);
  }

  // The distance has 32 bits, whatever the type.
  template <class Function>
  void shift(Function function) {
    with_integer(instruction.type, [&](auto zero) {
      using T = decltype(zero);
      on_bits([=](u64 a, u64 by, auto...) { return bits_of<T>(function(as<T>(a), u32(by))); });
    });
  }

  void wide_product(bool adds) {
    with_integer(instruction.type, [&](auto zero) {
      using T = decltype(zero);
      on_bits([=](u64 a, u64 b, u64 c, u64) { return u64(as<T>(a)) * u64(as<T>(b)) + (adds ? c : 0); });
    });
  }

  template <class Function>
  void test(Function function) {
    with_number(instruction.type, [&](auto zero) {
      using T = decltype(zero);
      on_bits([=](u64 a, u64 b, auto...) { return function(as<T>(a), as<T>(b)); });
    });
  }

  // Those that end in U also hold if an operand is NaN.
  void compare() {
    switch (instruction.mode) {
      case Mode::EQ: return test([](auto a, auto b) { return a == b; });
      case Mode::NE: return test([](auto a, auto b) { return a < b || a > b; });
      case Mode::LT: return test([](auto a, auto b) { return a < b; });
      case Mode::LE: return test([](auto a, auto b) { return a <= b; });
      case Mode::GT: return test([](auto a, auto b) { return a > b; });
      case Mode::GE: return test([](auto a, auto b) { return a >= b; });
      case Mode::EQU: return test([](auto a, auto b) { return !(a < b || a > b); });
      case Mode::NEU: return test([](auto a, auto b) { return a != b; });
      case Mode::LTU: return test([](auto a, auto b) { return !(a >= b); });
      case Mode::LEU: return test([](auto a, auto b) { return !(a > b); });
      case Mode::GTU: return test([](auto a, auto b) { return !(a <= b); });
      case Mode::GEU: return test([](auto a, auto b) { return !(a < b); });
      case Mode::NUM: return test([](auto a, auto b) { return a == a && b == b; });
      case Mode::NAN_: return test([](auto a, auto b) { return a != a || b != b; });
      default: throw Fault{FaultKind::UNKNOWN, instruction.line};
    }
  }

  // A C++ cast does the common conversions. The rest go lane by lane through the widest real.
  void convert(u32 mask) {
    const Type from = instruction.source_type, to = instruction.type;
    const bool saturates = instruction.has(Flag::SAT) && is_real(to);
    auto cast = [&](auto source, auto result) {
      on_bits([](u64 a, auto...) { return bits_of(decltype(result)(as<decltype(source)>(a))); });
    };
    if (!is_real(from) && !is_real(to)) {
      with_integer(from, [&](auto source) { with_integer(to, [&](auto result) { cast(source, result); }); });
    } else if (from <= Type::F64 && is_real(to) && to <= Type::F64 && instruction.mode == Mode::NONE && !saturates) {
      with_number(from, [&](auto source) { with_real(to, [&](auto result) { cast(source, result); }); });
    } else {
      for (int lane : Lanes{mask}) {
        long double value = rounded(widened(first[lane], from), instruction.mode);
        if (saturates) value = value > 1 ? 1 : value > 0 ? value : 0;
        out[lane] = narrowed(value, to);
      }
    }
  }

  u64 funnel_shift(u32 low, u64 high, u32 by) const {
    const u64 both = high << 32 | low;
    by = instruction.has(Flag::CLAMP) ? std::min(by, 32u) : by & 31;
    return instruction.mode == Mode::L ? both << by >> 32 : u32(both >> by);
  }

  // A GPU does not trap on the divisors 0 and -1.
  template <class T>
  static T quotient(T a, T b) {
    if constexpr (std::is_integral_v<T>) {
      if (b == 0) return -1;
      if (std::is_signed_v<T> && b == T(-1)) return -a;
    }
    return a / b;
  }

  template <class T>
  static T remainder_of(T a, T b) {
    if (b == 0) return -1;
    return std::is_signed_v<T> && b == T(-1) ? 0 : a % b;
  }

  template <class T>
  static T high_product(T a, T b) {
    using Wide = std::conditional_t<sizeof(T) == 8, unsigned __int128, u64>;
    return Wide(a) * Wide(b) >> 8 * sizeof(T);
  }

  template <class T>
  static T magnitude(T a) {
    if constexpr (std::is_integral_v<T>) return a < 0 ? -a : a;
    else return std::fabs(a);
  }

  // A minimum or maximum drops NaN, unless it is asked to keep it.
  template <class T>
  static T chosen(bool takes_first, T a, T b, bool keeps_nan) {
    if (keeps_nan && (a != a || b != b)) return std::numeric_limits<T>::quiet_NaN();
    return takes_first || b != b ? a : b;
  }

  template <class T>
  static T flushed(T value, bool flushes) {
    return flushes && std::fpclassify(value) == FP_SUBNORMAL ? std::copysign(T(0), value) : value;
  }

  static u32 bit_length(u64 bits) { return bits ? 64 - __builtin_clzll(bits) : 0; }

  static u64 reversed(u64 bits, u32 width) {
    u64 result = 0;
    for (u32 bit = 0; bit < width; bit++) result |= (bits >> bit & 1) << (width - 1 - bit);
    return result;
  }

  static u64 extracted(u64 bits, u32 start, u32 length, Type type) {
    const u32 width = 8 * size_of(type);
    length = std::min(length, start < width ? width - start : 0);
    if (length == 0) return 0;
    const u64 at_top = bits << (64 - start - length);
    return is_signed(type) ? i64(at_top) >> (64 - length) : at_top >> (64 - length);
  }

  static u64 inserted(u64 field, u64 bits, u32 start, u32 length) {
    const u64 place = (length >= 64 ? ~0ull : (1ull << length) - 1) << start;
    return (bits & ~place) | (field << start & place);
  }

  // Each four bits of `selectors` pick one of eight bytes, or its sign.
  static u64 permuted(u64 bytes, u64 selectors) {
    u64 result = 0;
    for (int place = 0; place < 4; place++) {
      const u32 selector = selectors >> 4 * place & 15;
      u8 byte = bytes >> 8 * (selector & 7);
      if (selector & 8) byte = byte & 128 ? 255 : 0;
      result |= u64(byte) << 8 * place;
    }
    return result;
  }

  static u64 by_truth_table(u64 a, u64 b, u64 c, u64 table) {
    u64 result = 0;
    for (int row = 0; row < 8; row++) {
      if (table >> row & 1) result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
    }
    return result;
  }
};

// `mov` from a vector of narrow registers.
inline void pack(const Instruction& instruction, Warp& warp, u32 mask) {
  const int width = 8 * size_of(instruction.type) / instruction.count;
  Register whole{};
  for (int part = 0; part < instruction.count; part++) {
    const Register& source = warp.read(instruction.sources[part]);
    for (int lane = 0; lane < WARP_SIZE; lane++) whole[lane] |= (source[lane] & ((1ull << width) - 1)) << width * part;
  }
  warp.write(instruction.results[0], whole, mask);
}

// `mov` to a vector of narrow registers.
inline void unpack(const Instruction& instruction, Warp& warp, u32 mask) {
  const int width = 8 * size_of(instruction.type) / instruction.count;
  const Register whole = warp.read(instruction.sources[0]);
  for (int part = 0; part < instruction.count; part++) {
    Register piece;
    for (int lane = 0; lane < WARP_SIZE; lane++) piece[lane] = whole[lane] >> width * part & ((1ull << width) - 1);
    warp.write(instruction.results[part], piece, mask);
  }
}
