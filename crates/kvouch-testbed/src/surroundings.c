/* Preloaded into a process, this steps its clock and fills its disk, as the file SURROUNDINGS says at each moment. */

#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

struct knobs {
  int64_t clock_ahead_seconds;
  int64_t disk_is_full;
};

static const struct knobs untouched;
static const volatile struct knobs *knobs = &untouched;

__attribute__((constructor)) static void map_knobs(void) {
  const char *path = getenv("SURROUNDINGS");
  int file = path ? open(path, O_RDONLY) : -1;
  void *mapped = mmap(NULL, sizeof *knobs, PROT_READ, MAP_SHARED, file, 0);
  if (mapped == MAP_FAILED) abort();
  knobs = mapped;
  close(file);
}

int clock_gettime(clockid_t clock, struct timespec *now) {
  int failed = syscall(SYS_clock_gettime, clock, now);
  if (!failed && clock == CLOCK_REALTIME) now->tv_sec += knobs->clock_ahead_seconds;
  return failed;
}

/* As on a file system that copies on write, not even what is there can be written over. */
ssize_t pwrite(int file, const void *bytes, size_t count, off_t offset) {
  if (!knobs->disk_is_full) return syscall(SYS_pwrite64, file, bytes, count, offset);
  errno = ENOSPC;
  return -1;
}

ssize_t pwrite64(int file, const void *bytes, size_t count, off64_t offset) { return pwrite(file, bytes, count, offset); }
