// A unit is the 1 to 16 bytes that a thread loads or stores at once. A thread has UNITS of them,
// and each choice is made outside the loop over those, so that their loads are in flight together.

typedef uint4 Unit;

// Where a thread's units lie: on either side of a move, or among the operands.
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
#define EACH_LIVE(u) EACH(u) if (live >> u & 1)
#define AT(type, u) (*(GLOBAL type*)(base + (i64)at[u]))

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

// Elements that are off their own alignment go byte by byte.
DEVICE void load_loose(Unit* units, u64 base, const i32* at, u32 width) {
  ROLLED for (u32 i = 0; i < width; ++i, ++base) { EACH(u) roll(units + u, 1, AT(u8, u)); }
  EACH(u) settle(units + u, width);
}

DEVICE void store_loose(Unit* units, u32 live, u64 base, const i32* at, u32 width) {
  ROLLED for (u32 i = 0; i < width; ++i, ++base) { EACH_LIVE(u) AT(u8, u) = roll(units + u, 1, 0); }
}

// The stage is a block's shared memory. There a unit is grains of up to 4 bytes, `step` apart.
typedef struct {
  SHARED u8* bytes;
  u32 swizzle, grain, step;
} Stage;

// Permutes the 32 banks within each row of the stage, so that a column spreads over all of them.
DEVICE u32 swizzled(u32 offset, u32 swizzle) {
  return offset ^ ((offset >> 5 ^ offset >> swizzle) & 31 * 4);
}

#define STAGED(type, u) (*(SHARED type*)(stage.bytes + swizzled(base + at[u], stage.swizzle)))

DEVICE void load_staged(Unit* units, Stage stage, u32 base, const i32* at, u32 width) {
  ROLLED for (u32 done = 0; done < width; done += stage.grain, base += stage.step) {
    if (stage.grain == 4) {
      EACH(u) roll(units + u, 4, STAGED(u32, u));
    } else if (stage.grain == 2) {
      EACH(u) roll(units + u, 2, STAGED(u16, u));
    } else {
      EACH(u) roll(units + u, 1, STAGED(u8, u));
    }
  }
  EACH(u) settle(units + u, width);
}

DEVICE void store_staged(Unit* units, u32 live, Stage stage, u32 base, const i32* at, u32 width) {
  ROLLED for (u32 done = 0; done < width; done += stage.grain, base += stage.step) {
    if (stage.grain == 4) {
      EACH_LIVE(u) STAGED(u32, u) = roll(units + u, 4, 0);
    } else if (stage.grain == 2) {
      EACH_LIVE(u) STAGED(u16, u) = roll(units + u, 2, 0);
    } else {
      EACH_LIVE(u) STAGED(u8, u) = roll(units + u, 1, 0);
    }
  }
}
