/* Paths. Every buffer here has PATH_MAX bytes, and a failure sets errno. */
#pragma once

#include "util.h"

/* Makes `path` absolute: `~` and relative paths start at `home`. Takes out ".", ".." and spare slashes by
 * their spelling, as a shell's cd does. */
bool path_resolve(char *resolved, const char *home, const char *path);
/* The directory that holds an absolute path. The two may be the same buffer. */
void path_parent(char *parent, const char *path);

/* Like mkdir -p. Directories that it makes have mode 0755 and this owner. */
bool make_directories(const char *path, uid_t uid, gid_t gid);
/* The same for all but the last component. */
bool make_parents(const char *path, uid_t uid, gid_t gid);
