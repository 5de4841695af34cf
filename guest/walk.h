/* Visits a directory's descendants, depth first. Follows a symbolic link at the root and nowhere else. */
#pragma once

#include "util.h"

#include <sys/stat.h>

#define WALK_MAX_DEPTH 256

typedef struct {
    int dir_fd;
    const char *name;     /* in dir_fd */
    const char *path;     /* the root's path, then `relative` */
    const char *relative; /* to the root */
    struct stat status;
} WalkEntry;

typedef bool WalkFunc(const WalkEntry *entry, void *data, Error *error);

typedef struct {
    uint32_t max_depth; /* 1 is the root's own entries; 0 is all */
    bool sorted;        /* by name; this holds the names in memory, so it fails on a vast directory */
    WalkFunc *before;   /* an entry's children; may be NULL */
    WalkFunc *after;    /* likewise */
    void *data;
    dev_t device; /* unless it is 0, what is on any other is passed over */
} Walk;

/* Skips what vanishes meanwhile. Fails beyond WALK_MAX_DEPTH or PATH_MAX, and when a WalkFunc does. */
bool walk(const char *root, const Walk *how, Error *error);
