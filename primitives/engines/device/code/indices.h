// The indexed loop, in a build of its own. All of a warp's chunk belongs to one index.
//
// Its record, in words of 32 bits: the indices' address, their stride and the fault's address, of
// 64 bits each; the count, the axis's size in 64 bits, the bytes of an index, and whether negative
// ones are skipped; then four walks, each whether it goes by value, its number of digits, and for
// each digit from the highest its weight and its stride in 64 bits.

typedef struct {
  i64 src, dst;
  i32 src_scale, dst_scale;
} Shifts;

#if INDEXED
DEVICE i64 walk(Record* cursor, u64 place, u64 value) {
  const Record record = *cursor;
  u64 rest = record[0] ? value : place;
  i64 offset = 0;
  ROLLED for (*cursor += 2; *cursor < record + 2 + 4 * record[1]; *cursor += 4) {
    const u64 weight = pair_at(*cursor), digit = weight == 1 ? rest : rest / weight;
    offset += (i64)digit * (i64)pair_at(*cursor + 2), rest -= digit * weight;
  }
  return offset;
}

// False if the index at `place` does not count. A bad one is left for the host to find.
DEVICE bool follow(Record record, u32 place, Shifts* shifts) {
  const u64 address = pair_at(record) + (i64)place * (i64)pair_at(record + 2);
  u64 bits = 0;  // By bytes, since the indices may be unaligned.
  ROLLED for (u32 k = 0; k < record[9]; ++k) bits |= (u64)*GLOBAL(u8, address + k) << 8 * k;
  const i64 size = pair_at(record + 7), value = record[9] == 4 ? (i64)(i32)bits : (i64)bits;
  if (value < 0 && record[10]) return false;
  if (value >= size || value < -size) {
    uint4 fault;
    fault.x = place + 1, fault.y = size, fault.z = value, fault.w = value >> 32;
    if (THREAD % WARP == 0) *GLOBAL(uint4, pair_at(record + 4)) = fault;
    return false;
  }
  const u64 index = value < 0 ? value + size : value;
  Record cursor = record + 11;
  shifts->src = walk(&cursor, place, index), shifts->dst = walk(&cursor, place, index);
  shifts->src_scale = walk(&cursor, place, index), shifts->dst_scale = walk(&cursor, place, index);
  return true;
}
#endif
