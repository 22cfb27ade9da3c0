#!/bin/bash
# As in the official image, the server is a child of this shell, which passes no signal on.
tensorflow_model_server --port=8500 --rest_api_port=8501 --model_name="$MODEL_NAME" "$@"
exit $?
