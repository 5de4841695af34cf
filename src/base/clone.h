/* What glibc lacks: clone3() with a function for the child to run. */
#pragma once

#include <sys/types.h>

/* As clone() with CLONE_PIDFD and SIGCHLD, but `stack` is the lowest address, and the child is born in a
 * cgroup of v2. To move it there afterwards would wait for every CPU to pass through the scheduler. */
pid_t clone_into_cgroup(int (*func)(void *), void *stack, size_t stack_bytes, int flags, void *data,
                        int *pidfd, int cgroup_fd);
