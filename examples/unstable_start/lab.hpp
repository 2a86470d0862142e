// The set-up that the experiments share: fp32 matrices, probes and claims.
#pragma once

#include <addnorm/addnorm.hpp>
#include <memory>
#include <string>
#include <vector>

#include "../engine.hpp"

namespace example {

using addnorm::Tensor;

// The statistics of a series of tensors, with a one-line histogram of each that asked for one.
struct Readings {
  std::vector<addnorm::LayerStatistics> layers;
  std::vector<std::string> sparklines;
  addnorm::Diagnosis diagnosis;

  // The first layer with this symptom in this signal, as an index into `layers`, or -1.
  [[nodiscard]] int first(addnorm::Signal signal, addnorm::Symptom symptom) const;
};

// An engine that owns its matrices, and takes readings of them.
class Lab : public Engine {
 public:
  using Engine::Engine;

  // Both last as long as the lab.
  Tensor matrix(std::int64_t rows, std::int64_t cols);
  Tensor matrix(std::int64_t rows, std::int64_t cols, const addnorm::init::Distribution& from, const addnorm::Rng& rng);

  [[nodiscard]] std::vector<float> read(const Tensor& matrix) const;
  void write(const Tensor& matrix, const std::vector<float>& values) const;

  // Only enqueues work: the results stay on the device until readings(). `call` needs no outputs or workspace.
  void probe(const std::string& name, addnorm::Signal signal, addnorm::StatisticsCall call);
  // Of all probes so far. Those of gradients may come in backward order, as they do in a training step.
  [[nodiscard]] Readings readings() const;

 private:
  struct Probe {
    addnorm::LayerStatistics layer;
    addnorm::StatisticsCall call;
  };

  std::shared_ptr<void> reserve(std::size_t bytes) const;
  void* keep(std::size_t bytes) { return memory_.emplace_back(reserve(bytes)).get(); }
  void copy(void* to, const void* from, std::size_t bytes, bool to_lab) const;

  std::vector<std::shared_ptr<void>> memory_;
  std::vector<Probe> probes_;
};

// An experiment's claims. Each is printed, and one that does not hold fails the program.
class Conclusions {
 public:
  // A claim that is made several times holds only if it does every time.
  void claim(const std::string& text, bool holds);
  // Says whether all hold.
  [[nodiscard]] bool print() const;

 private:
  std::vector<std::pair<std::string, bool>> claims_;
};

// Whether |log(measured / expected)| <= tolerance. NaN is near nothing.
bool near(double measured, double expected, double tolerance);

void plain_layers(const addnorm::Rng& rng, Conclusions& conclusions);
void residual_depth(const addnorm::Rng& rng, Conclusions& conclusions);
void training_run(const addnorm::Rng& rng, Conclusions& conclusions);

}  // namespace example
