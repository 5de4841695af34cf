/* Runs a command in a sandbox as if it were here: its streams, its signals and its exit status are ours. */
#pragma once

#include "cli/remote.h"

typedef struct {
    gboolean interactive; /* pass standard input on even if it is a terminal */
    gboolean tty;
    gboolean json; /* collect the output, and print the result as the API's :exec gives it */
} RelayMode;

/* A table for cli_parse_tables(), to be freed with g_free(). */
GOptionEntry *relay_mode_options(RelayMode *mode);

/* Completes `command`, the body of the API's request, from the mode. Returns the exit status, or CLI_FAILED.
 * It takes the signals of interrupts.h itself, so nothing else may be watching them. */
int relay_run(Remote *remote, const char *sandbox_id, json_t *command, const RelayMode *mode, GError **error);
