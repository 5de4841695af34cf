/* How the guest's memory and process ids are shared between commands and the agent. */
#pragma once

#include <stdint.h>

#define BUDGET_OPEN_FILES 65536

typedef struct {
    uint64_t workload_bytes;   /* all commands together */
    unsigned workload_tasks;   /* their processes and threads */
    unsigned command_tasks;    /* less, so that a command can start beside a fork bomb */
    uint64_t output_bytes;     /* all journals together */
    uint64_t remembered_bytes; /* the records of ended commands */
    unsigned commands;         /* running at once */
    unsigned exchanges;        /* the host's calls in progress */
} Budget;

/* `available_bytes` is the memory that is free once the guest has booted. */
Budget budget_for(uint64_t available_bytes);
