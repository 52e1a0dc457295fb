// The kernel. Its one argument is a table of groups of moves (see tables.py and moves.py); a move
// is strided loops around a unit. A warp does one chunk of one move at a time, so it never diverges
// in the table.
//
// The moves of a direct group go straight from sources to destinations, and each block takes the
// next chunks. In a staged group each block takes one tile: some moves fill the stage, and after
// a barrier the others drain it. That is a transposition, an interleaving, or their inverse.

typedef struct {
  Record loops, extra;
  u32 count, src_space, src_width, dst_space, dst_width, inner, outer, arithmetic, loose_grain;
} Shape;

// Each step of a move reads it anew, and so keeps none of it in registers for the others.
DEVICE Shape read_shape(Record table, Record move, Stage* stage) {
  u32 at = move[1];
  FORGET(at);
  const Record words = table + at;
  Shape s;
  s.count = words[0], s.arithmetic = byte_of(words[2], 3), s.loose_grain = byte_of(words[3], 2);
  s.src_space = byte_of(words[1], 0), s.src_width = byte_of(words[1], 1);
  s.dst_space = byte_of(words[1], 2), s.dst_width = byte_of(words[1], 3);
  s.inner = byte_of(words[2], 0), s.outer = byte_of(words[2], 1);
  s.loops = words + SHAPE_WORDS, s.extra = s.loops + LOOP_WORDS * (s.inner + s.outer);
  stage->grain = byte_of(words[2], 2), stage->step = words[3] & 0xffff;
  stage->period_reciprocal = words[4], stage->gap = words[5];
  return s;
}

// For the unit of this index within the tile.
DEVICE Conversion read_conversion(Shape s, u32 index, u32 tile, Shifts shifts) {
  const Record words = s.extra;
  Conversion c;
  c.from.kind = byte_of(words[0], 0), c.from.size = byte_of(words[0], 1);
  c.to.kind = byte_of(words[0], 2), c.to.size = byte_of(words[0], 3);
  c.lanes = byte_of(words[1], 0), c.varies = byte_of(words[1], 1);
  c.saturates = byte_of(words[1], 2), c.term_count = byte_of(words[1], 3);
  c.src_step = words[2], c.dst_step = words[3], c.src = words + 4, c.dst = words + 8;
  c.terms = words + 12 + LOOP_WORDS * (s.inner + s.outer);
  c.src_at = c.dst_at = 0;
  if (c.varies) {
    const Offsets at = locate(words + 12, s.inner, s.outer, index, s.count, tile);
    const i32 pitch = s.arithmetic == IN_F32 ? 8 : 16;
    c.src_at = at.src[0] + shifts.src_scale * pitch;
    c.dst_at = at.dst[0] + shifts.dst_scale * pitch;
  }
  return c;
}

DEVICE void run_chunk(Record table, Record move, u32 chunk, u32 tile, Stage stage, Shifts shifts) {
  const u32 first = chunk * (WARP * UNITS) + THREAD % WARP;
  Shape s = read_shape(table, move, &stage);
  const Offsets at = locate(s.loops, s.inner, s.outer, first, s.count, tile);
  Unit units[UNITS];
  EACH(u) units[u].x = units[u].y = units[u].z = units[u].w = 0;
  if (s.src_space == ALIGNED) {
    load_global(units, pair_at(move + 2) + shifts.src, at.src, s.src_width);
  } else if (s.src_space == STAGE) {
    load_staged(units, stage, move[2], at.src, s.src_width);
  } else if (s.src_space == CONSTANT) {
    EACH(u) units[u].x = s.extra[0], units[u].y = s.extra[1];
    EACH(u) units[u].z = s.extra[2], units[u].w = s.extra[3];
  } else {
    load_loose(units, pair_at(move + 2) + shifts.src, at.src, s.src_width, s.loose_grain);
  }

  if (ARITHMETIC && s.arithmetic) {
    ROLLED for (u32 u = 0; u < UNITS; ++u) {
      s = read_shape(table, move, &stage);
      Conversion c = read_conversion(s, first + u * WARP, tile, shifts);
      convert_next(units, s.arithmetic, &c);
    }
    s = read_shape(table, move, &stage);
  }

  u32 live = 0;
  EACH(u) live |= (u32)(first + u * WARP < s.count) << u;
  if (s.dst_space == ALIGNED) {
    store_global(units, live, pair_at(move + 4) + shifts.dst, at.dst, s.dst_width);
  } else if (s.dst_space == STAGE) {
    store_staged(units, live, stage, move[4], at.dst, s.dst_width);
  } else if (ARITHMETIC) {  // A copy's units are as narrow as need be.
    store_loose(units, live, pair_at(move + 4) + shifts.dst, at.dst, s.dst_width);
  }
}

// The last of `count` records whose first word is at most `key`.
DEVICE Record find(Record records, u32 count, u32 words, u32 key) {
  ROLLED while (count > 1) {
    const u32 lower = count / 2;
    if (records[lower * words] <= key) records += lower * words;
    count -= lower;
  }
  return records;
}

// What a thread does before the barrier, or after it.
DEVICE void run_phase(Record table, SHARED u32* shared, bool drains) {
  const Record group = find(table + TABLE_WORDS, table[0], GROUP_WORDS, BLOCK);
  const u32 tile = BLOCK - group[0], filling = group[3], chunks = group[4];
  const bool direct = filling == chunks;
  const u32 begin = drains ? filling : direct ? tile * WARPS : 0;
  const u32 end = drains ? chunks : direct ? min(begin + WARPS, chunks) : filling;
  Stage stage;
  stage.bytes = (SHARED u8*)shared, stage.swizzle = group[5];
  ROLLED for (u32 chunk = begin + THREAD / WARP; chunk < end; chunk += WARPS) {
    Shifts shifts = {0, 0, 0, 0};
#if INDEXED
    // The table's spare word says where the record is. Each index has the group's moves.
    const Record indexing = table + table[1];
    const u32 each = chunks / indexing[6], own = chunk % each;
    if (!follow(indexing, chunk / each, &shifts) || !group[2]) continue;
    const Record move = find(table + group[1], group[2], MOVE_WORDS, own);
    run_chunk(table, move, own - move[0], 0, stage, shifts);
#else
    const Record move = find(table + group[1], group[2], MOVE_WORDS, chunk);
    run_chunk(table, move, chunk - move[0], tile, stage, shifts);
#endif
  }
}

// A launch copies the whole parameter, so there is an entry point for each size of table.
#define DEFINE_KERNEL(nbytes)                           \
  typedef struct {                                      \
    u32 words[nbytes / 4];                              \
  } Table##nbytes;                                      \
  KERNEL void run##nbytes(PARAMETER Table##nbytes t) {  \
    SHARED_ARRAY u32 shared[STAGE_BYTES / 4];           \
    ROLLED for (u32 drains = 0; drains < 2; ++drains) { \
      if (drains) BARRIER();                            \
      run_phase(t.words, shared, drains);               \
    }                                                   \
  }
