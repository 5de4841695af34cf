/* Runs a command in a sandbox as if it were here: its streams, its signals and its exit status are ours. */
#pragma once

#include "cli/remote.h"

typedef struct {
    gboolean interactive; /* pass standard input on even if it is a terminal */
    gboolean tty;
    gboolean json; /* collect the output, and print the result as the API's :exec gives it */
} JobMode;

/* A table for cli_parse_tables(), to be freed with g_free(). */
GOptionEntry *job_mode_options(JobMode *mode);

/* Completes `command`, the body of the API's request, from the mode. Returns the exit status, or CLI_FAILED.
 * It takes the signals of interrupts.h itself, so nothing else may be watching them. */
int job_run(Remote *remote, const char *sandbox_id, json_t *command, const JobMode *mode, GError **error);
