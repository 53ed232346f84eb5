/* Preloaded into a process, this stops and steps its steady clock, as the file STEADY_CLOCK says at each moment. */

#define _GNU_SOURCE
#include <fcntl.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define NANOS_A_SECOND 1000000000
#define LONGEST_WAIT_MILLIS 5

static struct {
  _Atomic int64_t is_stopped, ahead_millis, process, looks;
} *knobs;

static _Atomic int64_t stopped_at;

__attribute__((constructor)) static void map_knobs(void) {
  const char *path = getenv("STEADY_CLOCK");
  int file = path ? open(path, O_RDWR) : -1;
  knobs = mmap(NULL, sizeof *knobs, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  if (knobs == MAP_FAILED) abort();
  close(file);
  knobs->process = getpid();
}

int clock_gettime(clockid_t clock, struct timespec *now) {
  int failed = syscall(SYS_clock_gettime, clock, now);
  if (failed || clock != CLOCK_MONOTONIC || !knobs) return failed;
  int64_t nanos = now->tv_sec * NANOS_A_SECOND + now->tv_nsec, earlier = 0;
  if (knobs->is_stopped && !atomic_compare_exchange_strong(&stopped_at, &earlier, nanos)) nanos = earlier;
  nanos += knobs->ahead_millis * 1000000;
  *now = (struct timespec){nanos / NANOS_A_SECOND, nanos % NANOS_A_SECOND};
  return 0;
}

/* The kernel knows nothing of a step, so the process is woken to look at its timers. */
int epoll_wait(int poll, struct epoll_event *events, int most, int millis) {
  knobs->looks++;
  return epoll_pwait(poll, events, most, millis < 0 || millis > LONGEST_WAIT_MILLIS ? LONGEST_WAIT_MILLIS : millis, NULL);
}
