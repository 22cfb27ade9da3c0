// Reading and writing files. Failures are thrown. Part of mlfleet.ops, GPL-3.0-or-later.
#ifndef MLFLEET_FILES_H_
#define MLFLEET_FILES_H_

#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <ctime>
#include <memory>
#include <string>
#include <system_error>

namespace mlfleet {

[[noreturn]] inline void Fail(int error, const std::string& what) {
  throw std::system_error(error, std::generic_category(), what);
}

class OpenFile {
 public:
  // Logs hold users' data, so others may not read them.
  OpenFile(const std::string& path, int flags) : descriptor(open(path.c_str(), flags | O_CLOEXEC, 0640)) {
    if (descriptor < 0) Fail(errno, "cannot open " + path);
  }
  OpenFile(const OpenFile&) = delete;
  ~OpenFile() { close(descriptor); }

  const int descriptor;
};

inline std::string ReadSmallFile(const std::string& path) {
  const OpenFile file(path, O_RDONLY | O_NONBLOCK);
  std::string text;
  char block[4096];
  while (const ssize_t got = read(file.descriptor, block, sizeof block)) {
    if (got < 0) Fail(errno, "cannot read " + path);
    text.append(block, static_cast<size_t>(got));
    if (text.size() > 1 << 20) Fail(EFBIG, "cannot read " + path);
  }
  return text;
}

// Returns errno, or 0 if all of it was written.
inline int WriteAll(int descriptor, const std::string& text) {
  for (size_t done = 0; done < text.size();) {
    const ssize_t wrote = write(descriptor, text.data() + done, text.size() - done);
    if (wrote < 0 && errno != EINTR) return errno;
    if (wrote > 0) done += static_cast<size_t>(wrote);
  }
  return 0;
}

// Opens the file for each line: nothing is buffered when the server is killed, and files can be moved at any time.
inline void AppendLine(const std::string& path, const std::string& line) {
  const OpenFile file(path, O_RDWR | O_CREAT | O_APPEND | O_NOFOLLOW);
  const off_t size = lseek(file.descriptor, 0, SEEK_END);
  char last = '\n';
  const bool torn = size > 0 && pread(file.descriptor, &last, 1, size - 1) == 1 && last != '\n';  // by a power cut
  if (const int error = WriteAll(file.descriptor, torn ? "\n" + line : line)) {
    const bool whole_lines = ftruncate(file.descriptor, size) == 0;
    Fail(error, (whole_lines ? "cannot write " : "left half a line in ") + path);
  }
}

inline void PrintLine(const std::string& line) {
  // If the reader has gone, SIGPIPE would end the server.
  sigset_t broken_pipe, before;
  sigemptyset(&broken_pipe);
  sigaddset(&broken_pipe, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &broken_pipe, &before);
  const int error = WriteAll(STDOUT_FILENO, line);
  const timespec at_once{};
  if (error == EPIPE) sigtimedwait(&broken_pipe, nullptr, &at_once);
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  if (error) Fail(error, "cannot write to standard output");
}

inline void ReplaceFile(const std::string& path, const std::string& text) {
  const std::string draft = path + ".new";
  const OpenFile file(draft, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW);
  if (const int error = WriteAll(file.descriptor, text)) Fail(error, "cannot write " + path);
  if (std::rename(draft.c_str(), path.c_str()) != 0) Fail(errno, "cannot write " + path);
}

inline std::string LocalTime(std::time_t time, const char* format) {
  std::tm local{};
  localtime_r(&time, &local);
  char text[64];
  return std::string(text, std::strftime(text, sizeof text, format, &local));
}

inline std::string LogName(std::time_t time) { return LocalTime(time, "predictions-%Y-%m-%d.jsonl"); }

// Deletes only files whose whole name is a log's.
inline void DeleteLogsBefore(const std::string& folder, const std::string& oldest_kept) {
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(opendir(folder.c_str()), closedir);
  if (!listing) Fail(errno, "cannot list " + folder);
  const auto pattern = [](std::string name) {
    for (char& letter : name) letter = letter >= '0' && letter <= '9' ? '0' : letter;
    return name;
  };
  while (const dirent* entry = readdir(listing.get())) {
    const std::string name = entry->d_name, path = folder + "/" + name;
    if (pattern(name) == pattern(oldest_kept) && name < oldest_kept && unlink(path.c_str()) != 0) {
      Fail(errno, "cannot delete " + path);
    }
  }
}

}  // namespace mlfleet

#endif  // MLFLEET_FILES_H_
