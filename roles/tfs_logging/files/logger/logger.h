// Samples calls and writes them down. Part of mlfleet.ops, GPL-3.0-or-later.
//
// A call that is not sampled takes no lock, reads no clock and writes no shared memory. Whatever goes wrong
// here is reported once on standard error and in status.json, and never reaches the prediction.
#ifndef MLFLEET_LOGGER_H_
#define MLFLEET_LOGGER_H_

#include <array>
#include <atomic>
#include <chrono>
#include <cstring>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "record.h"

namespace mlfleet {

class Logger {
 public:
  Logger(std::string config_folder, std::string log_folder, std::function<Time()> now = std::chrono::system_clock::now)
      : config_folder_(std::move(config_folder)), log_folder_(std::move(log_folder)), now_(std::move(now)) {}

  // Runs `predict`, and returns its status untouched.
  template <typename Predict>
  auto Observe(const PredictRequest& request, const PredictResponse* response, Predict predict) -> decltype(predict()) {
    const Rule* rule = Sample(request);
    return rule ? Record(*rule, request, *response, predict) : predict();
  }

  // Everything that is not a call's own work. One thread calls it, about once a second.
  void Maintain() {
    Attempt("settings", [&] { Reload(); });
    Attempt("retention", [&] { DeleteExpired(); });
    Attempt("status", [&] { ReplaceFile(log_folder_ + "/status.json", Status()); });
  }

 private:
  struct Known {
    std::string subject;
    const Rule* rule = nullptr;
  };

  struct ThreadState {
    uint64_t generation = 0;
    uint64_t random = 0;
    std::shared_ptr<const Settings> settings;
    std::array<Known, 256> known;  // by a hash of the subject; callers choose those, so it must not grow
  };

  // A plain pointer, because every use of a thread-local object would first ask whether it has been constructed.
  static ThreadState*& ThisThread() {
    static thread_local ThreadState* state = nullptr;
    return state;
  }

  // Unique in the process, so that one thread's state can never pass for another logger's.
  static uint64_t NextGeneration() {
    static std::atomic<uint64_t> last{0};
    return ++last;
  }

  // What it calls only now and then is kept out of line, so that it stays a few instructions long.
  __attribute__((always_inline)) const Rule* Sample(const PredictRequest& request) noexcept {
    try {
      ThreadState* thread = ThisThread();
      const bool current = thread && thread->generation == generation_.load(std::memory_order_relaxed);
      if (__builtin_expect(!current, false)) thread = Refresh();
      const Options& options = thread->settings->options;
      const std::string& subject =
          options.match_on == Options::kModel ? request.model_spec().name() : OtherSubject(request, options);
      Known& known = thread->known[Slot(subject)];
      const bool seen = known.rule && known.subject == subject;
      const Rule* rule = seen ? known.rule : Learn(subject, *thread->settings, &known);
      uint64_t& random = thread->random;  // Marsaglia's xorshift64, which never gives 0
      random ^= random << 13;
      random ^= random >> 7;
      random ^= random << 17;
      return random <= rule->threshold ? rule : nullptr;
    } catch (const std::exception&) {
      return nullptr;  // out of memory
    }
  }

  __attribute__((cold, noinline)) ThreadState* Refresh() {
    static thread_local ThreadState state;
    ThreadState* thread = &state;
    const std::lock_guard<std::mutex> lock(state_mutex_);
    for (Known& known : thread->known) known.rule = nullptr;
    thread->settings = settings_;
    thread->generation = generation_;
    const auto ticks = std::chrono::steady_clock::now().time_since_epoch().count();
    const auto address = reinterpret_cast<uintptr_t>(thread);
    thread->random = std::hash<std::string>()(std::to_string(ticks) + " " + std::to_string(address)) | 1;
    return ThisThread() = thread;
  }

  // The first and last four bytes are enough: two subjects in one slot only cost a fresh match.
  static size_t Slot(const std::string& subject) {
    uint32_t head = static_cast<unsigned char>(subject[0]), tail = 0;
    if (subject.size() >= 4) {
      std::memcpy(&head, subject.data(), 4);
      std::memcpy(&tail, subject.data() + subject.size() - 4, 4);
    }
    return ((uint64_t{head} << 32 | tail) + subject.size()) * 0x9E3779B97F4A7C15 >> 56;
  }

  __attribute__((cold, noinline)) static const Rule* Learn(const std::string& subject, const Settings& settings,
                                                           Known* slot) {
    const Rule* rule = &settings.sampling.Match(subject);
    if (subject.size() <= 256) *slot = {subject, rule};
    return rule;
  }

  __attribute__((noinline)) static const std::string& OtherSubject(const PredictRequest& request,
                                                                   const Options& options) {
    if (options.match_on == Options::kVersionLabel) return request.model_spec().version_label();
    if (options.match_on == Options::kSignature) return SignatureOf(request);
    static thread_local std::string first_value;
    const auto input = request.inputs().find(options.match_input);
    if (input == request.inputs().end()) return first_value.erase();
    if (input->second.string_val_size()) return input->second.string_val(0);
    return first_value = FirstValue(input->second);
  }

