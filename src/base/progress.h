/* How long work tells a person what it is doing. */
#pragma once

#include <stddef.h>

typedef struct {
    /* One short line, such as "installing packages: 120 of 412". Called on the working thread. */
    void (*report)(void *data, const char *message);
    void *data;
} Progress;

/* `progress` may be NULL. */
static inline void progress_report(const Progress *progress, const char *message)
{
    if (progress)
        progress->report(progress->data, message);
}
