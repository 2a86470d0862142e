// The size of the residual stream and of its gradient, block by block, in stacks of four kinds and four depths.
#include <array>
#include <cmath>
#include <cstdio>

#include "residual_stack.hpp"

namespace example {
namespace {

using namespace addnorm;

constexpr FfnConfig kConfig{
    .max_rows = 16, .in_features = 64, .hidden_features = 128, .fn = Activation::relu, .training = true};

struct Profile {
  const char* name;
  Readings readings;

  [[nodiscard]] double activation(int block) const { return readings.layers[block].statistics.rms; }
  [[nodiscard]] double gradient(int block) const {
    return activation(static_cast<int>(readings.layers.size()) / 2 + block);
  }
  [[nodiscard]] bool healthy() const { return readings.diagnosis.findings.empty(); }
};

// The input and the output's gradient are both standard normal.
Profile measure(const char* name, Placement placement, int depth, const Recipe& recipe, const Rng& rng) {
  Lab lab(Side::device, kConfig);
  ResidualStack stack(lab, placement, depth, recipe, rng.fork("parameters"), true);
  lab.fill(stack.input(), init::normal(0, 1), rng.fork("input"));
  stack.forward();
  stack.backward(lab.matrix(kConfig.max_rows, kConfig.in_features, init::normal(0, 1), rng.fork("gradient")));
  return {name, lab.readings()};
}

void print(int depth, const std::array<Profile, 4>& profiles) {
  std::printf("\n%2d blocks", depth);
  for (const Profile& profile : profiles) std::printf("%20s", profile.name);
  std::printf("\n%9s", "block");
  for (std::size_t i = 0; i < profiles.size(); ++i) std::printf("%11s%9s", "stream", "gradient");
  for (int block = 0; block <= depth; ++block) {
    std::printf("\n%9d", block);
    for (const Profile& profile : profiles)
      std::printf("%11.3g%9.3g", profile.activation(block), profile.gradient(block));
  }
  std::puts("");
  for (const Profile& profile : profiles) {
    if (!profile.healthy())
      std::printf("Verdict for %s:\n%s", profile.name, profile.readings.diagnosis.verdict.c_str());
  }
}

}  // namespace

void residual_depth(const Rng& rng, Conclusions& conclusions) {
  std::printf("RMS of the stream and of its gradient after each block; ReLU FFNs, %d -> %d -> %d, on %d rows\n",
              int{kConfig.in_features}, int{kConfig.hidden_features}, int{kConfig.in_features}, int{kConfig.max_rows});
  for (const int depth : {6, 12, 24, 48}) {
    const Recipe fixup_recipe = [=](init::Role role, init::Fans fans) { return init::fixup(role, fans, depth); };
    const std::array profiles{measure("pre-norm", Placement::pre_norm, depth, unit_variance, rng),
                              measure("post-norm", Placement::post_norm, depth, unit_variance, rng),
                              measure("no norm", Placement::none, depth, unit_variance, rng),
                              measure("no norm, Fixup", Placement::none, depth, fixup_recipe, rng)};
    print(depth, profiles);

    // Each branch adds the variance of its input: 1 behind a norm, and otherwise the stream's own. At this width each
    // block also adds a random error, which a norm in front of the branch keeps from compounding.
    const auto& [pre, post, bare, fixup] = profiles;
    for (int block = 0; block <= depth; ++block) {
      const int behind = depth - block;
      const auto drift = [](int blocks) { return 0.1 + 0.3 * std::sqrt(blocks); };
      conclusions.claim("Pre-norm: the stream grows as sqrt(1 + block), and its gradient is the inverse of that.",
                        near(pre.activation(block), std::sqrt(1 + block), 0.3) &&
                            near(pre.gradient(block), 1 / std::sqrt(1 + block), 0.4));
      conclusions.claim("Post-norm: the stream stays at 1, and its gradient only drifts.",
                        near(post.activation(block), 1, 1e-4) && near(post.gradient(block), 1, drift(behind)));
      conclusions.claim("No norm: each block doubles the variance, forward and back.",
                        near(bare.activation(block), std::exp2(block / 2.0), drift(block)) &&
                            near(bare.gradient(block), std::exp2(behind / 2.0), drift(behind)));
      conclusions.claim(
          "Fixup: every block starts as the identity, both ways.",
          fixup.activation(block) == fixup.activation(0) && fixup.gradient(block) == fixup.gradient(depth));
    }
    conclusions.claim("With a norm or Fixup, no depth crosses a threshold.",
                      pre.healthy() && post.healthy() && fixup.healthy());
    const bool explodes = bare.readings.first(Signal::activation, Symptom::explodes) >= 0 &&
                          bare.readings.first(Signal::gradient, Symptom::explodes) >= 0;
    if (depth <= 12) conclusions.claim("With neither, 12 blocks still pass.", bare.healthy());
    if (depth == 48) conclusions.claim("With neither, 48 blocks explode both ways.", explodes);
  }
}

}  // namespace example
