// Conversions of the elements within units. Types are arguments and the same for a whole warp,
// so decoders and encoders add up instead of multiplying.
//
// One unit is converted at a time, which spares registers, and four of its elements at once, which
// spares choices. Where it has fewer, the others are junk that is never stored.

// Takes four elements from the bottom of a unit. Their higher bytes are not cleared.
DEVICE void take_u32(u32* codes, Unit* in, u32 size) {
  if (size == 4) {
    EACH(u) codes[u] = roll(in, 4, 0);
  } else if (size == 2) {
    EACH(u) codes[u] = u % 2 ? roll(in, 4, 0) >> 16 : in->x;
  } else {
    EACH(u) codes[u] = byte_of(in->x, u);
    roll(in, 4, 0);
  }
}

// Rolls four elements into the top of a unit.
DEVICE void give_u32(Unit* out, const u32* codes, u32 size) {
  if (size == 4) {
    EACH(u) roll(out, 4, codes[u]);
  } else if (size == 2) {
    roll(out, 4, (codes[0] & 0xffff) | codes[1] << 16);
    roll(out, 4, (codes[2] & 0xffff) | codes[3] << 16);
  } else {
    u32 word = 0;
    EACH(u) word |= (codes[u] & 0xff) << 8 * u;
    roll(out, 4, word);
  }
}

DEVICE void take_u64(u64* codes, Unit* in, u32 size) {
  if (size == 8) {
    EACH(u) codes[u] = u % 2 ? join(in->z, in->w) : join(in->x, in->y);
  } else {
    u32 words[UNITS];
    take_u32(words, in, size);
    EACH(u) codes[u] = words[u];
  }
}

DEVICE void give_u64(Unit* out, const u64* codes, u32 size) {
  u32 words[UNITS];
  EACH(u) words[u] = size == 8 ? codes[u / 2] >> u % 2 * 32 : codes[u];
  give_u32(out, words, min(size, 4u));
}

typedef struct {
  Type from, to;
  // The elements in a unit, and the bytes between their parameters on either side.
  u32 lanes;
  i32 src_step, dst_step;
  // Each side's scale and zero point; or, if they vary along an axis, their address.
  Record src, dst;
  bool varies, saturates;
  u32 term_count;
  // Where the unit's parameters start, from those addresses.
  i32 src_at, dst_at;
  Record terms;
} Conversion;

DEVICE void forget_types(Conversion* c) {
  FORGET(c->from.kind);
  FORGET(c->from.size);
  FORGET(c->to.kind);
  FORGET(c->to.size);
}

#define EACH_FOUR(lane, c) \
  ROLLED for (u32 lane = 0; forget_types(c), lane < c->lanes; lane += UNITS)

DEVICE void convert_integers(Unit* out, Unit* in, Conversion* c) {
  u64 codes[UNITS];
  EACH_FOUR(lane, c) {
    take_u64(codes, in, c->from.size);
    EACH(u) codes[u] = saturated(codes[u], c->from, c->to);
    give_u64(out, codes, c->to.size);
  }
}

