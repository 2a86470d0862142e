// The emulator runs right kernels and exposes wrong ones. A lambda serves as a kernel, and globals as its memory.
#include <cuda_runtime.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cub/block/block_reduce.cuh>
#include <cub/warp/warp_reduce.cuh>

#include "common/ptx.cuh"

namespace {

namespace ptx = addnorm::ptx;

alignas(16) constexpr std::array<float, 8> kInput{1, 2, 3, 4, 5, 6, 7, 8};
std::array<float, 128> output;

struct Launch {
  dim3 threads = 1;
  unsigned blocks = 1;
  unsigned cluster = 1;
  size_t shared_bytes = 512;
  bool dependent = false;
  cudaStream_t stream = nullptr;
};

cudaError_t run(const Launch& launch, void (*kernel)()) {
  std::array<cudaLaunchAttribute, 2> attributes{};
  attributes[0].id = cudaLaunchAttributeClusterDimension;
  attributes[0].val.clusterDim = {launch.cluster, 1, 1};
  attributes[1].id = cudaLaunchAttributeProgrammaticStreamSerialization;
  attributes[1].val.programmaticStreamSerializationAllowed = launch.dependent;
  const cudaLaunchConfig_t config{launch.blocks, launch.threads,    launch.shared_bytes,
                                  launch.stream, attributes.data(), 2};
  output.fill(0);
  return cudaLaunchKernelEx(&config, kernel);
}

template <class T = float>
T* shared() {
  return reinterpret_cast<T*>(ptx::shared_memory());
}

auto poisoned_outputs() {
  return std::count_if(output.begin(), output.end(), [](float value) { return std::isnan(value); });
}

void do_nothing() {}
void count_threads() { ++output[0]; }

template <void (*kSync)()>
void swap_warps() {
  const unsigned thread = threadIdx.y * blockDim.x + threadIdx.x;
  shared()[thread] = static_cast<float>(thread);
  kSync();
  output[thread] = shared()[thread ^ 32];
}

void sync_warp() { __syncwarp(); }
void sync_pair_of_warps() { ptx::sync_named(1 + static_cast<int>(threadIdx.y), 64); }

TEST(Barriers, OrderWarps) {
  for (const auto kernel : {swap_warps<__syncthreads>, swap_warps<sync_pair_of_warps>}) {
    ASSERT_EQ(run({.threads = {64, 2}}, kernel), cudaSuccess);
    for (unsigned thread = 0; thread < 128; ++thread) EXPECT_EQ(output[thread], thread ^ 32);
  }
}

TEST(Barriers, WithoutOneAWarpRunsAhead) {
  run({.threads = {64, 2}}, swap_warps<sync_warp>);
  EXPECT_EQ(poisoned_outputs(), 64);
}

TEST(Barriers, DoNotWaitForExitedThreads) {
  run({.threads = 96}, [] {
    if (threadIdx.x / 32 == 1) return;
    __syncthreads();
    count_threads();
  });
  EXPECT_EQ(output[0], 64);
}

TEST(Warps, ShuffleAndVote) {
  run({.threads = 64}, [] {
    output[threadIdx.x] = __shfl_sync(~0U, static_cast<float>(threadIdx.x), 3, 8);
    output[64 + threadIdx.x] = static_cast<float>(__any_sync(~0U, threadIdx.x == 40));
  });
  for (int thread = 0; thread < 64; ++thread) {
    EXPECT_EQ(output[thread], thread - thread % 8 + 3);
    EXPECT_EQ(output[64 + thread], thread >= 32);
  }
}

TEST(Warps, SumIsValidInTheFirstLaneAlone) {
  run({.threads = 32}, [] {
    cub::WarpReduce<float, 8>::TempStorage storage;
    output[threadIdx.x] = cub::WarpReduce<float, 8>(storage).Sum(kInput[threadIdx.x % 8]);
  });
  EXPECT_EQ(output[24], 36);
  EXPECT_EQ(poisoned_outputs(), 28);
}

using BlockSum = cub::BlockReduce<float, 128>;

TEST(Blocks, SumIsValidInTheFirstThreadAlone) {
  run({.threads = 128},
      [] { output[threadIdx.x] = BlockSum(*shared<BlockSum::TempStorage>()).Sum(kInput[threadIdx.x % 8]); });
  EXPECT_EQ(output[0], 16 * 36);
  EXPECT_EQ(poisoned_outputs(), 127);
}

TEST(Arithmetic, RoundsDownEvenPastADoublesPrecision) {
  EXPECT_EQ(__fsub_rd(1, 1e-30F), std::nextafter(1.0F, 0.0F));
  EXPECT_EQ(__fsub_rd(1, -1e-30F), 1);
  EXPECT_EQ(__fmaf_rd(1.5F, 2.5F, 0x1p23F), 0x1p23F + 3);
  EXPECT_EQ(__fmaf_ru(1e-30F, 1e-30F, 1), std::nextafter(1.0F, 2.0F));
  EXPECT_TRUE(std::signbit(__fsub_rd(1, 1)));
}

TEST(Copies, LandOnlyWhenWaitedFor) {
  run({}, [] {
    std::fill_n(shared(), 8, -1.0F);
    ptx::copy_async<false>(shared(), kInput.data(), 8);
    ptx::commit_copies();
    ptx::copy_async<false>(shared() + 4, kInput.data(), 16);
    ptx::commit_copies();
    ptx::wait_copies<1>();
    std::copy_n(shared(), 8, output.begin());
  });
  EXPECT_EQ(output[1], 2);
  EXPECT_EQ(output[2], 0);
  EXPECT_EQ(poisoned_outputs(), 4);
}

// Each of two blocks sends the other its index.
template <bool kPublish, bool kWait>
void swap_blocks() {
  auto* const mailbox = shared<ptx::Mailbox>();
  float2* const slot = shared<float2>() + 1;
  ptx::init_mailbox(mailbox);
  if (kPublish) {
    ptx::cluster_arrive();
    ptx::cluster_wait();
  }
  ptx::expect_bytes(mailbox, sizeof *slot);
  ptx::send(1 - static_cast<int>(blockIdx.x % 2), slot, mailbox, {static_cast<float>(blockIdx.x), 0});
  if (kWait) ptx::wait_mailbox(mailbox, 0);
  output[blockIdx.x] = slot->x;
}

TEST(Clusters, ExchangeThroughMailboxes) {
  ASSERT_EQ(run({.blocks = 6, .cluster = 2}, swap_blocks<true, true>), cudaSuccess);
  for (int block = 0; block < 6; ++block) EXPECT_EQ(output[block], block ^ 1);
}

TEST(FaultsDeathTest, AreNamed) {
  EXPECT_DEATH(run({.blocks = 2, .cluster = 2}, swap_blocks<false, true>), "not initialised");
  EXPECT_DEATH(run({.blocks = 2, .cluster = 2}, swap_blocks<true, false>), "has exited");
  EXPECT_DEATH(run({.threads = 32}, [] { ptx::sync_named(1, 64); }), "deadlock");
  EXPECT_DEATH(run({.threads = 32}, [] { threadIdx.x == 0 ? __syncthreads() : __syncwarp(); }), "deadlock");
  EXPECT_DEATH(run({}, [] { ptx::copy_async<false>(shared(), &kInput[1], 16); }), "misaligned");
  EXPECT_DEATH(run({}, [] { ptx::copy_async<false>(shared() + 128, kInput.data(), 16); }), "outside shared memory");
  EXPECT_DEATH(run({.dependent = true}, do_nothing), "never waited");
#ifdef __SANITIZE_ADDRESS__
  EXPECT_DEATH(run({}, [] { shared()[128] = 0; }), "heap-buffer-overflow");
  EXPECT_DEATH(run({}, [] { *reinterpret_cast<uint4*>(shared() + 2) = {}; }), "misaligned");
#endif
}

TEST(Launches, KeepToTheLimits) {
  EXPECT_EQ(run({.threads = {64, 17}}, do_nothing), cudaErrorInvalidConfiguration);
  EXPECT_EQ(run({.blocks = 0}, do_nothing), cudaErrorInvalidConfiguration);
  EXPECT_EQ(run({.blocks = 3, .cluster = 2}, do_nothing), cudaErrorInvalidClusterSize);
  EXPECT_EQ(run({.blocks = 16, .cluster = 16}, do_nothing), cudaErrorInvalidClusterSize);
  EXPECT_EQ(run({.shared_bytes = 64 << 10}, count_threads), cudaErrorInvalidValue);
  EXPECT_EQ(cudaFuncSetAttribute(count_threads, cudaFuncAttributeMaxDynamicSharedMemorySize, 228 << 10),
            cudaErrorInvalidValue);
  EXPECT_EQ(cudaFuncSetAttribute(count_threads, cudaFuncAttributeMaxDynamicSharedMemorySize, 64 << 10), cudaSuccess);
  EXPECT_EQ(run({.threads = 1024, .blocks = 8, .cluster = 8, .shared_bytes = 64 << 10}, count_threads), cudaSuccess);
  EXPECT_EQ(output[0], 8192);
}

TEST(Streams, DeferCaptureAndReplay) {
  cudaStream_t stream = nullptr;
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  run({.stream = stream}, count_threads);
  ASSERT_EQ(cudaStreamEndCapture(stream, &graph), cudaSuccess);
  cudaGraphInstantiate(&executable, graph);
  cudaGraphDestroy(graph);
  cudaGraphLaunch(executable, stream);
  cudaGraphLaunch(executable, stream);
  EXPECT_EQ(output[0], 0);
  cudaStreamSynchronize(stream);
  EXPECT_EQ(output[0], 2);

  void* memory = nullptr;
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal);
  EXPECT_EQ(cudaMalloc(&memory, 4), cudaErrorStreamCaptureUnsupported);
  EXPECT_EQ(cudaStreamEndCapture(stream, &graph), cudaErrorStreamCaptureInvalidated);
  cudaGraphExecDestroy(executable);
  cudaStreamDestroy(stream);
}

TEST(Memory, StartsAsNanAtAnySize) {
  for (const size_t bytes : {size_t{4}, size_t{20} << 30}) {
    void* memory = nullptr;
    ASSERT_EQ(cudaMalloc(&memory, bytes), cudaSuccess);
    char* const last = static_cast<char*>(memory) + bytes - sizeof(float);
    EXPECT_EQ(cudaMemcpy(output.data(), last, sizeof(float), cudaMemcpyDeviceToHost), cudaSuccess);
    EXPECT_TRUE(std::isnan(output[0]));
    EXPECT_EQ(cudaMemset(last, 0, sizeof(float) + 1), cudaErrorInvalidValue);
    EXPECT_EQ(cudaFree(memory), cudaSuccess);
  }
}

}  // namespace
