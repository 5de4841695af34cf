#include "upload.h"

#include "paths.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define MAX_LINKS 40

bool require_regular(mode_t mode, const char *path, Error *error)
{
    if (S_ISDIR(mode))
        return fail(error, EISDIR, "%s is a directory", path);
    return S_ISREG(mode) || fail(error, EINVAL, "%s is not a regular file", path);
}

bool link_over(int source_dir_fd, const char *source, int dir_fd, const char *name)
{
    if (linkat(source_dir_fd, source, dir_fd, name, AT_EMPTY_PATH) == 0)
        return true;
    if (errno != EEXIST)
        return false;
    char temporary[48];
    snprintf(temporary, sizeof temporary, ".berth-%x-%lx", gettid(), wall_us());
    if (linkat(source_dir_fd, source, dir_fd, temporary, AT_EMPTY_PATH) < 0)
        return false;
    bool renamed = renameat(dir_fd, temporary, dir_fd, name) == 0;
    int saved = errno;
    /* Even a rename that succeeds leaves it, if both names were already one file. */
    unlinkat(dir_fd, temporary, 0);
    errno = saved;
    return renamed;
}

static bool follow_links(char *path)
{
    char target[PATH_MAX], parent[PATH_MAX];
    for (int i = 0; i < MAX_LINKS; i++) {
        ssize_t length = readlink(path, target, sizeof target - 1);
        if (length < 0)
            return errno == EINVAL || errno == ENOENT;
        target[length] = '\0';
        path_parent(parent, path);
        if (!format_path(path, "%s/%s", target[0] == '/' ? "" : parent, target + (target[0] == '/')))
            return false;
    }
    errno = ELOOP;
    return false;
}

/* In the nearest directory that exists, which is on the file system that the missing ones will be on. */
static int open_nameless(const char *path)
{
    char directory[PATH_MAX];
    for (path_parent(directory, path);; path_parent(directory, directory)) {
        int fd = open(directory, O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600);
        if (fd >= 0 || errno != ENOENT || strcmp(directory, "/") == 0)
            return fd;
    }
}

bool upload_begin(Upload *upload, const char *path, const User *user, Error *error)
{
    *upload = (Upload){ .fd = -1, .mode = 0644, .uid = user->uid, .gid = user->gid };
    if (!format_path(upload->path, "%s", path) || !follow_links(upload->path))
        return fail_errno(error, "cannot write %s", path);
    struct statx old;
    if (statx(AT_FDCWD, path, 0, STATX_BASIC_STATS, &old) == 0) {
        if (!require_regular(old.stx_mode, path, error))
            return false;
        upload->mode = old.stx_mode & ALLPERMS;
        upload->uid = old.stx_uid;
        upload->gid = old.stx_gid;
        upload->in_place = old.stx_attributes & STATX_ATTR_MOUNT_ROOT;
    }
    if (!upload->in_place) {
        upload->fd = open_nameless(upload->path);
        /* /proc says EACCES, even to root. */
        upload->in_place = upload->fd < 0 && (errno == EOPNOTSUPP || errno == EACCES);
    }
    if (upload->in_place)
        upload->fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_NONBLOCK | O_NOCTTY | O_CLOEXEC, 0600);
    return upload->fd >= 0 || fail_errno(error, "cannot write %s", path);
}

bool upload_begin_in_place(Upload *upload, const char *path, const User *user, Error *error)
{
    *upload = (Upload){ .fd = -1, .in_place = true, .labelled = true };
    struct stat old;
    if (stat(path, &old) == 0 && !require_regular(old.st_mode, path, error))
        return false;
    if (format_path(upload->path, "%s", path) && make_parents(path, user->uid, user->gid))
        upload->fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_NONBLOCK | O_NOCTTY | O_CLOEXEC, 0644);
    return (upload->fd >= 0 && (fchown(upload->fd, user->uid, user->gid) == 0 || errno == EPERM)) ||
           fail_errno(error, "cannot write %s", path);
}

static bool publish(const Upload *upload, const User *user)
{
    char parent[PATH_MAX];
    path_parent(parent, upload->path);
    auto_close int dir_fd = open(parent, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (dir_fd < 0 && make_directories(parent, user->uid, user->gid))
        dir_fd = open(parent, O_PATH | O_DIRECTORY | O_CLOEXEC);
    return dir_fd >= 0 && link_over(upload->fd, "", dir_fd, basename(upload->path));
}

bool upload_commit(Upload *upload, const User *user, struct stat *status, Error *error)
{
    bool labelled = upload->labelled || (fchown(upload->fd, upload->uid, upload->gid) == 0 &&
                                         fchmod(upload->fd, upload->mode) == 0);
    /* Not every file system that is written in place has owners and modes. */
    if ((!upload->in_place && (!labelled || !publish(upload, user))) || fstat(upload->fd, status) < 0)
        return fail_errno(error, "cannot write %s", upload->path);
    return true;
}

void upload_clear(Upload *upload)
{
    close_fd(&upload->fd);
}
