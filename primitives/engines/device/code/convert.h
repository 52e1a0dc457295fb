// Conversions of the elements within units. Types are arguments and the same for a whole warp,
// so decoders and encoders add up instead of multiplying.

DEVICE u64 take(Unit* unit, u32 size) {
  const u32 low = roll(unit, min(size, 4u), 0);
  return join(low, size == 8 ? roll(unit, 4, 0) : 0);
}

DEVICE void give(Unit* unit, u32 size, u64 code) {
  roll(unit, min(size, 4u), code);
  if (size == 8) roll(unit, 4, code >> 32);
}

typedef struct {
  Type from, to;
  // The elements in a unit, and the bytes between their parameters on either side.
  u32 lanes;
  i32 src_step, dst_step;
  // Each side's scale and zero point; or, if they vary along an axis, their address.
  Record src, dst;
  bool varies, saturates;
  Offsets at;
  Record terms;
} Conversion;

DEVICE void convert_integers(Unit* out, Unit* in, const Conversion* c) {
  ROLLED for (u32 lane = 0; lane < c->lanes; ++lane) {
    EACH(u) give(out + u, c->to.size, saturated(take(in + u, c->from.size), c->from, c->to));
  }
}

DEVICE u64 quant_param(Record address, u32 at, u32 step, u32 lane) {
  return pair_at(address) + (i64)(i32)(at + lane * step);
}

DEVICE float float_at(Record words, u32 index) { return as_float(words[index]); }

DEVICE float largest(Type type) {
  if (type.size == 1) return type.kind == F8_E4M3 ? 448 : 57344;
  return type.kind == F16 ? 65504 : as_float(type.kind == BF16 ? 0x7f7f0000 : 0x7f7fffff);
}

// It rounds to the working type first. A NaN fails both tests.
#define WITHIN(x, limit) ((x) > (limit) ? (limit) : (x) < -(limit) ? -(limit) : (x))
DEVICE float saturated_float(const Conversion* c, float x) { return WITHIN(x, largest(c->to)); }
#if ARITHMETIC >= IN_F64
DEVICE double saturated_double(const Conversion* c, double x) {
  if (c->from.size < 8 && c->to.size < 8) return saturated_float(c, x);
  const double limit = c->to.size == 8 ? as_double(join(0xffffffff, 0x7fefffff)) : largest(c->to);
  return WITHIN(x, limit);
}
#endif
#define SATURATED(Real, c, x) saturated_##Real(c, x)

// The two precisions differ only in their types, and C has no templates. A unit has at most two
// lanes in f64, so there parameters are not worth the registers that would keep them.
#define DEFINE_CONVERT(name, Real, Real2, Code, real_at, decode, encode, COMPUTE)                 \
  DEVICE void name(Unit* out, Unit* in, const Conversion* c) {                                    \
    const u32 widest = sizeof(Code);                                                              \
    Real src_zero[UNITS], ratio[UNITS], dst_zero[UNITS], x[UNITS];                                \
    float in_f32[UNITS];                                                                          \
    Code codes[UNITS];                                                                            \
    ROLLED for (u32 lane = 0; lane < c->lanes; ++lane) {                                          \
      EACH(u) codes[u] = take(in + u, min(c->from.size, widest));                                 \
      decode(x, codes, c->from);                                                                  \
      const bool stale = widest == 8 || lane == 0 || c->src_step || c->dst_step;                  \
      if (stale && c->varies) {                                                                   \
        EACH(u) {                                                                                 \
          const Real2 src = *GLOBAL(Real2, quant_param(c->src, c->at.src[u], c->src_step, lane)); \
          const Real2 dst = *GLOBAL(Real2, quant_param(c->dst, c->at.dst[u], c->dst_step, lane)); \
          src_zero[u] = src.y, ratio[u] = src.x / dst.x, dst_zero[u] = dst.y;                     \
          in_f32[u] = (float)src.x / (float)dst.x;                                                \
        }                                                                                         \
      } else if (stale) {                                                                         \
        const Real common = real_at(c->src, 0) / real_at(c->dst, 0);                              \
        EACH(u) src_zero[u] = real_at(c->src, 1), dst_zero[u] = real_at(c->dst, 1);               \
        EACH(u) ratio[u] = common;                                                                \
        EACH(u) in_f32[u] = (float)real_at(c->src, 0) / (float)real_at(c->dst, 0);                \
      }                                                                                           \
      EACH(u) x[u] = COMPUTE(c, x[u], src_zero[u], ratio[u], dst_zero[u], in_f32[u]);             \
      if (c->saturates)                                                                           \
        EACH(u) x[u] = SATURATED(Real, c, x[u]);                                                  \
      encode(codes, x, c->to);                                                                    \
      EACH(u) give(out + u, min(c->to.size, widest), codes[u]);                                   \
    }                                                                                             \
  }

