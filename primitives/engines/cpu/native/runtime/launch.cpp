#include "launch.hpp"

namespace primitives {

void Launch::run(Byte* scratchpad) const {
  if (moves_.size() == 1) return moves_[0].program->run(moves_[0].buffers(scratchpad));
  const KeepAwake awake;
  for (const Move& move : moves_) move.program->run(move.buffers());
}

int Launch::call_bound(void* self, void* const* buffers) noexcept {
  return buffers ? kBuffersRefused : call(self, nullptr);
}

int Launch::call(void* self, void* const* buffers) noexcept try {
  const Launch& launch = *static_cast<const Launch*>(self);
  if (!buffers) return launch.run(nullptr), kDone;
  if (launch.moves_.size() != 1) return kBuffersRefused;
  Buffers given = launch.moves_[0].buffers();
  given.origins = reinterpret_cast<Byte* const*>(buffers);
  launch.moves_[0].program->run(given);
  return kDone;
} catch (const std::bad_alloc&) {
  return kOutOfMemory;
} catch (const BadIndex&) {
  return kBadIndex;
}

}  // namespace primitives
