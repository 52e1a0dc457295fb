// A unit is the 1 to 16 bytes that a thread loads or stores at once. A thread has UNITS of them,
// and each choice is made outside the loop over those, so that their loads are in flight together.

typedef uint4 Unit;

// Where a thread's units lie: on either side of a move, or among the parameters.
typedef struct {
  i32 src[UNITS], dst[UNITS];
} Offsets;

// Division by a multiplication, which is exact below 2^31.
DEVICE u32 quotient(u32 n, Record loop) {
  return (mul_hi(n, loop[1]) + n) >> (32 - clz(loop[0] - 1));
}

// The first `inner` loops count a tile's units, and the next `outer` ones count tiles.
DEVICE Offsets locate(Record loop, u32 inner, u32 outer, u32 first, u32 count, u32 tile) {
  Offsets at;
  u32 index[UNITS];
  i32 src = 0, dst = 0;
  ROLLED for (Record around = loop + LOOP_WORDS * inner; outer; --outer, around += LOOP_WORDS) {
    const u32 rest = quotient(tile, around);
    const i32 digit = tile - rest * around[0];
    src += digit * (i32)around[2], dst += digit * (i32)around[3], tile = rest;
  }
  // Past the end the last unit is loaded again, which spares the loads a branch.
  EACH(u) index[u] = min(first + u * WARP, count - 1), at.src[u] = src, at.dst[u] = dst;
  ROLLED for (; inner > 1; --inner, loop += LOOP_WORDS) {
    EACH(u) {
      const u32 rest = quotient(index[u], loop);
      const i32 digit = index[u] - rest * loop[0];
      at.src[u] += digit * (i32)loop[2], at.dst[u] += digit * (i32)loop[3], index[u] = rest;
    }
  }
  EACH(u) at.src[u] += (i32)index[u] * (i32)loop[2], at.dst[u] += (i32)index[u] * (i32)loop[3];
  return at;
}

// Shifts up to 4 bytes out of the bottom of a unit, and as many of `incoming` into its top.
// Registers cannot be indexed, so this is how a loop walks a unit. Higher bytes of the result
// are not cleared.
DEVICE u32 roll(Unit* unit, u32 nbytes, u32 incoming) {
  const u32 outgoing = unit->x, bits = 8 * nbytes;
  unit->x = join(unit->x, unit->y) >> bits;
  unit->y = join(unit->y, unit->z) >> bits;
  unit->z = join(unit->z, unit->w) >> bits;
  unit->w = join(unit->w, incoming) >> bits;
  return outgoing;
}

// Brings down the `width` bytes that were rolled in.
DEVICE void settle(Unit* unit, u32 width) {
  if (width <= 8) unit->x = unit->z, unit->y = unit->w;
  if (width <= 4) unit->x = unit->w >> (32 - 8 * width);
}

// `live` has a bit for each of the thread's units that lies before the end.
#define EACH_LIVE(u) \
  EACH(u)            \
    if (live >> u & 1)
#define AT(type, u) (*GLOBAL(type, base + (i64)at[u]))

DEVICE void load_global(Unit* units, u64 base, const i32* at, u32 width) {
  if (width == 16) {
    EACH(u) units[u] = AT(uint4, u);
  } else if (width == 8) {
    EACH(u) {
      const uint2 both = AT(uint2, u);
      units[u].x = both.x, units[u].y = both.y;
    }
  } else if (width == 4) {
    EACH(u) units[u].x = AT(u32, u);
  } else if (width == 2) {
    EACH(u) units[u].x = AT(u16, u);
  } else {
    EACH(u) units[u].x = AT(u8, u);
  }
}

DEVICE void store_global(const Unit* units, u32 live, u64 base, const i32* at, u32 width) {
  if (width == 16) {
    EACH_LIVE(u) AT(uint4, u) = units[u];
  } else if (width == 8) {
    EACH_LIVE(u) {
      uint2 both;
      both.x = units[u].x, both.y = units[u].y;
      AT(uint2, u) = both;
    }
  } else if (width == 4) {
    EACH_LIVE(u) AT(u32, u) = units[u].x;
  } else if (width == 2) {
    EACH_LIVE(u) AT(u16, u) = units[u].x;
  } else {
    EACH_LIVE(u) AT(u8, u) = units[u].x;
  }
}

// Does a statement for each grain `i` in a unit, with `Grain` as the type of that size.
#define GRAINS(type, width, statement)                                         \
  {                                                                            \
    typedef type Grain;                                                        \
    ROLLED for (u32 i = 0; i < width / (u32)sizeof(Grain); ++i) { statement; } \
  }
#define EACH_GRAIN(size, width, statement) \
  if (size == 4) {                         \
    GRAINS(u32, width, statement);         \
  } else if (size == 2) {                  \
    GRAINS(u16, width, statement);         \
  } else {                                 \
    GRAINS(u8, width, statement);          \
  }
#define LOOSELY(u) (&AT(Grain, u))[i]

// A source that is less aligned than its destination is read in grains. The first grains bring
// whole sectors into the cache, so the others do not wait for memory again.
DEVICE void load_loose(Unit* units, u64 base, const i32* at, u32 width, u32 grain) {
  EACH_GRAIN(grain, width, EACH(u) roll(units + u, sizeof(Grain), LOOSELY(u)));
  EACH(u) settle(units + u, width);
}

// Only for a converted element that is off its own alignment.
DEVICE void store_loose(Unit* units, u32 live, u64 base, const i32* at, u32 width) {
  GRAINS(u8, width, EACH_LIVE(u) LOOSELY(u) = roll(units + u, 1, 0));
}

// The stage is a block's shared memory. There a unit is grains of up to 4 bytes, `step` apart, and
// a `gap` further after each period: so a unit can hold several short rows, or parts of them.
typedef struct {
  SHARED u8* bytes;
  u32 swizzle, grain, step, period_reciprocal;
  i32 gap;
} Stage;

// The low half of `at` counts bytes, and the high half grains that are yet to be placed.
DEVICE u32 place(Stage stage, u32 base, u32 at, u32 index) {
  const u32 grain = (at >> 16) + index;
  const u32 offset = base + (at & 0xffff) + grain * stage.step +
                     mul_hi(grain, stage.period_reciprocal) * stage.gap;
  // The 32 banks are permuted within each row of the stage, so that a column spreads over them.
  return offset ^ ((offset >> 5 ^ offset >> stage.swizzle) & 31 * 4);
}

#define STAGED(u) (*(SHARED Grain*)(stage.bytes + place(stage, base, at[u], i)))

DEVICE void load_staged(Unit* units, Stage stage, u32 base, const i32* at, u32 width) {
  EACH_GRAIN(stage.grain, width, EACH(u) roll(units + u, sizeof(Grain), STAGED(u)));
  EACH(u) settle(units + u, width);
}

DEVICE void store_staged(Unit* units, u32 live, Stage stage, u32 base, const i32* at, u32 width) {
  EACH_GRAIN(stage.grain, width, EACH_LIVE(u) STAGED(u) = roll(units + u, sizeof(Grain), 0));
}
