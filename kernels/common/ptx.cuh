// The instructions that CUDA C++ has no portable spelling for. The emulator replaces this one file.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>

namespace addnorm::ptx {

// The block's dynamic shared memory. Kernels declare no other.
__device__ inline char* shared_memory() {
  extern __shared__ __align__(128) char memory[];
  return memory;
}

__device__ inline unsigned shared_address(const void* pointer) {
  return static_cast<unsigned>(__cvta_generic_to_shared(pointer));
}

// In C++ this becomes a full 64-bit product as soon as a factor is shared between two of them.
__device__ inline std::uint64_t multiply_wide(std::uint32_t a, std::uint32_t b) {
  std::uint64_t product;
  asm("mul.wide.u32 %0, %1, %2;" : "=l"(product) : "r"(a), "r"(b));
  return product;
}

// The start of the 16 bytes that hold this one.
__device__ inline const char* align_down(const char* global) {
  return static_cast<char*>(__cvta_global_to_generic(reinterpret_cast<std::size_t>(global) & ~std::size_t{15}));
}

// The same value, which the compiler must then keep rather than derive again at each use.
__device__ inline int keep(int value) {
  asm volatile("" : "+r"(value));
  return value;
}

// The same for a place in shared memory, whose address otherwise takes four instructions to find.
__device__ inline char* keep(const char* shared) {
  return static_cast<char*>(
      __cvta_shared_to_generic(static_cast<unsigned>(keep(static_cast<int>(shared_address(shared))))));
}

// A shift and a mask. The intrinsic takes three instructions, and C++ makes the compiler carry floats as integers.
__device__ inline float2 unpack_bf16(std::uint32_t pair) {
  float2 values;
  asm("shl.b32 %0, %1, 16;" : "=f"(values.x) : "r"(pair));
  asm("and.b32 %0, %1, 0xffff0000;" : "=f"(values.y) : "r"(pair));
  return values;
}

// The special function unit's own results, which take subnormals as 0. Logarithms near 1, and sines and cosines within
// [-pi, pi], are good to about 2^-21 absolutely; the rest to 2 units in the last place.
#define ADDNORM_FAST(name, instruction)                   \
  __device__ inline float name(float x) {                 \
    asm(instruction ".approx.ftz.f32 %0, %0;" : "+f"(x)); \
    return x;                                             \
  }
ADDNORM_FAST(fast_exp2, "ex2")
ADDNORM_FAST(fast_log2, "lg2")
ADDNORM_FAST(fast_sqrt, "sqrt")
ADDNORM_FAST(fast_reciprocal, "rcp")
ADDNORM_FAST(fast_sin, "sin")
ADDNORM_FAST(fast_cos, "cos")
#undef ADDNORM_FAST

// Unlike fminf and fmaxf, these pass a NaN on. -0 counts as less than +0.
__device__ inline float min_or_nan(float a, float b) {
  float least;
  asm("min.NaN.f32 %0, %1, %2;" : "=f"(least) : "f"(a), "f"(b));
  return least;
}

__device__ inline float max_or_nan(float a, float b) {
  float most;
  asm("max.NaN.f32 %0, %1, %2;" : "=f"(most) : "f"(a), "f"(b));
  return most;
}

// To nearest, ties to even, saturating; NaN gives 0. Only the low byte counts.
__device__ inline std::uint32_t to_int8(float x) {
  std::uint32_t code;
  asm("cvt.rni.sat.s8.f32 %0, %1;" : "=r"(code) : "f"(x));
  return code;
}

// A barrier for `threads` threads (whole warps) of the block. `id` is 1 to 15: __syncthreads() owns 0.
__device__ inline void sync_named(int id, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(id), "r"(threads) : "memory");
}

