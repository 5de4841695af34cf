#include "base/parallel.h"

#include "base/thread.h"

#include <stdatomic.h>

#define THREADS_MAX 4

typedef struct {
    ParallelFunc *func;
    void *data;
    size_t count;
    atomic_size_t next;
} Work;

static void work_run(void *data)
{
    Work *work = data;
    for (size_t index; (index = atomic_fetch_add(&work->next, 1)) < work->count;)
        work->func(work->data, index);
}

void parallel_for(size_t count, size_t per_thread, ParallelFunc *func, void *data)
{
    Work work = { func, data, count };
    size_t threads = MIN(count / per_thread, THREADS_MAX);
    if (threads > 1)
        threads = MIN(threads, g_get_num_processors());

    g_autoptr(ThreadGroup) group = thread_group_new();
    /* The share of a thread that cannot be started falls to the others. */
    for (size_t i = 1; i < threads; i++)
        thread_start(group, "parallel", work_run, &work, NULL);
    work_run(&work);
}
