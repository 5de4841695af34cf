/* Whether a request's path lies within a credential's prefix, however the origin may read that path. */
#pragma once

#include "base/error.h"

/* Fails with INVALID for a path that an origin could resolve to somewhere else: one with a dot segment in
 * any spelling, a backslash, a control byte, or two layers of percent-encoding. It has no query. */
bool request_path_check(const char *path, GError **error);

typedef enum {
    PATH_OUTSIDE,
    PATH_WITHIN,
    PATH_UNCLEAR, /* within as some origins read it, and outside as others do */
} PathMatch;

/* By whole segments. Both have passed request_path_check(), and a NULL prefix covers all. */
PathMatch request_path_match(const char *prefix, const char *path);
