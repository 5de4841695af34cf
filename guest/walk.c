#include "walk.h"

#include <dirent.h>
#include <fcntl.h>
#include <string.h>

#define SORTED_MAX_NAMES 200000

typedef struct {
    const Walk *how;
    size_t root_length; /* with its slash */
    size_t names_held;
    char path[PATH_MAX];
} Walker;

typedef struct {
    char **names;
    size_t count;
} Names;

static bool walk_directory(Walker *walker, int parent_fd, const char *name, uint32_t depth, Error *error);

/* NULL at the end, with errno 0, and on failure. */
static const char *next_name(DIR *dir)
{
    errno = 0;
    for (const struct dirent *entry; (entry = readdir(dir));)
        if (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0)
            return entry->d_name;
    return NULL;
}

static bool visit(Walker *walker, int dir_fd, const char *name, uint32_t depth, Error *error)
{
    const Walk *how = walker->how;
    WalkEntry entry = { dir_fd, name, walker->path, walker->path + walker->root_length };
    size_t length = strlen(walker->path);
    if (length + strlen(name) + 2 > PATH_MAX || depth > WALK_MAX_DEPTH)
        return fail(error, ENAMETOOLONG, "a tree may have %d levels and paths of %d bytes, but there is %s",
                    WALK_MAX_DEPTH, PATH_MAX - 1, walker->path);
    if (fstatat(dir_fd, name, &entry.status, AT_SYMLINK_NOFOLLOW) < 0)
        return errno == ENOENT || fail_errno(error, "cannot examine %s in %s", name, walker->path);
    if (how->device && entry.status.st_dev != how->device)
        return true;

    stpcpy(stpcpy(walker->path + length, length > 1 ? "/" : ""), name);
    bool descend = S_ISDIR(entry.status.st_mode) && depth != how->max_depth;
    bool ok = (!how->before || how->before(&entry, how->data, error)) &&
              (!descend || walk_directory(walker, dir_fd, name, depth + 1, error)) &&
              (!how->after || how->after(&entry, how->data, error));
    walker->path[length] = '\0';
    return ok;
}

static bool visit_unsorted(Walker *walker, DIR *dir, uint32_t depth, Error *error)
{
    for (const char *name; (name = next_name(dir));)
        if (!visit(walker, dirfd(dir), name, depth, error))
            return false;
    return errno == 0 || fail_errno(error, "cannot list %s", walker->path);
}

static bool collect_names(Walker *walker, DIR *dir, Names *list, Error *error)
{
    size_t capacity = 0;
    for (const char *name; (name = next_name(dir));) {
        if (walker->names_held == SORTED_MAX_NAMES)
            return fail(error, E2BIG, "cannot list %s: it has more than %d entries", walker->path,
                        SORTED_MAX_NAMES);
        if (list->count == capacity) {
            capacity = 2 * capacity + 64;
            char **grown = reallocarray(list->names, capacity, sizeof *grown);
            if (!grown)
                break;
            list->names = grown;
        }
        list->names[list->count] = strdup(name);
        if (!list->names[list->count])
            break;
        list->count++;
        walker->names_held++;
    }
    return errno == 0 || fail_errno(error, "cannot list %s", walker->path);
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

static bool visit_sorted(Walker *walker, DIR *dir, uint32_t depth, Error *error)
{
    Names list = { 0 };
    bool ok = collect_names(walker, dir, &list, error);
    if (ok && list.count > 0)
        qsort(list.names, list.count, sizeof *list.names, compare_names);
    for (size_t i = 0; i < list.count; i++) {
        ok = ok && visit(walker, dirfd(dir), list.names[i], depth, error);
        free(list.names[i]);
        walker->names_held--;
    }
    free(list.names);
    return ok;
}

static bool walk_directory(Walker *walker, int parent_fd, const char *name, uint32_t depth, Error *error)
{
    bool is_root = depth == 1;
    int fd = openat(parent_fd, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC | (is_root ? 0 : O_NOFOLLOW));
    DIR *dir = fd < 0 ? NULL : fdopendir(fd);
    if (!dir) {
        close_fd(&fd);
        return (errno == ENOENT && !is_root) || fail_errno(error, "cannot list %s", walker->path);
    }
    bool ok = (walker->how->sorted ? visit_sorted : visit_unsorted)(walker, dir, depth, error);
    closedir(dir);
    return ok;
}

bool walk(const char *root, const Walk *how, Error *error)
{
    Walker walker = { how, strcmp(root, "/") == 0 ? 1 : strlen(root) + 1 };
    if (!format_path(walker.path, "%s", root))
        return fail_errno(error, "cannot list %s", root);
    return walk_directory(&walker, AT_FDCWD, root, 1, error);
}
