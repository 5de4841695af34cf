/* Paths and patterns in a COPY. A clean path has no empty, "." or ".." part and no slash at either end, and
 * the root is "". */
#pragma once

#include "base/error.h"

/* `path` from `directory`, unless it is absolute. ".." stops at the root. */
char *path_clean(const char *directory, const char *path);
/* Of two clean paths. */
char *path_join(const char *first, const char *second);

bool pattern_has_wildcard(const char *pattern);
/* For one part of a path. A name that is spelled like the pattern matches too. */
bool pattern_matches_part(const char *pattern, const char *name);
/* If a clean pattern matches the clean path or a directory above it, what lies below the match: "" for the
 * path itself. Otherwise NULL. */
const char *pattern_match(const char *pattern, const char *path);
