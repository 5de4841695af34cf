/* How the native API words an error. */
#pragma once

#include "base/cleanup.h"
#include "base/error.h"

typedef struct {
    int status;
    const char *code;
    bool retryable;
    const char *reason; /* the detail of that name, or NULL */
} ErrorWording;

const ErrorWording *error_wording(const GError *error);

/* {"code", "message", "request_id", "retryable", "details"} */
json_t *error_json(const GError *error, const char *request_id);
/* {"error": {"code", "message", "retryable"}}, the shape under /sessions and in a fork's results. */
json_t *error_nested_json(const GError *error);
/* The `details` of error_json() alone. */
json_t *error_details_json(const GError *error);
