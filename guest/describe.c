#include "describe.h"

#include "account.h"

#include <fcntl.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

/* `target` has PATH_MAX bytes. */
static GuestEntry entry_of(int dir_fd, const char *name, const char *path, const struct stat *status,
                           char *target)
{
    ssize_t length = S_ISLNK(status->st_mode) ? readlinkat(dir_fd, name, target, PATH_MAX - 1) : 0;
    target[MAX(length, 0)] = '\0';
    /* A tmpfs takes times that do not fit in microseconds. */
    int64_t seconds = CLAMP_TO(status->st_mtim.tv_sec, INT64_MIN / 2000000, INT64_MAX / 2000000);
    return (GuestEntry){
        .path = path,
        .mode = status->st_mode,
        .uid = status->st_uid,
        .gid = status->st_gid,
        .size_bytes = (uint64_t)status->st_size,
        .modified_us = seconds * 1000000 + status->st_mtim.tv_nsec / 1000,
        .link_target = target,
    };
}

bool describe_file(Connection *connection, int dir_fd, const char *name, const char *path,
                   const struct stat *status, Error *error)
{
    char target[PATH_MAX];
    GuestEntry entry = entry_of(dir_fd, name, path, status, target);
    return connection_send(connection, GUEST_ENTRY, guest_entry_codec, &entry, error);
}

/* Leaves out what is not text, and what does not fit. */
static StringList read_attributes(const char *path, const char *prefix, char *out, size_t capacity)
{
    char names[GUEST_ATTRIBUTES_MAX_BYTES];
    ssize_t names_size = *prefix ? listxattr(path, names, sizeof names) : 0;
    size_t used = 0;
    for (const char *name = names; name < names + names_size; name += strlen(name) + 1) {
        if (strncmp(name, prefix, strlen(prefix)) != 0 || used + strlen(name) + 3 > capacity)
            continue;
        char *value = stpcpy(stpcpy(out + used, name + strlen(prefix)), "=");
        ssize_t size = getxattr(path, name, value, (size_t)(out + capacity - value) - 1);
        if (size < 0 || memchr(value, '\0', (size_t)size))
            continue;
        value[size] = '\0';
        used = (size_t)(value + size + 1 - out);
    }
    return (StringList){ out, (uint32_t)used };
}

bool describe_as_asked(Connection *connection, const GuestFileRequest *request, const char *path,
                       const struct stat *status, Error *error)
{
    if (!(request->flags & GUEST_FILE_DETAILS))
        return describe_file(connection, AT_FDCWD, path, path, status, error);
    char target[PATH_MAX], resolved[PATH_MAX], attributes[GUEST_ATTRIBUTES_MAX_BYTES];
    GuestEntry entry = entry_of(AT_FDCWD, path, path, status, target);
    AccountName owner = account_user_name(status->st_uid), group = account_group_name(status->st_gid);
    entry.owner = owner.text;
    entry.group = group.text;
    entry.attributes = read_attributes(path, request->attribute_prefix, attributes, sizeof attributes);
    struct stat followed;
    if (S_ISLNK(status->st_mode) && realpath(path, resolved) && stat(resolved, &followed) == 0) {
        entry.resolved_path = resolved;
        entry.resolved_mode = followed.st_mode;
    }
    return connection_send(connection, GUEST_ENTRY, guest_entry_codec, &entry, error);
}