// Starts a copy into 16 bytes of shared memory: the first `bytes` (0 to 16) from `global`, then zeros. Both addresses
// are multiples of 16. kReused keeps the line in L1.
template <bool kReused>
__device__ inline void copy_async(void* shared, const void* global, int bytes) {
  if constexpr (kReused) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(shared)), "l"(global), "r"(bytes)
                 : "memory");
  } else {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(shared)), "l"(global), "r"(bytes)
                 : "memory");
  }
}

// Closes a group of this thread's copies.
__device__ inline void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits until at most the newest kPending groups of this thread's copies are still in flight.
template <int kPending>
__device__ inline void wait_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

__device__ inline void prefetch_to_l2(const void* global) { asm volatile("prefetch.global.L2 [%0];" ::"l"(global)); }

// What follows exists from sm_90 on. The host asks the loaded kernel for its architecture before it relies on any.
#if __CUDA_ARCH__ >= 900
#define ADDNORM_SM90_ASM(...) asm volatile(__VA_ARGS__)
#else
#define ADDNORM_SM90_ASM(...)
#endif

// Programmatic dependent launch. A kernel touches no global memory before it has waited.
__device__ inline void wait_for_previous_kernel() { ADDNORM_SM90_ASM("griddepcontrol.wait;" ::: "memory"); }
__device__ inline void let_next_kernel_start() { ADDNORM_SM90_ASM("griddepcontrol.launch_dependents;"); }

// The two halves of a barrier over every thread of the cluster. It publishes init_mailbox() and nothing else.
__device__ inline void cluster_arrive() { ADDNORM_SM90_ASM("barrier.cluster.arrive.relaxed;" ::: "memory"); }
__device__ inline void cluster_wait() { ADDNORM_SM90_ASM("barrier.cluster.wait;" ::: "memory"); }

// An mbarrier in shared memory that counts bytes. A phase ends once expect_bytes() has been called and that many
// bytes have been sent, in either order.
using Mailbox = std::uint64_t;

__device__ inline void init_mailbox([[maybe_unused]] Mailbox* mailbox) {
  ADDNORM_SM90_ASM(
      "mbarrier.init.shared::cta.b64 [%0], 1;\n"
      "fence.mbarrier_init.release.cluster;" ::"r"(shared_address(mailbox))
      : "memory");
}

__device__ inline void expect_bytes([[maybe_unused]] Mailbox* mailbox, [[maybe_unused]] int bytes) {
  ADDNORM_SM90_ASM("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(mailbox)), "r"(bytes)
                   : "memory");
}

// Stores `value` in block `rank` of the cluster, at the place that `slot` has in this block, and counts its bytes in
// that block's `mailbox`.
__device__ inline void send([[maybe_unused]] int rank, [[maybe_unused]] float2* slot, [[maybe_unused]] Mailbox* mailbox,
                            [[maybe_unused]] float2 value) {
  ADDNORM_SM90_ASM(
      "{\n"
      ".reg .b32 slot, mailbox;\n"
      "mapa.shared::cluster.u32 slot, %1, %0;\n"
      "mapa.shared::cluster.u32 mailbox, %2, %0;\n"
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v2.f32 [slot], {%3, %4}, [mailbox];\n"
      "}" ::"r"(rank),
      "r"(shared_address(slot)), "r"(shared_address(mailbox)), "f"(value.x), "f"(value.y)
      : "memory");
}

// A whole warp waits for the end of the phase with this parity; the first phase has parity 0. The vote tells the
// compiler that its lanes leave together.
__device__ inline void wait_mailbox([[maybe_unused]] Mailbox* mailbox, [[maybe_unused]] int parity) {
  ADDNORM_SM90_ASM(
      "{\n"
      ".reg .pred done;\n"
      "retry:\n"
      "mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 done, [%0], %1;\n"
      "vote.sync.all.pred done, done, -1;\n"
      "@!done bra retry;\n"
      "}" ::"r"(shared_address(mailbox)),
      "r"(parity)
      : "memory");
}

#undef ADDNORM_SM90_ASM

}  // namespace addnorm::ptx