#define AFFINE(c, x, src_zero, ratio, dst_zero, in_f32) \
  ((void)(in_f32), ((x) - (src_zero)) * (ratio) + (dst_zero))
DEFINE_CONVERT(convert_floats, float, float2, u32, float_at, decode_floats, encode_floats, AFFINE)

#if ARITHMETIC >= IN_F64
DEVICE double double_at(Record words, u32 index) { return as_double(pair_at(words + 2 * index)); }

// Narrow types come here if f32 cannot hold some multiplier. The others still work in f32.
DEVICE double affine(const Conversion* c, double x, double src_zero, double ratio, double dst_zero,
                     float in_f32) {
  const bool holds = (as_uint(in_f32) >> 23 & 0xff) - 1 < 0xfe;
  if (holds && c->from.size < 8 && c->to.size < 8)
    return AFFINE(c, (float)x, (float)src_zero, in_f32, (float)dst_zero, in_f32);
  return AFFINE(c, x, src_zero, ratio, dst_zero, in_f32);
}
DEFINE_CONVERT(convert_doubles, double, double2, u64, double_at, decode_doubles, encode_doubles,
               affine)
#endif

#if ARITHMETIC >= BY_TERMS
DEVICE double operate(u32 operation, double x, double y) {
  if (operation == TERM_ADD) return x + y;
  if (operation == TERM_SUBTRACT) return x - y;
  if (operation == TERM_MULTIPLY) return x * y;
  if (operation == TERM_DIVIDE) return x / y;
  if (operation == TERM_SUBTRACT_FROM) return y - x;
  if (operation == TERM_DIVIDE_INTO) return y / x;
  return operation == TERM_REPLACE ? y : operation == TERM_ROUND ? (float)x : x;
}

// A step in f64 that is then rounded to f32 gives what that step gives in f32.
DEVICE void compute(Unit* out, Unit* in, const Conversion* c) {
  const bool wide = c->terms[1];
  double x[UNITS];
  u64 codes[UNITS];
  ROLLED for (u32 lane = 0; lane < c->lanes; ++lane) {
    EACH(u) codes[u] = take(in + u, c->from.size);
    decode_doubles(x, codes, c->from);
    EACH(u) x[u] = wide ? x[u] : (float)x[u];
    ROLLED for (Record term = c->terms + 2; term < c->terms + 2 + 2 * c->terms[0]; term += 2) {
      const u32 operation = byte_of(term[0], 0), cursor = byte_of(term[0], 1);
      EACH(u) {
        const u64 at = cursor == 2   ? quant_param(c->dst, c->at.dst[u], c->dst_step, lane)
                       : cursor == 1 ? quant_param(c->src, c->at.src[u], c->src_step, lane)
                                     : pair_at(c->src);
        const double y = *GLOBAL(double, at + (i64)(i32)term[1]);
        x[u] = wide ? operate(operation, x[u], y) : (float)operate(operation, x[u], (float)y);
      }
    }
    encode_doubles(codes, x, c->to);
    EACH(u) give(out + u, c->to.size, codes[u]);
  }
}
#endif

DEVICE void convert(Unit* units, u32 arithmetic, const Conversion* c) {
  Unit out[UNITS];
  EACH(u) out[u] = units[u];
  if (arithmetic == IN_INTEGERS) convert_integers(out, units, c);
  if (arithmetic == IN_F32) convert_floats(out, units, c);
#if ARITHMETIC >= IN_F64
  if (arithmetic == IN_F64) convert_doubles(out, units, c);
#endif
#if ARITHMETIC >= BY_TERMS
  if (arithmetic == BY_TERMS) compute(out, units, c);
#endif
  EACH(u) units[u] = out[u], settle(units + u, c->lanes * c->to.size);
}
