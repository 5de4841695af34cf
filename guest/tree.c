#include "tree.h"

#include "describe.h"
#include "files.h"
#include "paths.h"
#include "upload.h"
#include "walk.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Sockets, FIFOs and devices are left out. */
static bool send_member(const WalkEntry *entry, void *connection, Error *error)
{
    struct stat status = entry->status;
    if (S_ISDIR(status.st_mode) || S_ISLNK(status.st_mode))
        return describe_file(connection, entry->dir_fd, entry->name, entry->relative, &status, error);
    if (!S_ISREG(status.st_mode))
        return true;
    auto_close int fd =
        openat(entry->dir_fd, entry->name, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (fd < 0 || fstat(fd, &status) < 0)
        return errno == ENOENT || fail_errno(error, "cannot read %s", entry->path);
    return !S_ISREG(status.st_mode) ||
           (describe_file(connection, entry->dir_fd, entry->name, entry->relative, &status, error) &&
            file_send_data(connection, fd, (uint64_t)status.st_size, entry->path, error));
}

bool call_tree_read(Connection *connection, const Frame *frame, Error *error)
{
    FileCall call;
    if (!file_call_decode(&call, frame, error))
        return false;
    struct stat status;
    if (stat(call.path, &status) < 0)
        return fail_errno(error, "cannot read %s", call.path);
    if (!S_ISDIR(status.st_mode))
        return fail(error, ENOTDIR, "%s is not a directory", call.path);
    Walk how = { .before = send_member,
                 .data = connection,
                 .device = call.request.flags & GUEST_FILE_AS_LAYER ? status.st_dev : 0 };
    return describe_file(connection, AT_FDCWD, call.path, ".", &status, error) &&
           walk(call.path, &how, error) && connection_send_ok(connection, error);
}

/* Writing into a directory changes its time, so that is set once the stream has moved on from it. */
typedef struct {
    size_t length; /* of its path, which is a prefix of Unpacker.deepest */
    int64_t modified_us;
} OpenDirectory;

/* Paths here are relative to the root, and start with "./", or are ".". */
typedef struct {
    const FileCall *call;
    uint32_t flags; /* the request's */
    int root_fd;
    bool root_is_new;
    size_t depth;
    OpenDirectory open[WALK_MAX_DEPTH + 1];
    char deepest[PATH_MAX];

    char path[PATH_MAX]; /* of the present member */
    GuestEntry entry;
    int parent_fd;
    int file_fd; /* nameless until all its data has come */
} Unpacker;

static void unpacker_clear(Unpacker *unpacker)
{
    close_fd(&unpacker->root_fd);
    close_fd(&unpacker->parent_fd);
    close_fd(&unpacker->file_fd);
}

static bool fail_member(const Unpacker *unpacker, Error *error)
{
    if (errno == EXDEV)
        return fail(error, EINVAL, "%s leads out of %s", unpacker->path, unpacker->call->path);
    const char *root = unpacker->call->path;
    return fail_errno(error, "cannot write %s%s", root[1] ? root : "", unpacker->path + 1);
}

/* The agent is root and the tree may hold any link, so the kernel is told to keep every lookup inside. */
static int open_beneath(const Unpacker *unpacker, const char *path, int flags)
{
    struct open_how how = { .flags = (unsigned)flags | O_CLOEXEC,
                            .resolve =
                                unpacker->flags & GUEST_FILE_AS_LAYER ? RESOLVE_IN_ROOT : RESOLVE_BENEATH };
    long fd;
    do /* A rename anywhere makes the kernel unsure of "..". */
        fd = syscall(SYS_openat2, unpacker->root_fd, path, &how, sizeof how);
    while (fd < 0 && errno == EAGAIN);
    return (int)fd;
}

static bool give_to_user(const Unpacker *unpacker, int dir_fd, const char *name)
{
    const User *user = &unpacker->call->user;
    return fchownat(dir_fd, name, user->uid, user->gid, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH) == 0;
}

static bool give_to_owner(const Unpacker *unpacker, int dir_fd, const char *name)
{
    if (!(unpacker->flags & GUEST_FILE_KEEP_OWNERS))
        return give_to_user(unpacker, dir_fd, name);
    return fchownat(dir_fd, name, unpacker->entry.uid, unpacker->entry.gid,
                    AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH) == 0;
}

static bool set_time(int dir_fd, const char *name, int64_t modified_us)
{
    int64_t fraction = (modified_us % 1000000 + 1000000) % 1000000;
    time_t seconds = modified_us / 1000000 - (modified_us % 1000000 < 0);
    struct timespec times[] = { { .tv_nsec = UTIME_OMIT }, { seconds, fraction * 1000 } };
    return utimensat(dir_fd, name, times, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH) == 0;
}

/* Archives need not list their directories. */
static int open_parent(const Unpacker *unpacker)
{
    char path[PATH_MAX];
    path_parent(path, unpacker->path);
    int fd = open_beneath(unpacker, path, O_PATH | O_DIRECTORY);
    if (fd >= 0 || errno != ENOENT)
        return fd;

    stpcpy(path, unpacker->path);
    fd = open_beneath(unpacker, ".", O_PATH | O_DIRECTORY);
    for (char *name = path + 2, *slash; fd >= 0 && (slash = strchr(name, '/')); name = slash + 1) {
        auto_close int above = fd;
        *slash = '\0';
        bool ok = mkdirat(above, name, 0755) == 0 ? give_to_user(unpacker, above, name) : errno == EEXIST;
        fd = ok ? open_beneath(unpacker, path, O_PATH | O_DIRECTORY) : -1;
        *slash = '/';
    }
    return fd;
}

/* Sets the times of the open directories that do not hold `path`. */
static void leave_directories(Unpacker *unpacker, const char *path)
{
    for (; unpacker->depth > 0; unpacker->depth--) {
        const OpenDirectory *top = &unpacker->open[unpacker->depth - 1];
        if (strncmp(path, unpacker->deepest, top->length) == 0 && path[top->length] == '/')
            return;
        unpacker->deepest[top->length] = '\0';
        auto_close int fd = open_beneath(unpacker, unpacker->deepest, O_PATH | O_DIRECTORY);
        if (fd >= 0)
            set_time(fd, "", top->modified_us);
    }
}

static bool enter_directory(Unpacker *unpacker, int fd)
{
    errno = ENAMETOOLONG;
    if (unpacker->depth == COUNT_OF(unpacker->open) || fchmod(fd, unpacker->entry.mode & ALLPERMS) < 0)
        return false;
    size_t length = (size_t)(stpcpy(unpacker->deepest, unpacker->path) - unpacker->deepest);
    unpacker->open[unpacker->depth++] = (OpenDirectory){ length, unpacker->entry.modified_us };
    return true;
}

/* A directory that is there, or a link to one inside the root, is kept. Anything else is replaced. */
static bool write_directory(Unpacker *unpacker, const char *name)
{
    auto_close int fd = open_beneath(unpacker, unpacker->path, O_RDONLY | O_DIRECTORY);
    if (fd < 0) {
        unlinkat(unpacker->parent_fd, name, 0);
        if (mkdirat(unpacker->parent_fd, name, 0700) < 0 ||
            !give_to_user(unpacker, unpacker->parent_fd, name))
            return false;
        fd = open_beneath(unpacker, unpacker->path, O_RDONLY | O_DIRECTORY);
    }
    return fd >= 0 && (!(unpacker->flags & GUEST_FILE_AS_LAYER) || give_to_owner(unpacker, fd, "")) &&
           enter_directory(unpacker, fd);
}

static bool write_symlink(const Unpacker *unpacker, const char *name)
{
    int dir_fd = unpacker->parent_fd;
    return (unlinkat(dir_fd, name, 0) == 0 || errno == ENOENT) &&
           symlinkat(unpacker->entry.link_target, dir_fd, name) == 0 &&
           give_to_owner(unpacker, dir_fd, name) && set_time(dir_fd, name, unpacker->entry.modified_us);
}

static bool write_hard_link(const Unpacker *unpacker, const char *name)
{
    auto_close int source = open_beneath(unpacker, unpacker->entry.link_target, O_PATH | O_NOFOLLOW);
    return source >= 0 && link_over(source, "", unpacker->parent_fd, name);
}

static bool write_member(Unpacker *unpacker)
{
    mode_t mode = unpacker->entry.mode;
    /* Unpacking into /tmp must not give /tmp the mode of the directory that was packed. */
    if (strcmp(unpacker->path, ".") == 0) {
        errno = EISDIR;
        return S_ISDIR(mode) && (!unpacker->root_is_new || enter_directory(unpacker, unpacker->root_fd));
    }
    close_fd(&unpacker->parent_fd);
    unpacker->parent_fd = open_parent(unpacker);
    if (unpacker->parent_fd < 0)
        return false;
    const char *name = basename(unpacker->path);
    if (S_ISDIR(mode))
        return write_directory(unpacker, name);
    if (S_ISLNK(mode))
        return write_symlink(unpacker, name);
    if (*unpacker->entry.link_target)
        return write_hard_link(unpacker, name);
    unpacker->file_fd = openat(unpacker->parent_fd, ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, 0600);
    return unpacker->file_fd >= 0;
}

static bool climbs(const char *path)
{
    for (const char *dots = strstr(path, ".."); dots; dots = strstr(dots + 1, ".."))
        if ((dots == path || dots[-1] == '/') && (dots[2] == '/' || dots[2] == '\0'))
            return true;
    return false;
}

static bool begin_member(Unpacker *unpacker, const Frame *frame, Error *error)
{
    const GuestEntry *entry = &unpacker->entry;
    if (!request_decode(frame, guest_entry_codec, &unpacker->entry, error))
        return false;
    if (entry->path[0] == '/' || climbs(entry->path))
        return fail(error, EINVAL, "%s leads out of %s", entry->path, unpacker->call->path);
    if (!S_ISREG(entry->mode) && !S_ISDIR(entry->mode) && !S_ISLNK(entry->mode))
        return fail(error, EINVAL, "%s is not a file, a directory or a link", entry->path);
    char plain[PATH_MAX];
    if (!format_path(unpacker->path, "/%s", entry->path) || !path_resolve(plain, "/", unpacker->path) ||
        !format_path(unpacker->path, ".%s", plain[1] ? plain : ""))
        return fail_errno(error, "cannot write %s", entry->path);
    leave_directories(unpacker, unpacker->path);
    return write_member(unpacker) || fail_member(unpacker, error);
}

static bool finish_file(Unpacker *unpacker, Error *error)
{
    auto_close int fd = steal_fd(&unpacker->file_fd);
    return fd < 0 ||
           (give_to_owner(unpacker, fd, "") && fchmod(fd, unpacker->entry.mode & ALLPERMS) == 0 &&
            set_time(fd, "", unpacker->entry.modified_us) &&
            link_over(fd, "", unpacker->parent_fd, basename(unpacker->path))) ||
           fail_member(unpacker, error);
}

static bool unpack(Connection *connection, Unpacker *unpacker, Error *error)
{
    Frame frame;
    while (connection_receive(connection, &frame, error)) {
        if (frame.type == GUEST_END)
            return finish_file(unpacker, error);
        if (frame.type == GUEST_ENTRY) {
            if (!finish_file(unpacker, error) || !begin_member(unpacker, &frame, error))
                return false;
        } else if (frame.type != GUEST_DATA || unpacker->file_fd < 0) {
            return fail(error, EPROTO, "a frame of type %u is out of place in a tree", frame.type);
        } else if (!write_all(unpacker->file_fd, frame.body.data, frame.body.size)) {
            return fail_member(unpacker, error);
        }
    }
    return false;
}

bool call_tree_write(Connection *connection, const Frame *frame, Error *error)
{
    FileCall call;
    if (!file_call_decode(&call, frame, error))
        return false;
    __attribute__((cleanup(unpacker_clear)))
    Unpacker unpacker = { &call, call.request.flags, .root_fd = -1, .parent_fd = -1, .file_fd = -1 };
    unpacker.root_is_new = access(call.path, F_OK) < 0;
    if (make_directories(call.path, call.user.uid, call.user.gid))
        unpacker.root_fd = open(call.path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (unpacker.root_fd < 0)
        return fail_errno(error, "cannot write into %s", call.path);
    if (!unpack(connection, &unpacker, error))
        return false;
    leave_directories(&unpacker, "");
    return connection_send_ok(connection, error);
}
