/* What `berth doctor` looks at. No check starts a guest, or leaves anything on the host but [jail] lock_file.
 */
#pragma once

#include "base/ctx.h"
#include "core/config.h"

typedef enum {
    VERDICT_OK,
    VERDICT_WARNING, /* sandboxes run, but the operator should know */
    VERDICT_FAILED,  /* no sandbox can run */
} Verdict;

typedef struct {
    const char *name;
    Verdict verdict;
    char *detail;
    char *fix; /* NULL if and only if the verdict is OK */
} Finding;

/* An array of Finding that frees its elements. */
GArray *doctor_examine(const Config *config, const Ctx *ctx);
