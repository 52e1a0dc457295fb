// The kernel. Its one argument is a table of groups of moves (see tables.py and moves.py); a move
// is strided loops around a unit. A warp does one chunk of one move at a time, so it never diverges
// in the table.
//
// The moves of a direct group go straight from sources to destinations, and each block takes the
// next chunks. In a staged group each block takes one tile: some moves fill the stage, and after
// a barrier the others drain it. That is a transposition, an interleaving, or their inverse.

DEVICE void run_chunk(Record table, Record move, u32 chunk, u32 tile, Stage stage, Shifts shifts) {
  const Record shape = table + move[1], loops = shape + SHAPE_WORDS;
  const u32 count = shape[0], first = chunk * (WARP * UNITS) + THREAD % WARP;
  const u32 src_space = byte_of(shape[1], 0), src_width = byte_of(shape[1], 1);
  const u32 dst_space = byte_of(shape[1], 2), dst_width = byte_of(shape[1], 3);
  const u32 inner = byte_of(shape[2], 0), outer = byte_of(shape[2], 1);
  const Record extra = loops + LOOP_WORDS * (inner + outer);
  stage.grain = byte_of(shape[2], 2), stage.step = shape[3] & 0xffff;
  stage.period_reciprocal = shape[4], stage.gap = shape[5];

  const Offsets at = locate(loops, inner, outer, first, count, tile);
  Unit units[UNITS];
  EACH(u) units[u].x = units[u].y = units[u].z = units[u].w = 0;
  if (src_space == ALIGNED) {
    load_global(units, pair_at(move + 2) + shifts.src, at.src, src_width);
  } else if (src_space == STAGE) {
    load_staged(units, stage, move[2], at.src, src_width);
  } else if (src_space == CONSTANT) {
    EACH(u) units[u].x = extra[0], units[u].y = extra[1];
    EACH(u) units[u].z = extra[2], units[u].w = extra[3];
  } else {
    load_loose(units, pair_at(move + 2) + shifts.src, at.src, src_width, byte_of(shape[3], 2));
  }

  const u32 arithmetic = byte_of(shape[2], 3);
  if (ARITHMETIC && arithmetic) {
    Conversion c;
    c.from.kind = byte_of(extra[0], 0), c.from.size = byte_of(extra[0], 1);
    c.to.kind = byte_of(extra[0], 2), c.to.size = byte_of(extra[0], 3);
    c.lanes = byte_of(extra[1], 0), c.varies = byte_of(extra[1], 1);
    c.saturates = byte_of(extra[1], 2);
    c.src_step = extra[2], c.dst_step = extra[3], c.src = extra + 4, c.dst = extra + 8;
    c.at = c.varies ? locate(extra + 12, inner, outer, first, count, tile) : at;
    const i32 pitch = arithmetic == IN_F32 ? 8 : 16;
    EACH(u) c.at.src[u] += shifts.src_scale * pitch, c.at.dst[u] += shifts.dst_scale * pitch;
    c.terms = extra + 12 + LOOP_WORDS * (inner + outer);
    convert(units, arithmetic, &c);
  }

  u32 live = 0;
  EACH(u) live |= (u32)(first + u * WARP < count) << u;
  if (dst_space == ALIGNED) {
    store_global(units, live, pair_at(move + 4) + shifts.dst, at.dst, dst_width);
  } else if (dst_space == STAGE) {
    store_staged(units, live, stage, move[4], at.dst, dst_width);
  } else if (ARITHMETIC) {  // A copy's units are as narrow as need be.
    store_loose(units, live, pair_at(move + 4) + shifts.dst, at.dst, dst_width);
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
