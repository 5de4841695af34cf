/* Threads with small stacks, and a way to wait for a group of them. */
#pragma once

#include "base/error.h"

typedef void ThreadFunc(void *data);
typedef struct ThreadGroup ThreadGroup;

/* Every thread gets this much stack, so keep buffers over 64 KiB on the heap. */
#define THREAD_STACK_BYTES (512 * 1024UL)

ThreadGroup *thread_group_new(void);
/* Waits until every thread of the group has returned, then frees it. Cancel their waits first. */
void thread_group_join(ThreadGroup *group);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(ThreadGroup, thread_group_join)

/* Runs `func` on a new thread. `group` is NULL for a thread that nobody waits for; `name` is a literal of
 * at most 15 bytes. Fails with UNAVAILABLE at the host's limit on threads. */
bool thread_start(ThreadGroup *group, const char *name, ThreadFunc *func, void *data, GError **error);
