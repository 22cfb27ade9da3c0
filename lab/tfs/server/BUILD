# Read by build.sh, not by Bazel. It holds the patch's third anchor.
cc_library(
    name = "predict_impl",
    srcs = ["predict_impl.cc"],
)
