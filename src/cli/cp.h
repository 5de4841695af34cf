/* The two directions of `berth cp`. A host path of "-" is a tar stream. */
#pragma once

#include "cli/remote.h"
#include "wire/guest.h"

typedef struct {
    Remote *remote;
    const Ctx *ctx;
    const char *sandbox_id;
    const char *user; /* or NULL */
} Copy;

bool copy_in(const Copy *copy, const char *host_path, const char *guest_path, GError **error);
bool copy_out(const Copy *copy, const char *guest_path, const char *host_path, GError **error);

/* For those two. */

/* Describes what the path leads to, through any symbolic links, and returns the path of that. The entry's
 * strings are NULL. Fails with NOT_FOUND. */
char *copy_stat(const Copy *copy, const char *guest_path, GuestEntry *entry, GError **error);
/* The target of a request for its contents. More parameters can be appended. */
GString *copy_target(const Copy *copy, const char *guest_path, bool as_tar);
/* The name that a source gets inside a directory, or NULL if it stands for its contents, as "dir/." does. */
char *copy_source_name(const char *path);
