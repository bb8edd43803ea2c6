// Every register has 64 bits. These functions read and write them as an instruction's type.
#pragma once
#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <type_traits>

#include "instruction.h"

template <class T>
inline T as(u64 bits) {
  T value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

// Signed integers are extended.
template <class T>
inline u64 bits_of(T value) {
  if constexpr (std::is_integral_v<T>) {
    return u64(value);
  } else {
    u64 bits = 0;
    memcpy(&bits, &value, sizeof value);
    return bits;
  }
}

// Each of these three calls `visit` with a zero of the C++ type that stands for `type`.
template <class Visit>
inline auto with_integer(Type type, Visit visit) {
  switch (type) {
    case Type::U8: return visit(u8());
    case Type::U16: return visit(u16());
    case Type::U32: return visit(u32());
    case Type::S8: return visit(int8_t());
    case Type::S16: return visit(int16_t());
    case Type::S32: return visit(int32_t());
    case Type::S64: return visit(i64());
    default: return visit(u64());
  }
}

template <class Visit>
inline auto with_real(Type type, Visit visit) {
  return type == Type::F32 ? visit(float()) : visit(double());
}

template <class Visit>
inline auto with_number(Type type, Visit visit) {
  return is_real(type) ? with_real(type, visit) : with_integer(type, visit);
}

inline u64 extended(u64 bits, Type type) {
  return with_integer(type, [&](auto zero) { return bits_of(as<decltype(zero)>(bits)); });
}

inline long double widened(u64 bits, Type type) {
  if (type == Type::BF16) return as<float>(bits << 16);
  if (type == Type::F16) return float(as<_Float16>(bits));
  return with_number(type, [&](auto zero) -> long double { return as<decltype(zero)>(bits); });
}

inline long double rounded(long double value, Mode mode) {
  switch (mode) {
    case Mode::RNI: return nearbyintl(value);
    case Mode::RZI: return truncl(value);
    case Mode::RMI: return floorl(value);
    case Mode::RPI: return ceill(value);
    default: return value;
  }
}

// Reals round to the nearest even. Integers saturate, and NaN gives 0.
inline u64 narrowed(long double value, Type type) {
  if (type == Type::F16) return bits_of(_Float16(float(value)));
  if (type == Type::BF16) {
    const u32 bits = bits_of(float(value));
    return std::isnan(value) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  }
  if (is_real(type)) return with_real(type, [&](auto zero) { return bits_of(decltype(zero)(value)); });
  if (std::isnan(value)) return 0;
  return with_integer(type, [&](auto zero) {
    using Limits = std::numeric_limits<decltype(zero)>;
    return bits_of(decltype(zero)(std::clamp<long double>(value, Limits::min(), Limits::max())));
  });
}

// One step of an atomic or of a warp's reduction.
inline u64 combined(Mode mode, Type type, u64 old, u64 given) {
  switch (mode) {
    case Mode::AND: return old & given;
    case Mode::OR: return old | given;
    case Mode::XOR: return old ^ given;
    case Mode::ADD:
      if (!is_real(type)) return old + given;
      return with_real(type, [&](auto zero) { return bits_of(as<decltype(zero)>(old) + as<decltype(zero)>(given)); });
    case Mode::MIN:
    case Mode::MAX:
      return with_integer(type, [&](auto zero) {
        const bool less = as<decltype(zero)>(old) < as<decltype(zero)>(given);
        return less == (mode == Mode::MIN) ? old : given;
      });
    default: return given;
  }
}
