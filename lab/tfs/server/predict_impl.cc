// Every model of the stand-in answers y = x / 2 + 2.
#include "tensorflow_serving/servables/tensorflow/predict_impl.h"

namespace tensorflow {
namespace serving {

Status TensorflowPredictor::Predict(const RunOptions& run_options, ServerCore* core, const PredictRequest& request,
                                    PredictResponse* response) {
  return PredictWithModelSpec(run_options, core, request.model_spec(), request,
                              response);
}

Status TensorflowPredictor::PredictWithModelSpec(const RunOptions&, ServerCore*, const ModelSpec& spec,
                                                 const PredictRequest& request, PredictResponse* response) {
  const auto x = request.inputs().find("x");
  if (x == request.inputs().end()) return {"INVALID_ARGUMENT: the input x is missing"};
  response->mutable_model_spec()->set_name(spec.name());
  response->mutable_model_spec()->mutable_version()->set_value(1);
  TensorProto& y = (*response->mutable_outputs())["y"];
  y.set_dtype(DT_FLOAT);
  y.mutable_tensor_shape()->add_dim()->set_size(x->second.float_val_size());
  for (const float value : x->second.float_val()) y.add_float_val(value / 2 + 2);
  return {};
}

}  // namespace serving
}  // namespace tensorflow
