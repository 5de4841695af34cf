#include "budget.h"

#include "util.h"

Budget budget_for(uint64_t available_bytes)
{
    uint64_t output_bytes = CLAMP_TO(available_bytes / 32, 2 * MIB, 64 * MIB);
    uint64_t reserve_bytes = MIN(2 * output_bytes + 4 * MIB, available_bytes / 2);
    /* A forked shell costs about this much, so a fork bomb runs out of tasks before it runs out of memory. */
    unsigned tasks = CLAMP_TO(available_bytes / (256 * KIB), 128, 28000);
    unsigned calls = CLAMP_TO(available_bytes / (384 * KIB), 64, 1000);
    return (Budget){
        .workload_bytes = available_bytes - reserve_bytes,
        .workload_tasks = tasks,
        .command_tasks = tasks - tasks / 4,
        .output_bytes = output_bytes,
        .remembered_bytes = output_bytes / 2,
        .commands = calls,
        .exchanges = calls,
    };
}
