#include "paths.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static bool append_components(char *resolved, size_t *length, const char *path)
{
    while (*(path += strspn(path, "/"))) {
        size_t size = strcspn(path, "/");
        if (size == 2 && memcmp(path, "..", 2) == 0) {
            const char *slash = memrchr(resolved, '/', *length);
            *length = slash ? (size_t)(slash - resolved) : 0;
        } else if (size != 1 || path[0] != '.') {
            if (*length + size + 2 > PATH_MAX) {
                errno = ENAMETOOLONG;
                return false;
            }
            resolved[*length] = '/';
            memcpy(resolved + *length + 1, path, size);
            *length += size + 1;
        }
        path += size;
    }
    return true;
}

bool path_resolve(char *resolved, const char *home, const char *path)
{
    bool tilde = path[0] == '~' && (path[1] == '/' || path[1] == '\0');
    size_t length = 0;
    if ((path[0] != '/' && !append_components(resolved, &length, home)) ||
        !append_components(resolved, &length, path + tilde))
        return false;
    stpcpy(resolved + length, length > 0 ? "" : "/");
    return true;
}

void path_parent(char *parent, const char *path)
{
    size_t length = MAX(strrchr(path, '/') - path, 1);
    memmove(parent, path, length);
    parent[length] = '\0';
}

static bool ensure_directory(const char *path, uid_t uid, gid_t gid)
{
    if (mkdir(path, 0755) == 0)
        return lchown(path, uid, gid) == 0;
    struct stat status;
    if (errno != EEXIST || stat(path, &status) < 0)
        return false;
    errno = ENOTDIR;
    return S_ISDIR(status.st_mode);
}

bool make_parents(const char *path, uid_t uid, gid_t gid)
{
    char prefix[PATH_MAX];
    if (!format_path(prefix, "%s", path))
        return false;
    for (char *slash = prefix; (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        if (!ensure_directory(prefix, uid, gid))
            return false;
        *slash = '/';
    }
    return true;
}

bool make_directories(const char *path, uid_t uid, gid_t gid)
{
    return make_parents(path, uid, gid) && ensure_directory(path, uid, gid);
}
