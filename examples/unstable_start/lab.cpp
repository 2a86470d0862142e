#include "lab.hpp"

namespace example {

using namespace addnorm;

int Readings::first(Signal signal, Symptom symptom) const {
  for (const Finding& finding : diagnosis.findings) {
    if (finding.symptom == symptom && layers[finding.layer].signal == signal) return static_cast<int>(finding.layer);
  }
  return -1;
}

std::shared_ptr<void> Lab::reserve(std::size_t bytes) const {
  if (on_gpu()) return allocate(bytes);
  return std::make_shared<double[]>(bytes / sizeof(double) + 1);
}

void Lab::copy(void* to, const void* from, std::size_t bytes, bool to_lab) const {
  if (on_gpu()) return check(cudaMemcpy(to, from, bytes, to_lab ? cudaMemcpyHostToDevice : cudaMemcpyDeviceToHost));
  std::copy_n(static_cast<const char*>(from), bytes, static_cast<char*>(to));
}

Tensor Lab::matrix(std::int64_t rows, std::int64_t cols) {
  return {keep(rows * cols * sizeof(float)), DType::f32, {rows, cols}};
}

Tensor Lab::matrix(std::int64_t rows, std::int64_t cols, const init::Distribution& from, const Rng& rng) {
  const Tensor made = matrix(rows, cols);
  fill(made, from, rng);
  return made;
}

std::vector<float> Lab::read(const Tensor& matrix) const {
  std::vector<float> values(matrix.shape[0] * matrix.shape[1]);
  copy(values.data(), matrix.data, values.size() * sizeof(float), false);
  return values;
}

void Lab::write(const Tensor& matrix, const std::vector<float>& values) const {
  copy(const_cast<void*>(matrix.data), values.data(), values.size() * sizeof(float), true);
}

void Lab::probe(const std::string& name, Signal signal, StatisticsCall call) {
  call.result = static_cast<Statistics*>(keep(sizeof(Statistics)));
  if (call.histogram.bins > 0) {
    call.histogram.counts = static_cast<std::int64_t*>(keep(call.histogram.bins * sizeof(std::int64_t)));
  }
  statistics(call);

  // diagnose() wants gradients in forward order too.
  const auto is_gradient = [](const Probe& other) { return other.layer.signal == Signal::gradient; };
  probes_.insert(std::find_if(probes_.begin(), probes_.end(), is_gradient), {{name, signal}, call});
}

Readings Lab::readings() const {
  Readings readings;
  for (auto [layer, call] : probes_) {
    copy(&layer.statistics, call.result, sizeof(Statistics), false);
    std::vector<std::int64_t> counts(call.histogram.bins);
    if (!counts.empty()) copy(counts.data(), call.histogram.counts, counts.size() * sizeof(std::int64_t), false);
    call.histogram.counts = counts.data();
    readings.layers.push_back(layer);
    readings.sparklines.push_back(render_sparkline(call.histogram));
  }
  check(diagnose(readings.layers, readings.diagnosis));
  return readings;
}

void Conclusions::claim(const std::string& text, bool holds) {
  for (auto& [earlier, held] : claims_) {
    if (earlier != text) continue;
    held = held && holds;
    return;
  }
  claims_.emplace_back(text, holds);
}

bool Conclusions::print() const {
  std::puts("\nConclusions");
  bool all = !claims_.empty();
  for (const auto& [text, holds] : claims_) {
    std::printf("  %-5s  %s\n", holds ? "ok" : "WRONG", text.c_str());
    all = all && holds;
  }
  return all;
}

bool near(double measured, double expected, double tolerance) {
  return std::abs(std::log(measured / expected)) <= tolerance;
}

}  // namespace example
