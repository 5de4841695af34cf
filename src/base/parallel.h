/* Spreads work that needs only the CPU over a few threads. */
#pragma once

#include <stddef.h>

typedef void ParallelFunc(void *data, size_t index);

/* Calls `func` once for each index below `count`, in any order, and returns when all calls have. The caller's
 * thread takes part, and is joined by another only for each `per_thread` calls, as a thread costs time too.
 */
void parallel_for(size_t count, size_t per_thread, ParallelFunc *func, void *data);
