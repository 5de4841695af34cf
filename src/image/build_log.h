/* Turns the output of a build into a few lines of progress. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Starts as zeros. */
typedef struct {
    bool counting; /* apt is installing the recipe's packages */
    uint64_t packages, fetched, unpacked, configured;
} BuildLog;

/* Takes the next line, without its newline. Returns what to tell the user, or NULL. */
char *build_log_read(BuildLog *log, const char *line);
