// One call as one line, in the format that docs/tfs_logging.md gives. Part of mlfleet.ops, GPL-3.0-or-later.
#ifndef MLFLEET_RECORD_H_
#define MLFLEET_RECORD_H_

#include <algorithm>
#include <chrono>
#include <string>
#include <tuple>
#include <vector>

#include "files.h"
#include "settings.h"
#include "tensor.h"

namespace mlfleet {

using tensorflow::serving::PredictRequest;
using tensorflow::serving::PredictResponse;
using Time = std::chrono::system_clock::time_point;

struct Call {
  const PredictRequest& request;
  const PredictResponse& response;
  Time started;
  std::chrono::microseconds latency;
  bool ok;
  std::string error;
};

// RFC 3339, in the local zone.
inline std::string Timestamp(Time time) {
  const auto milliseconds = std::chrono::duration_cast<std::chrono::milliseconds>(time.time_since_epoch()).count();
  const std::time_t seconds = milliseconds / 1000;
  return LocalTime(seconds, "%Y-%m-%dT%H:%M:%S.") + std::to_string(1000 + milliseconds % 1000).substr(1) +
         LocalTime(seconds, "%z").insert(3, ":");
}

inline const std::string& SignatureOf(const PredictRequest& request) {
  static const auto* const kDefault = new std::string("serving_default");
  return request.model_spec().signature_name().empty() ? *kDefault : request.model_spec().signature_name();
}

// The fields "inputs", "outputs" and "truncated", in about `room` bytes at most.
inline std::string TensorFields(const Call& call, const Options& options, size_t room) {
  struct Entry {
    size_t bytes;
    bool is_input;
    const std::string* name;
    const TensorProto* tensor;
  };
  std::vector<Entry> entries;
  for (const auto& in : call.request.inputs()) {
    entries.push_back({in.second.ByteSizeLong(), true, &in.first, &in.second});
  }
  for (const auto& out : call.response.outputs()) {
    if (call.ok) entries.push_back({out.second.ByteSizeLong(), false, &out.first, &out.second});
  }
  // Small tensors first, each with an equal share of what is left: one image cannot crowd out the answer.
  std::sort(entries.begin(), entries.end(), [](const Entry& a, const Entry& b) {
    return std::tie(a.bytes, a.is_input, *a.name) < std::tie(b.bytes, b.is_input, *b.name);
  });
  std::string inputs, outputs;
  bool cut = false;
  size_t waiting = entries.size();
  for (const Entry& entry : entries) {
    std::string& into = entry.is_input ? inputs : outputs;
    std::string field = (into.empty() ? "" : ",") + Quoted(*entry.name) + ":";
    const size_t share = room / waiting--;
    const bool omit = entry.is_input && options.omit_inputs.count(*entry.name);
    field += TensorJson(*entry.tensor, omit, share > field.size() ? share - field.size() : 0, &cut);
    if (field.size() > room) {
      cut = true;
      continue;
    }
    room -= field.size();
    into += field;
  }
  return "\"inputs\":{" + inputs + "},\"outputs\":{" + outputs + "},\"truncated\":" + (cut ? "true" : "false");
}

inline std::string RecordLine(const Call& call, const Rule& rule, const Options& options) {
  const auto& asked = call.request.model_spec();
  const auto& served = call.response.model_spec().has_version() ? call.response.model_spec() : asked;
  // An error's message can quote an input, so only its code is kept where inputs are to be left out.
  const std::string error = options.omit_inputs.empty() ? call.error : call.error.substr(0, call.error.find(':'));
  std::string line = "{\"format\":1,\"time\":\"" + Timestamp(call.started) + "\"";
  line += ",\"model\":" + Quoted(asked.name());
  line += ",\"version\":" + (served.has_version() ? std::to_string(served.version().value()) : "null");
  line += ",\"version_label\":" + (asked.version_label().empty() ? "null" : Quoted(asked.version_label()));
  line += ",\"signature\":" + Quoted(SignatureOf(call.request));
  line += ",\"experiment\":" + Quoted(rule.name);
  line += ",\"sampling_rate\":" + Real(1.0 / static_cast<double>(rule.one_in));
  line += ",\"latency_ms\":" + Real(static_cast<double>(call.latency.count()) / 1000);
  line += call.ok ? ",\"status\":\"ok\"," : ",\"status\":\"error\",\"error\":" + Quoted(error, 1024) + ",";
  const size_t frame = std::strlen("\"inputs\":{},\"outputs\":{},\"truncated\":false}\n");
  return line + TensorFields(call, options, options.max_line_bytes - line.size() - frame) + "}\n";
}

}  // namespace mlfleet

#endif  // MLFLEET_RECORD_H_