// A junk element has the last one's parameters, so that nothing is read out of bounds.
DEVICE u64 quant_param(const Conversion* c, bool of_dst, u32 lane) {
  const u32 at = of_dst ? c->dst_at : c->src_at, step = of_dst ? c->dst_step : c->src_step;
  return pair_at(of_dst ? c->dst : c->src) + (i64)(i32)(at + min(lane, c->lanes - 1) * step);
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

// A chain's arithmetic, on four elements from `lane` on.
#define DEFINE_COMPUTE(Real)                                                                     \
  DEVICE void compute_##Real(Real* x, const Conversion* c, u32 lane) {                           \
    ROLLED for (u32 i = 0; i < c->term_count; ++i) {                                             \
      const Record term = c->terms + 2 * i;                                                      \
      const u32 operation = byte_of(term[0], 0), cursor = byte_of(term[0], 1);                   \
      Real y[UNITS];                                                                             \
      if (cursor) {                                                                              \
        EACH(u) y[u] = *GLOBAL(Real, quant_param(c, cursor == 2, lane + u) + (i64)(i32)term[1]); \
      } else {                                                                                   \
        EACH(u) y[u] = *GLOBAL(Real, pair_at(c->src) + (i64)(i32)term[1]);                       \
      }                                                                                          \
      if (operation == TERM_SUBTRACT_FROM || operation == TERM_DIVIDE_INTO) {                    \
        EACH(u) {                                                                                \
          const Real first = y[u];                                                               \
          y[u] = x[u], x[u] = first;                                                             \
        }                                                                                        \
      }                                                                                          \
      if (operation == TERM_ADD) {                                                               \
        EACH(u) x[u] += y[u];                                                                    \
      } else if (operation == TERM_SUBTRACT || operation == TERM_SUBTRACT_FROM) {                \
        EACH(u) x[u] -= y[u];                                                                    \
      } else if (operation == TERM_MULTIPLY) {                                                   \
        EACH(u) x[u] *= y[u];                                                                    \
      } else if (operation == TERM_DIVIDE || operation == TERM_DIVIDE_INTO) {                    \
        EACH(u) x[u] /= y[u];                                                                    \
      } else if (operation == TERM_REPLACE) {                                                    \
        EACH(u) x[u] = y[u];                                                                     \
      } else if (operation == TERM_ROUND) {                                                      \
        EACH(u) x[u] = (float)x[u];                                                              \
      }                                                                                          \
    }                                                                                            \
  }

// The two precisions differ only in their types, and C has no templates.
#define DEFINE_CONVERT(name, Real, Real2, Code, real_at, decode, encode, COMPUTE)            \
  DEFINE_COMPUTE(Real)                                                                       \
  DEVICE void name(Unit* out, Unit* in, Conversion* c) {                                     \
    Real x[UNITS];                                                                           \
    Code codes[UNITS];                                                                       \
    EACH_FOUR(lane, c) {                                                                     \
      take_##Code(codes, in, c->from.size);                                                  \
      decode(x, codes, c->from);                                                             \
      Real2 src, dst;                                                                        \
      if (c->term_count) {                                                                   \
        compute_##Real(x, c, lane);                                                          \
      } else if (c->varies && (c->src_step || c->dst_step)) {                                \
        EACH(u) {                                                                            \
          src = *GLOBAL(Real2, quant_param(c, false, lane + u));                             \
          dst = *GLOBAL(Real2, quant_param(c, true, lane + u));                              \
          x[u] = COMPUTE(c, x[u], src.y, src.x / dst.x, dst.y, (float)src.x / (float)dst.x); \
        }                                                                                    \
      } else {                                                                               \
        src.x = real_at(c->src, 0), src.y = real_at(c->src, 1);                              \
        dst.x = real_at(c->dst, 0), dst.y = real_at(c->dst, 1);                              \
        if (c->varies) src = *GLOBAL(Real2, quant_param(c, false, 0));                       \
        if (c->varies) dst = *GLOBAL(Real2, quant_param(c, true, 0));                        \
        const Real ratio = src.x / dst.x;                                                    \
        const float in_f32 = (float)src.x / (float)dst.x;                                    \
        EACH(u) x[u] = COMPUTE(c, x[u], src.y, ratio, dst.y, in_f32);                        \
      }                                                                                      \
      if (c->saturates)                                                                      \
        EACH(u) x[u] = SATURATED(Real, c, x[u]);                                             \
      encode(codes, x, c->to);                                                               \
      give_##Code(out, codes, c->to.size);                                                   \
    }                                                                                        \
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

// Converts the first unit, and puts it last, since registers cannot be indexed.
DEVICE void convert_next(Unit* units, u32 arithmetic, Conversion* c) {
  Unit out = units[0];
  if (arithmetic == IN_INTEGERS) convert_integers(&out, units, c);
  if (arithmetic == IN_F32) convert_floats(&out, units, c);
#if ARITHMETIC >= IN_F64
  if (arithmetic == IN_F64) convert_doubles(&out, units, c);
#endif
  settle(&out, (c->lanes < UNITS ? UNITS : c->lanes) * c->to.size);
  EACH(u) units[u] = u + 1 < UNITS ? units[(u + 1) % UNITS] : out;
}
