#include "files.h"

#include "account.h"
#include "describe.h"
#include "paths.h"
#include "upload.h"
#include "walk.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

bool file_call_decode(FileCall *call, const Frame *frame, Error *error)
{
    return request_decode(frame, guest_file_request_codec, &call->request, error) &&
           account_find(call->request.user, &call->user, error) &&
           account_resolve(&call->user, call->request.path, call->path, error);
}

bool file_send_data(Connection *connection, int fd, uint64_t length, const char *path, Error *error)
{
    auto_free uint8_t *buffer = malloc(GUEST_CHUNK_BYTES);
    while (length > 0) {
        ssize_t size = buffer ? read(fd, buffer, MIN(length, GUEST_CHUNK_BYTES)) : -1;
        if (size == 0 || (size < 0 && errno == EAGAIN))
            break;
        if (size < 0)
            return fail_errno(error, "cannot read %s", path);
        if (!connection_send_data(connection, buffer, (size_t)size, error))
            return false;
        length -= (uint64_t)size;
    }
    return true;
}

static bool send_status(Connection *connection, const FileCall *call, const char *path, Error *error)
{
    struct stat status;
    if (lstat(path, &status) < 0)
        return fail_errno(error, "cannot examine %s", path);
    return describe_as_asked(connection, &call->request, path, &status, error);
}

