// Elements to reals and back. Integer arithmetic rounds the small floats, since the devices' own
// instructions exist for only some of them and differ on overflow.

typedef struct {
  u32 kind, size;
} Type;

// A small float: its bits, those of its fraction, its bias, and the code that overflow gives.
#define BF16_FORMAT 16, 7, 127, 0x7f80
#define F16_FORMAT 16, 10, 15, 0x7c00
#define F8_E4M3_FORMAT 8, 3, 7, 0x7f
#define F8_E5M2_FORMAT 8, 2, 15, 0x7c

#define F32_INFINITY 0x7f800000u

DEVICE float power_of_two(i32 exponent) { return as_float((u32)(127 + exponent) << 23); }

DEVICE float widen(u32 code, u32 bits, u32 fraction, u32 bias, u32 overflow) {
  if (bias == 127) return as_float(code << 16);
  const u32 magnitude = code & ((1u << (bits - 1)) - 1), moved = magnitude << (23 - fraction);
  const u32 finite = as_uint(as_float(moved) * power_of_two(127 - bias));
  return as_float(code >> (bits - 1) << 31 |
                  (magnitude >= overflow ? moved | F32_INFINITY : finite));
}

DEVICE u32 narrow(float x, u32 bits, u32 fraction, u32 bias, u32 overflow) {
  const u32 magnitude = as_uint(x) & 0x7fffffff, dropped = 23 - fraction;
  const u32 half_to_even = (1u << (dropped - 1)) - 1 + (magnitude >> dropped & 1);
  u32 code = (magnitude - ((127 - bias) << 23) + half_to_even) >> dropped;
  if (bias != 127 && magnitude < (128 - bias) << 23) {
    // Beside this number, the last bit of a float is the least subnormal, so adding rounds.
    const float anchor = power_of_two(24 - bias - fraction);
    code = as_uint(as_float(magnitude) + anchor) - as_uint(anchor);
  }
  code = magnitude > F32_INFINITY ? (1u << (bits - 1)) - 1 : min(code, overflow);
  return as_uint(x) >> 31 << (bits - 1) | code;
}

// The bits of an integer type's values, less the sign.
DEVICE u32 precision(Type type) { return 8 * type.size - (type.kind == SIGNED); }
DEVICE u64 greatest(Type type) { return ~(u64)0 >> (64 - precision(type)); }

DEVICE i64 extended(u64 code, Type type) {
  const u32 spare = 64 - 8 * type.size;
  return type.kind == SIGNED ? (i64)(code << spare) >> spare : (i64)(code << spare >> spare);
}

DEVICE u64 saturated(u64 code, Type from, Type to) {
  const i64 value = extended(code, from), least = to.kind == SIGNED ? ~greatest(to) : 0;
  if (from.kind == SIGNED && value < 0) return value < least ? least : value;
  return (u64)value > greatest(to) ? greatest(to) : value;
}

DEVICE void decode_floats(float* x, const u32* codes, Type type) {
  const u32 spare = 32 - 8 * type.size;
  if (type.kind == FLOAT) {
    EACH(u) x[u] = as_float(codes[u]);
  } else if (type.kind == SIGNED) {
    EACH(u) x[u] = (i32)(codes[u] << spare) >> spare;
  } else if (type.kind == UNSIGNED) {
    EACH(u) x[u] = codes[u] << spare >> spare;
  } else if (type.kind == BF16) {
    EACH(u) x[u] = widen(codes[u], BF16_FORMAT);
  } else if (type.kind == F16) {
    EACH(u) x[u] = widen(codes[u], F16_FORMAT);
  } else if (type.kind == F8_E4M3) {
    EACH(u) x[u] = widen(codes[u], F8_E4M3_FORMAT);
  } else {
    EACH(u) x[u] = widen(codes[u], F8_E5M2_FORMAT);
  }
}

// The greatest integer may have no real of its own, but `above`, the power of two after it, has.
#define CLAMPED(whole, integer, above, least, most) \
  (whole >= above    ? (most)                       \
   : whole > (least) ? (integer)whole               \
   : whole == whole  ? (integer)(least)             \
                     : 0)

DEVICE void encode_floats(u32* codes, const float* x, Type type) {
  const float above = power_of_two(precision(type));
  if (type.kind == FLOAT) {
    EACH(u) codes[u] = as_uint(x[u]);
  } else if (type.size < 4 && type.kind <= SIGNED) {
    const float least = type.kind == SIGNED ? -above : 0;
    EACH(u) codes[u] = x[u] == x[u] ? (i32)rint(fmin(fmax(x[u], least), above - 1)) : 0;
  } else if (type.kind == SIGNED) {
    EACH(u) codes[u] = CLAMPED(rint(x[u]), i32, above, -above, 0x7fffffff);
  } else if (type.kind == UNSIGNED) {
    EACH(u) codes[u] = CLAMPED(rint(x[u]), u32, above, 0, 0xffffffff);
  } else if (type.kind == BF16) {
    EACH(u) codes[u] = narrow(x[u], BF16_FORMAT);
  } else if (type.kind == F16) {
    EACH(u) codes[u] = narrow(x[u], F16_FORMAT);
  } else if (type.kind == F8_E4M3) {
    EACH(u) codes[u] = narrow(x[u], F8_E4M3_FORMAT);
  } else {
    EACH(u) codes[u] = narrow(x[u], F8_E5M2_FORMAT);
  }
}

#if ARITHMETIC >= IN_F64

// An inexact result gets an odd last bit, so that rounding it again is as good as rounding once.
DEVICE float rounded_to_odd(double x) {
  const float nearest = x;
  if (nearest == x || x != x) return nearest;
  return as_float((as_uint(nearest) - (fabs((double)nearest) > fabs(x))) | 1);
}

DEVICE void decode_doubles(double* x, const u64* codes, Type type) {
  if (type.kind == SIGNED) {
    EACH(u) x[u] = extended(codes[u], type);
  } else if (type.kind == UNSIGNED) {
    EACH(u) x[u] = (u64)extended(codes[u], type);
  } else if (type.size == 8) {
    EACH(u) x[u] = as_double(codes[u]);
  } else {
    u32 words[UNITS];
    float floats[UNITS];
    EACH(u) words[u] = codes[u];
    decode_floats(floats, words, type);
    EACH(u) x[u] = floats[u];
  }
}

DEVICE void encode_doubles(u64* codes, const double* x, Type type) {
  const double above = power_of_two(precision(type));
  if (type.kind == SIGNED) {
    EACH(u) codes[u] = CLAMPED(rint(x[u]), i64, above, -above, (i64)greatest(type));
  } else if (type.kind == UNSIGNED) {
    EACH(u) codes[u] = CLAMPED(rint(x[u]), u64, above, 0, greatest(type));
  } else if (type.size == 8) {
    EACH(u) codes[u] = as_long(x[u]);
  } else {
    u32 words[UNITS];
    float floats[UNITS];
    EACH(u) floats[u] = type.kind == FLOAT ? (float)x[u] : rounded_to_odd(x[u]);
    encode_floats(words, floats, type);
    EACH(u) codes[u] = words[u];
  }
}

#endif
