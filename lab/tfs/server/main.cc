// A stand-in for tensorflow_model_server: its flags, its model config, and REST status and predict (columnar form).
#include <google/protobuf/struct.pb.h>
#include <google/protobuf/util/json_util.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <fstream>
#include <iostream>
#include <map>
#include <regex>
#include <sstream>
#include <thread>

#include "tensorflow_serving/model_servers/version.h"
#include "tensorflow_serving/servables/tensorflow/predict_impl.h"

namespace {

using namespace tensorflow::serving;
using Answer = std::pair<int, std::string>;

ServerCore core;

[[noreturn]] void Die(const std::string& message) {
  std::cerr << "Failed to start server. Error: " << message << "\n";
  _exit(255);
}

void LoadModels(std::map<std::string, std::string> flags) {
  if (!flags.count("model_config_file")) return static_cast<void>(core.models.insert(flags["model_name"]));
  std::ifstream file(flags["model_config_file"]);
  if (!file) Die("NOT_FOUND: " + flags["model_config_file"]);
  const std::string config(std::istreambuf_iterator<char>(file), {});
  if (config.find("logging_config") != std::string::npos) Die("No request-logger-creator provided.");
  const std::regex name("\\bname: *[\"']([^\"']+)");
  for (std::sregex_iterator it(config.begin(), config.end(), name), end; it != end; ++it) core.models.insert((*it)[1]);
}

Answer Predict(const std::string& model, const std::string& body) {
  google::protobuf::Struct json;
  if (!google::protobuf::util::JsonStringToMessage(body, &json).ok()) return {400, R"({"error":"JSON Parse error"})"};
  PredictRequest request;
  request.mutable_model_spec()->set_name(model);
  for (const auto& input : (*json.mutable_fields())["inputs"].struct_value().fields()) {
    tensorflow::TensorProto& tensor = (*request.mutable_inputs())[input.first];
    tensor.mutable_tensor_shape()->add_dim()->set_size(input.second.list_value().values_size());
    for (const auto& value : input.second.list_value().values()) {
      tensor.set_dtype(value.has_string_value() ? tensorflow::DT_STRING : tensorflow::DT_FLOAT);
      value.has_string_value() ? tensor.add_string_val(value.string_value()) : tensor.add_float_val(value.number_value());
    }
  }
  PredictResponse response;
  const Status status = TensorflowPredictor().Predict({}, &core, request, &response);
  if (!status.ok()) return {400, R"({"error":")" + status.error + "\"}"};
  std::string values;
  for (const float value : response.outputs().at("y").float_val()) {
    values += (values.empty() ? "" : ",") + std::to_string(value);
  }
  return {200, R"({"outputs":[)" + values + "]}"};
}

Answer Route(const std::string& head, const std::string& body) {
  static const std::regex path("^(GET|POST) /v1/models/([^/: ]+)(:predict)? ");
  std::smatch match;
  if (!std::regex_search(head, match, path)) return {400, R"({"error":"Malformed request"})"};
  if (!core.models.count(match[2])) return {404, R"({"error":"Servable not found for request"})"};
  if (match[3].matched) return Predict(match[2], body);
  return {200, R"({"model_version_status":[{"version":"1","state":"AVAILABLE"}]})"};
}

void Serve(int connection) {
  FILE* stream = fdopen(connection, "r");
  std::string head;
  size_t length = 0;
  for (char line[4096]; fgets(line, sizeof line, stream) && line[0] != '\r'; head += line) {
    sscanf(line, "Content-Length: %zu", &length);
  }
  std::string body(length, '\0');
  body.resize(fread(&body[0], 1, length, stream));
  const Answer answer = Route(head, body);
  const std::string reply = "HTTP/1.0 " + std::to_string(answer.first) + " -\r\n\r\n" + answer.second;
  send(connection, reply.data(), reply.size(), MSG_NOSIGNAL);
  fclose(stream);
}

}  // namespace

int main(int count, char** arguments) {
  const std::regex known("--(version|port|rest_api_port|model_name|model_base_path|model_config_file)(?:=(.*))?");
  std::map<std::string, std::string> flags;
  for (int index = 1; index < count; ++index) {
    std::cmatch match;
    if (!std::regex_match(arguments[index], match, known)) Die(std::string("unknown argument: ") + arguments[index]);
    flags[match[1]] = match[2];
  }
  if (flags.count("version")) {
    std::cout << "TensorFlow ModelServer: " << TF_MODELSERVER_MAJOR_VERSION << "." << TF_MODELSERVER_MINOR_VERSION << "."
              << TF_MODELSERVER_PATCH_VERSION << "-stand-in\n";
    return 0;
  }
  LoadModels(flags);
  sockaddr_in address{};
  address.sin_family = AF_INET;
  address.sin_port = htons(std::stoi(flags["rest_api_port"]));
  const int listener = socket(AF_INET, SOCK_STREAM, 0);
  if (bind(listener, reinterpret_cast<sockaddr*>(&address), sizeof address) || listen(listener, 64)) Die("cannot listen");
  for (;;) std::thread(Serve, accept(listener, nullptr, nullptr)).detach();
}
