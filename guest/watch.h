/* The changes in a directory, from inotify. One thread uses a watch at a time. */
#pragma once

#include "util.h"
#include "wire/guest.h"

#define WATCH_DIRECTORIES_MAX 16384

typedef struct Watch Watch;

/* `root` is absolute. */
Watch *watch_open(const char *root, bool recursive, Error *error);
void watch_free(Watch *watch);
/* Readable while changes wait. */
int watch_fd(const Watch *watch);

/* `name` is the end of `path`, from the root on. */
typedef bool ChangeFunc(void *data, GuestChangeKind kind, const char *path, const char *name, Error *error);
/* Gives `func` the changes that wait. Fails with EOVERFLOW if the kernel has dropped some. */
bool watch_read(Watch *watch, ChangeFunc *func, void *data, Error *error);
