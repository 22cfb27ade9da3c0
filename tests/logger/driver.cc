// Drives a logger from standard input, for the tests beside this file. It exits 3 if a call's result is altered.
//
//   call REQUEST | fail REQUEST | load THREADS CALLS REQUEST | clock MILLISECONDS | maintain | sh COMMAND
#include <google/protobuf/text_format.h>

#include <iostream>
#include <sstream>
#include <thread>

#include "logger.h"

namespace {

struct Status {
  bool ok() const { return error.empty(); }
  std::string ToString() const { return error; }
  std::string error;
};

mlfleet::PredictRequest Request(std::istream& words) {
  mlfleet::PredictRequest request;
  if (!google::protobuf::TextFormat::ParseFromString({std::istreambuf_iterator<char>(words), {}}, &request)) exit(2);
  return request;
}

void Call(mlfleet::Logger* logger, const mlfleet::PredictRequest& request, const std::string& error) {
  mlfleet::PredictResponse response;
  int runs = 0;
  const Status status = logger->Observe(request, &response, [&] {
    ++runs;
    response.mutable_model_spec()->mutable_version()->set_value(7);
    auto& output = (*response.mutable_outputs())["prob"];
    output.set_dtype(tensorflow::DT_FLOAT);
    output.add_float_val(0.19764844f);
    return Status{error};
  });
  if (runs != 1 || status.error != error || response.outputs().at("prob").float_val(0) != 0.19764844f) exit(3);
}

// Meanwhile the settings are changed and read again, as often as can be.
void Load(mlfleet::Logger* logger, std::istream& words) {
  int threads = 0, calls = 0;
  words >> threads >> calls;
  const auto request = Request(words);
  std::atomic<int> running{threads};
  std::vector<std::thread> callers;
  for (int index = 0; index < threads; ++index) {
    callers.emplace_back([&, request] {  // as in the server, no two threads share a request
      for (int call = 0; call < calls; ++call) Call(logger, request, "");
      --running;
    });
  }
  while (running) {
    mlfleet::AppendLine("config/TfsModel.properties", "#\n");
    logger->Maintain();
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  for (auto& caller : callers) caller.join();
}

}  // namespace

int main(int, char** arguments) {
  std::atomic<long> milliseconds{1767225600000};  // 2026-01-01T00:00:00Z
  mlfleet::Logger logger("config", arguments[1],
                         [&] { return mlfleet::Time(std::chrono::milliseconds(milliseconds)); });
  logger.Maintain();
  for (std::string line, command; std::getline(std::cin, line);) {
    std::istringstream words(line);
    words >> command;
    if (command == "call") Call(&logger, Request(words), "");
    if (command == "fail") Call(&logger, Request(words), "INVALID_ARGUMENT: 13800138000 is out of range");
    if (command == "load") Load(&logger, words);
    if (command == "clock") milliseconds = std::stol(line.substr(6));
    if (command == "maintain") logger.Maintain();
    if (command == "sh" && std::system(line.substr(3).c_str()) != 0) return 2;
  }
}