  template <typename Predict>
  __attribute__((noinline)) auto Record(const Rule& rule, const PredictRequest& request,
                                        const PredictResponse& response, Predict& predict) -> decltype(predict()) {
    const auto settings = ThisThread()->settings;  // keeps `rule` alive
    const Time started = now_();
    const auto stopwatch = std::chrono::steady_clock::now();
    auto status = predict();
    const auto latency =
        std::chrono::duration_cast<std::chrono::microseconds>(std::chrono::steady_clock::now() - stopwatch);
    Attempt("log", [&] {
      const Call call{request, response, started, latency, status.ok(), status.ok() ? "" : status.ToString()};
      Write(RecordLine(call, rule, settings->options), started, settings->options);
    });
    return status;
  }

  void Write(const std::string& line, Time time, const Options& options) {
    const std::lock_guard<std::mutex> lock(write_mutex_);
    if (options.to_stdout) return PrintLine(line);
    AppendLine(log_folder_ + "/" + LogName(std::chrono::system_clock::to_time_t(time)), line);
  }

  // A file that is missing or broken leaves the last good settings in force.
  void Reload() {
    std::pair<std::string, std::string> texts(ReadSmallFile(config_folder_ + "/TfsModel.properties"),
                                              ReadSmallFile(config_folder_ + "/logger.properties"));
    if (loaded_ && texts == texts_) return;
    auto settings = std::make_shared<const Settings>(texts.first, texts.second);
    texts_ = std::move(texts);
    loaded_ = true;
    const std::lock_guard<std::mutex> lock(state_mutex_);
    settings_ = std::move(settings);
    generation_ = NextGeneration();
  }

  void DeleteExpired() {
    const std::time_t days = settings_->options.retention_days;
    if (days == 0) return;
    const std::time_t now = std::chrono::system_clock::to_time_t(now_());
    const std::string oldest_kept = LogName(std::max<std::time_t>(0, now - days * 86400));
    if (oldest_kept != oldest_kept_) DeleteLogsBefore(log_folder_, oldest_kept);
    oldest_kept_ = oldest_kept;
  }

  std::string Status() {
    std::string rates = "\"others\":" + std::to_string(settings_->sampling.others().one_in), unmatched, problems;
    for (const Rule& rule : settings_->sampling.rules()) {
      rates += "," + Quoted(rule.name) + ":" + std::to_string(rule.one_in);
      if (!rule.matched) unmatched += (unmatched.empty() ? "" : ",") + Quoted(rule.name);
    }
    const std::lock_guard<std::mutex> lock(state_mutex_);
    for (const auto& problem : problems_) {
      problems += (problems.empty() ? "" : ",") + Quoted(problem.first + ": " + problem.second, 1024);
    }
    return "{\"format\":1,\"time\":\"" + Timestamp(now_()) + "\",\"one_in\":{" + rates + "},\"unmatched\":[" +
           unmatched + "],\"problems\":[" + problems + "]}\n";
  }

  template <typename Work>
  void Attempt(const char* topic, Work work) noexcept {
    try {
      work();
      Note(topic, "");
    } catch (const std::exception& error) {
      Note(topic, error.what());
    }
  }

  // Says so when a problem begins. On a nearly full disk short lines fit and long ones don't, so a problem
  // that comes back within a minute of its last sighting counts as the same one.
  void Note(const char* topic, const char* problem) noexcept {
    try {
      const auto now = std::chrono::steady_clock::now();
      const std::lock_guard<std::mutex> lock(state_mutex_);
      if (!*problem) return static_cast<void>(problems_.erase(topic));
      auto& last = last_seen_[topic];
      const bool recent = problems_.count(topic) || now - last.second < std::chrono::minutes(1);
      if (last.first != problem || !recent) std::fprintf(stderr, "tfs_logging: %s: %s\n", topic, problem);
      last = {problem, now};
      problems_[topic] = problem;
    } catch (const std::exception&) {
      // Out of memory, with nothing left to say it with.
    }
  }

  const std::string config_folder_, log_folder_;
  const std::function<Time()> now_;

  // Only Maintain() uses these.
  std::pair<std::string, std::string> texts_;
  bool loaded_ = false;
  std::string oldest_kept_;

  std::mutex write_mutex_;

  std::mutex state_mutex_;  // guards what follows; Maintain(), the only writer of settings_, reads that without it
  std::shared_ptr<const Settings> settings_ = std::make_shared<const Settings>();
  std::atomic<uint64_t> generation_{NextGeneration()};
  std::map<std::string, std::string> problems_;
  std::map<std::string, std::pair<std::string, std::chrono::steady_clock::time_point>> last_seen_;
};

}  // namespace mlfleet

#endif  // MLFLEET_LOGGER_H_
