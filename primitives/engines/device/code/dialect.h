// All that differs between CUDA C++ and OpenCL C. The rest is written in what the two share.

#ifdef __OPENCL_VERSION__

#pragma OPENCL FP_CONTRACT OFF
#define DEVICE static inline __attribute__((always_inline))
#define KERNEL __kernel __attribute__((reqd_work_group_size(THREADS, 1, 1)))
#define PARAMETER const
#define GLOBAL(type, address) ((__global type*)(address))
#define SHARED __local
#define SHARED_ARRAY __local
#define THREAD ((u32)get_local_id(0))
#define BLOCK ((u32)get_group_id(0))
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE)
#define FORGET(word)
typedef long i64;
typedef ulong u64;

#else

#define DEVICE static __device__ __forceinline__
// Four blocks on a multiprocessor leave a thread 64 registers, and two leave it 128.
#define KERNEL extern "C" __global__ __launch_bounds__(THREADS, ARITHMETIC < IN_F64 ? 4 : 2)
// Without this, taking the table's address would copy it for each thread.
#define PARAMETER const __grid_constant__
#define GLOBAL(type, address) ((type*)__cvta_global_to_generic(address))
#define SHARED
#define SHARED_ARRAY __shared__
#define THREAD threadIdx.x
#define BLOCK blockIdx.x
#define BARRIER() __syncthreads()
// No instruction. What follows from `word` is then worked out anew, and not kept in registers.
#define FORGET(word) asm volatile("" : "+r"(word))
#define mul_hi __umulhi
#define clz __clz
#define as_float __uint_as_float
#define as_uint __float_as_uint
#define as_double __longlong_as_double
#define as_long __double_as_longlong
typedef long long i64;
typedef unsigned long long u64;

#endif

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef int i32;

// Unrolled, so that arrays of a thread's units stay in registers.
#define EACH(u) _Pragma("unroll") for (u32 u = 0; u < UNITS; ++u)
#define ROLLED _Pragma("unroll 1")

// A record in the table. Its layout is given where Python writes it.
typedef const u32* Record;

DEVICE u64 join(u32 low, u32 high) { return (u64)high << 32 | low; }
DEVICE u64 pair_at(Record words) { return join(words[0], words[1]); }
DEVICE u32 byte_of(u32 word, u32 index) { return word >> 8 * index & 0xff; }
