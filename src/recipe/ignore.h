/* The rules of a .dockerignore file. Paths are clean (paths.h), and relative to the context. */
#pragma once

#include "base/error.h"

typedef struct Ignore Ignore;

/* Fails with INVALID, naming the line. */
Ignore *ignore_parse(GBytes *contents, GError **error);
void ignore_free(Ignore *ignore);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(Ignore, ignore_free)

/* The last rule that matches the path, or a directory above it, decides. */
bool ignore_excludes(const Ignore *ignore, const char *path);
/* Whether an exception could bring back something below this directory. */
bool ignore_may_include_below(const Ignore *ignore, const char *directory);
