// Built once for each instruction set, with ISA defined as its name.
#include "convert.hpp"
#include "copy.hpp"
#include "transpose.hpp"
#include "weave.hpp"

#define DEFINE_KERNELS(isa) DEFINE_NAMED_KERNELS(isa)
#define DEFINE_NAMED_KERNELS(isa)        \
  const Kernels isa##_kernels = {        \
      #isa,  copy_runs, copy,    stream, \
      fence, transpose, convert, {shuffler<WordPicker>, shuffler<BytePicker>}};

namespace primitives {
DEFINE_KERNELS(ISA)
}
