// CPU time of a call that is not sampled, beside a bare sampler. Prints one JSON line for each thread count.
#include <algorithm>
#include <iostream>
#include <thread>
#include <unordered_map>

#include "logger.h"

namespace {

struct Status {
  bool ok() const { return true; }
  std::string ToString() const { return "OK"; }
};

using mlfleet::PredictRequest;

// The least that sampling by model can cost: look the name up, and draw from a generator of the thread's own.
constexpr uint64_t kRarely = UINT64_MAX / 1000000000000;
const std::unordered_map<std::string, uint64_t> kThresholds = {
    {"rank_A_", kRarely}, {"rank_B_", kRarely}, {"ads", kRarely}};
std::atomic<long> bare_sampled{0};

__attribute__((noinline)) void Bare(const PredictRequest& request) {
  static thread_local uint64_t random = 88172645463325252;  // the logger's generator, so that only the rest is compared
  random ^= random << 13;
  random ^= random >> 7;
  random ^= random << 17;
  if (random <= kThresholds.find(request.model_spec().name())->second) ++bare_sampled;
}

__attribute__((noinline)) void Observed(mlfleet::Logger* logger, const PredictRequest& request) {
  logger->Observe(request, &mlfleet::PredictResponse::default_instance(), [] { return Status(); });
}

template <typename Work>
double NanosecondsPerCall(int threads, int calls, Work work) {
  const std::clock_t started = std::clock();
  std::vector<std::thread> callers;
  for (int thread = 0; thread < threads; ++thread) {
    callers.emplace_back([&] {
      for (int call = 0; call < calls / threads; ++call) work(call);
    });
  }
  for (auto& caller : callers) caller.join();
  return 1e9 * static_cast<double>(std::clock() - started) / CLOCKS_PER_SEC / calls;
}

double Median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return values[values.size() / 2];
}

}  // namespace

int main() {
  mlfleet::ReplaceFile("TfsModel.properties",
                       "others=999999999999\nmodels=_A_,_B_,all\n_A_=999999999999\n_B_=999999999999\nall=0\n");
  mlfleet::ReplaceFile("logger.properties", "");
  mlfleet::Logger logger(".", ".");
  logger.Maintain();

  PredictRequest requests[3], sampled;
  int index = 0;
  for (const auto& model : kThresholds) requests[index++].mutable_model_spec()->set_name(model.first);
  sampled.mutable_model_spec()->set_name("all");
  auto& features = (*sampled.mutable_inputs())["features"];
  features.set_dtype(tensorflow::DT_FLOAT);
  features.mutable_tensor_shape()->add_dim()->set_size(100);
  for (int feature = 1; feature <= 100; ++feature) features.add_float_val(1.0f / static_cast<float>(feature));

  for (const int threads : {1, 8}) {
    std::vector<double> bare, logged, written;
    for (int round = 0; round < 9; ++round) {  // in turns, so that a busy moment slows both
      bare.push_back(NanosecondsPerCall(threads, 8000000, [&](int call) { Bare(requests[call % 3]); }));
      logged.push_back(NanosecondsPerCall(threads, 8000000, [&](int call) { Observed(&logger, requests[call % 3]); }));
      written.push_back(NanosecondsPerCall(threads, 400, [&](int) { Observed(&logger, sampled); }));
    }
    std::cout << "{\"threads\":" << threads << ",\"bare\":" << Median(bare) << ",\"unsampled\":" << Median(logged)
              << ",\"sampled\":" << Median(written) << "}\n";
  }
}
