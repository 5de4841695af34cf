/* Ends thrashing. The kernel kills for lack of memory only when it can reclaim nothing, and it can always
 * reclaim the page of code that a program is about to run. So a program that grows slowly can keep the
 * sandbox reading its disk for many minutes, and never be killed. */
#pragma once

#include "util.h"

/* Starts a thread that sleeps until the cgroup stalls for memory. If next to none of `limit_bytes` is then
 * free or cached, it has the kernel kill the largest process. Borrows `cgroup_fd` for ever. */
bool pressure_watch(int cgroup_fd, uint64_t limit_bytes, Error *error);
