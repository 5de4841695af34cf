/* What the audit log keeps of a request and of its answer. Only the fields that are named here keep their
 * text, so a secret in a field that is added later stays out. */
#pragma once

#include "base/cleanup.h"
#include "http/url.h"

/* Of one entry's detail, as JSON. */
#define DIGEST_MAX_BYTES (16 * 1024L)

/* `body` may be NULL. */
json_t *digest_request(const UrlQuery *query, json_t *body);
/* Adds the ids and exit statuses in an answer to the object `result`. */
void digest_answer(const json_t *answer, json_t *result);
