#include "cli/extract.h"

#include "base/cleanup.h"
#include "base/uuid.h"
#include "cli/transfer.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

static int open_directory(int parent_fd, const char *name, GError **error)
{
    int fd = openat(parent_fd, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0 && errno == ENOTDIR)
        fail(error, BERTH_ERROR_CONFLICT, "%s is a file or a symbolic link, where a directory is needed",
             name);
    else if (fd < 0)
        fail_errno(error, "cannot open the directory %s", name);
    return fd;
}

/* The owner keeps the right to fill it, and to remove it afterwards. */
int extract_directory(int parent_fd, const char *name, uint32_t mode, GError **error)
{
    if (mkdirat(parent_fd, name, (mode & ACCESSPERMS) | S_IRWXU) == 0 || errno == EEXIST)
        return open_directory(parent_fd, name, error);
    fail_errno(error, "cannot create the directory %s", name);
    return -1;
}

/* The directory that holds `path`, or -1. *name is the path's last part. */
static int open_parent(int root_fd, const char *path, const char **name, GError **error)
{
    int fd = open_directory(root_fd, ".", error);
    for (const char *slash; fd >= 0 && (slash = strchr(path, '/')); path = slash + 1) {
        auto_fd int parent_fd = fd;
        g_autofree char *part = g_strndup(path, (size_t)(slash - path));
        fd = open_directory(parent_fd, part, error);
    }
    *name = path;
    return fd;
}

static IdText draft_name(void)
{
    Uuid id = uuid_random();
    return id_format(".berth-", &id);
}

static bool put_in_place(int parent_fd, const char *draft, const char *name, GError **error)
{
    bool placed =
        renameat(parent_fd, draft, parent_fd, name) == 0 || fail_errno(error, "cannot replace %s", name);
    /* A rename also leaves it if both names are links to one file. */
    unlinkat(parent_fd, draft, 0);
    return placed;
}

static bool fill(int fd, const GuestEntry *entry, const Ctx *ctx, ByteSource contents, GError **error)
{
    struct timespec times[] = { { .tv_nsec = UTIME_OMIT }, { .tv_sec = entry->modified_us / US_PER_SECOND } };
    return transfer_all(ctx, contents, transfer_sink(&fd), error) &&
           (futimens(fd, times) == 0 || fail_errno(error, "cannot set the file's time"));
}

bool extract_file(int parent_fd, const char *name, const GuestEntry *entry, const Ctx *ctx,
                  ByteSource contents, GError **error)
{
    IdText draft = draft_name();
    auto_fd int fd =
        openat(parent_fd, draft.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, entry->mode & ACCESSPERMS);
    if (fd < 0)
        return fail_errno(error, "cannot create %s", name);
    if (fill(fd, entry, ctx, contents, error))
        return put_in_place(parent_fd, draft.text, name, error);
    unlinkat(parent_fd, draft.text, 0);
    return false;
}

static bool extract_symbolic_link(int parent_fd, const char *name, const char *target, GError **error)
{
    IdText draft = draft_name();
    if (symlinkat(target, parent_fd, draft.text) < 0)
        return fail_errno(error, "cannot create the link");
    return put_in_place(parent_fd, draft.text, name, error);
}

static bool extract_hard_link(int root_fd, int parent_fd, const char *name, const char *source,
                              GError **error)
{
    const char *source_name;
    auto_fd int source_fd = open_parent(root_fd, source, &source_name, error);
    if (source_fd < 0)
        return false;
    IdText draft = draft_name();
    if (linkat(source_fd, source_name, parent_fd, draft.text, 0) < 0)
        return fail_errno(error, "cannot link to %s", source);
    return put_in_place(parent_fd, draft.text, name, error);
}

static bool extract_member(int root_fd, const GuestEntry *entry, const Ctx *ctx, ByteSource contents,
                           GError **error)
{
    const char *name;
    auto_fd int parent_fd = open_parent(root_fd, entry->path, &name, error);
    if (parent_fd < 0)
        return false;
    if (S_ISDIR(entry->mode)) {
        auto_fd int fd = extract_directory(parent_fd, name, entry->mode, error);
        return fd >= 0;
    }
    if (S_ISLNK(entry->mode))
        return extract_symbolic_link(parent_fd, name, entry->link_target, error);
    if (*entry->link_target)
        return extract_hard_link(root_fd, parent_fd, name, entry->link_target, error);
    return extract_file(parent_fd, name, entry, ctx, contents, error);
}

bool extract_tree(int root_fd, const Ctx *ctx, ByteSource archive, GError **error)
{
    g_autoptr(TarReader) reader = tar_reader_new(ctx, archive, error);
    const GuestEntry *entry;
    while (reader && tar_reader_next(reader, &entry, error)) {
        if (!entry)
            return true;
        if (!extract_member(root_fd, entry, ctx, tar_reader_contents(reader), error))
            return fail_prefix(error, "%s", entry->path);
    }
    return false;
}
