/* Writes a file all or nothing: it has no name until it is whole, so a failure leaves nothing behind. */
#pragma once

#include "passwd.h"

#include <sys/stat.h>

typedef struct {
    int fd;
    mode_t mode; /* those of the file that it replaces, or 0644 and the user */
    uid_t uid;
    gid_t gid;
    bool in_place; /* a mount point, or a file of /proc or /sys, cannot be replaced */
    bool labelled; /* it has its owner and mode already */
    char path[PATH_MAX];
} Upload;

/* Follows symbolic links, even one whose target is missing. */
bool upload_begin(Upload *upload, const char *path, const User *user, Error *error);
/* Or writes into the file itself, as a shell's > does, having made its parents and given it to the user. */
bool upload_begin_in_place(Upload *upload, const char *path, const User *user, Error *error);
/* Makes the missing parents, for `user`, and gives the file its name. */
bool upload_commit(Upload *upload, const User *user, struct stat *status, Error *error);
void upload_clear(Upload *upload);

/* Links `source` as linkat() would, but in place of any file that has the name. Sets errno. */
bool link_over(int source_dir_fd, const char *source, int dir_fd, const char *name);
/* Fails with EISDIR or EINVAL. */
bool require_regular(mode_t mode, const char *path, Error *error);