bool call_file_read(Connection *connection, const Frame *frame, Error *error)
{
    FileCall call;
    if (!file_call_decode(&call, frame, error))
        return false;
    /* Looks first, since merely opening a device or a FIFO has effects. */
    struct stat status;
    auto_close int fd = -1;
    if (stat(call.path, &status) < 0)
        return fail_errno(error, "cannot read %s", call.path);
    if (!require_regular(status.st_mode, call.path, error))
        return false;
    fd = open(call.path, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
    if (fd < 0 || fstat(fd, &status) < 0)
        return fail_errno(error, "cannot read %s", call.path);

    uint64_t size = (uint64_t)status.st_size, offset = call.request.offset, length = call.request.length;
    if (call.request.flags & GUEST_FILE_FROM_END)
        offset = size - MIN(offset, size);
    /* An offset that no file can reach is past the end like any other. */
    if (offset > 0 && (offset > INT64_MAX - GUEST_CHUNK_BYTES || lseek(fd, (off_t)offset, SEEK_SET) < 0))
        length = 0;
    return require_regular(status.st_mode, call.path, error) &&
           describe_file(connection, AT_FDCWD, call.path, call.path, &status, error) &&
           file_send_data(connection, fd, length, call.path, error) && connection_send_ok(connection, error);
}

static bool replace_attributes(int fd, const FileCall *call, Error *error)
{
    const char *prefix = call->request.attribute_prefix;
    char names[GUEST_ATTRIBUTES_MAX_BYTES];
    ssize_t size = *prefix ? flistxattr(fd, names, sizeof names) : 0;
    for (const char *name = names; name < names + size; name += strlen(name) + 1)
        if (strncmp(name, prefix, strlen(prefix)) == 0)
            fremovexattr(fd, name);

    StringList list = call->request.attributes;
    for (const char *each = string_list_next(list, NULL); each; each = string_list_next(list, each)) {
        const char *equals = strchrnul(each, '='), *value = equals + (*equals != '\0');
        if (!format_path(names, "%s%.*s", prefix, (int)(equals - each), each) ||
            fsetxattr(fd, names, value, strlen(value), 0) < 0)
            return fail_errno(error, "cannot set the attributes of %s", call->path);
    }
    return true;
}

static bool receive_file(Connection *connection, const FileCall *call, struct stat *status, Error *error)
{
    __attribute__((cleanup(upload_clear))) Upload upload = { .fd = -1 };
    bool in_place = call->request.flags & GUEST_FILE_IN_PLACE;
    if (!(in_place ? upload_begin_in_place : upload_begin)(&upload, call->path, &call->user, error) ||
        !replace_attributes(upload.fd, call, error))
        return false;
    if (call->request.flags & GUEST_FILE_SET_MODE)
        upload.mode = call->request.mode & ALLPERMS;
    for (;;) {
        Slice data;
        if (!connection_receive_data(connection, &data, error))
            return false;
        if (data.size == 0)
            return upload_commit(&upload, &call->user, status, error);
        if (!write_all(upload.fd, data.data, data.size))
            return fail_errno(error, "cannot write %s", call->path);
    }
}

bool call_file_write(Connection *connection, const Frame *frame, Error *error)
{
    FileCall call;
    if (!file_call_decode(&call, frame, error))
        return false;
    if (*call.request.path && !*basename(call.request.path))
        return fail(error, EISDIR, "%s names a directory; add the file's name", call.request.path);
    struct stat status;
    return receive_file(connection, &call, &status, error) &&
           describe_file(connection, AT_FDCWD, call.path, call.path, &status, error);
}

bool call_file_stat(Connection *connection, const Frame *frame, Error *error)
{
    FileCall call;
    if (!file_call_decode(&call, frame, error))
        return false;
    if (!(call.request.flags & GUEST_FILE_FOLLOW))
        return send_status(connection, &call, call.path, error);
    struct stat status;
    if (stat(call.path, &status) < 0) {
        errno = errno == ENOTDIR ? ENOENT : errno;
        return fail_errno(error, "cannot examine %s", call.path);
    }
    return describe_file(connection, AT_FDCWD, call.path, call.path, &status, error);
}

typedef struct {
    Connection *connection;
    const GuestFileRequest *request;
} Listing;

static bool list_entry(const WalkEntry *entry, void *data, Error *error)
{
    const Listing *listing = data;
    return describe_as_asked(listing->connection, listing->request, entry->path, &entry->status, error);
}

bool call_file_list(Connection *connection, const Frame *frame, Error *error)
{
    FileCall call;
    if (!file_call_decode(&call, frame, error))
        return false;
    Walk how = { MAX(call.request.depth, 1), .sorted = true, .before = list_entry,
                 .data = &(Listing){ connection, &call.request } };
    return walk(call.path, &how, error) && connection_send_ok(connection, error);
}

bool call_file_mkdir(Connection *connection, const Frame *frame, Error *error)
{
    FileCall call;
    if (!file_call_decode(&call, frame, error))
        return false;
    const User *user = &call.user;
    bool parents = call.request.flags & GUEST_FILE_PARENTS;
    struct stat status;
    if (parents && stat(call.path, &status) == 0 && S_ISDIR(status.st_mode))
        return send_status(connection, &call, call.path, error);

    if ((parents && !make_parents(call.path, user->uid, user->gid)) || mkdir(call.path, 0700) < 0)
        return fail_errno(error, "cannot make the directory %s", call.path);
    mode_t mode = call.request.flags & GUEST_FILE_SET_MODE ? call.request.mode & ALLPERMS : 0755;
    auto_close int fd = open(call.path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0 || fchown(fd, user->uid, user->gid) < 0 || fchmod(fd, mode) < 0)
        return fail_errno(error, "cannot set the owner and mode of %s", call.path);
    return send_status(connection, &call, call.path, error);
}

static bool remove_entry(const WalkEntry *entry, void *unused, Error *error)
{
    int flags = S_ISDIR(entry->status.st_mode) ? AT_REMOVEDIR : 0;
    return unlinkat(entry->dir_fd, entry->name, flags) == 0 || errno == ENOENT ||
           fail_errno(error, "cannot remove %s", entry->path);
}

static bool is_root_directory(const struct stat *status)
{
    struct stat root;
    return stat("/", &root) == 0 && root.st_dev == status->st_dev && root.st_ino == status->st_ino;
}

bool call_file_remove(Connection *connection, const Frame *frame, Error *error)
{
    FileCall call;
    if (!file_call_decode(&call, frame, error))
        return false;
    WalkEntry top = { AT_FDCWD, call.path, call.path };
    if (lstat(call.path, &top.status) < 0)
        return fail_errno(error, "cannot remove %s", call.path);
    if (is_root_directory(&top.status))
        return fail(error, EINVAL, "the root directory cannot be removed");
    if (S_ISDIR(top.status.st_mode) && (call.request.flags & GUEST_FILE_RECURSIVE) &&
        !walk(call.path, &(Walk){ .after = remove_entry }, error))
        return false;
    return remove_entry(&top, NULL, error) && connection_send_ok(connection, error);
}

bool call_file_rename(Connection *connection, const Frame *frame, Error *error)
{
    FileCall call;
    char new_path[PATH_MAX];
    if (!file_call_decode(&call, frame, error) ||
        !account_resolve(&call.user, call.request.new_path, new_path, error))
        return false;
    struct stat status;
    bool parents = (call.request.flags & GUEST_FILE_PARENTS) && lstat(call.path, &status) == 0;
    if ((parents && !make_parents(new_path, call.user.uid, call.user.gid)) || rename(call.path, new_path) < 0)
        return fail_errno(error, "cannot rename %s to %s", call.path, new_path);
    return send_status(connection, &call, new_path, error);
}
