// What the patched predict_impl.cc includes. Part of mlfleet.ops, GPL-3.0-or-later.
#ifndef MLFLEET_HOOK_H_
#define MLFLEET_HOOK_H_

#include <thread>

#include "logger.h"

namespace mlfleet {

inline Logger* StartLogger() {
  // Never destroyed, since calls may still be running while the process exits.
  auto* logger = new Logger("/etc/tfs-logging", "/var/log/tfs-logging");
  logger->Maintain();
  try {
    std::thread([logger] {
      for (;;) {
        std::this_thread::sleep_for(std::chrono::seconds(1));
        logger->Maintain();
      }
    }).detach();
  } catch (const std::system_error& error) {
    std::fprintf(stderr, "tfs_logging: changes to the settings will not be seen: %s\n", error.what());
  }
  return logger;
}

// Started with the server, not by its first call, so that a rollout can see the logger before any traffic does.
static Logger* const kLogger = StartLogger();

}  // namespace mlfleet

#endif  // MLFLEET_HOOK_H_
