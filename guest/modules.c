#include "modules.h"

#include "mounts.h"
#include "paths.h"
#include "walk.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/utsname.h>
#include <unistd.h>

#define INDEX_MAX_BYTES (16 * MIB)
#define INDEX_LINE_BYTES 4096
#define MAX_NESTING 8

/* depmod's text files. */
typedef struct {
    int dir_fd;
    const char *dep;     /* kernel/fs/a.ko: kernel/lib/b.ko kernel/lib/c.ko */
    const char *alias;   /* alias PATTERN a */
    const char *softdep; /* softdep a pre: NAME post: NAME */
} Index;

static bool insert(int dir_fd, const char *path)
{
    auto_close int fd = openat(dir_fd, path, O_RDONLY | O_CLOEXEC);
    return fd >= 0 && (syscall(SYS_finit_module, fd, "", 0) == 0 || errno == EEXIST);
}

static bool insert_early(const WalkEntry *entry, void *unused, Error *error)
{
    if (!insert(entry->dir_fd, entry->name) || unlinkat(entry->dir_fd, entry->name, 0) < 0)
        return fail_errno(error, "cannot load %s", entry->path);
    return true;
}

bool modules_load_early(Error *error)
{
    return walk("/modules", &(Walk){ .max_depth = 1, .sorted = true, .before = insert_early }, error);
}

static int open_release_dir(void)
{
    struct utsname system;
    char path[PATH_MAX];
    if (uname(&system) < 0 || !format_path(path, AGENT_MODULES_DIR "/%s", system.release))
        return -1;
    return open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
}

/* Copies the line at *text, and steps past it. */
static bool next_line(const char **text, char line[INDEX_LINE_BYTES])
{
    if (!**text)
        return false;
    const char *end = strchrnul(*text, '\n');
    *(char *)mempcpy(line, *text, MIN((size_t)(end - *text), INDEX_LINE_BYTES - 1)) = '\0';
    *text = *end ? end + 1 : end;
    return true;
}

/* Each line is like "tun net/tun c10:200". */
static bool make_device_nodes(const char *devname, Error *error)
{
    char line[INDEX_LINE_BYTES], path[PATH_MAX];
    while (next_line(&devname, line)) {
        char *rest = line;
        strsep(&rest, " ");
        const char *name = strsep(&rest, " ");
        if (line[0] == '#' || !rest || !strchr(rest, ':'))
            continue;
        dev_t device = makedev(strtoul(rest + 1, NULL, 10), strtoul(strchr(rest, ':') + 1, NULL, 10));
        bool for_all = strcmp(name, "fuse") == 0 || strcmp(name, "net/tun") == 0;
        mode_t mode = (rest[0] == 'b' ? S_IFBLK : S_IFCHR) | (for_all ? 0666 : 0600);
        if (!format_path(path, "/dev/%s", name) || !make_parents(path, 0, 0) ||
            (mknod(path, mode, device) < 0 && errno != EEXIST))
            return fail_errno(error, "cannot make /dev/%s", name);
    }
    return true;
}

bool modules_serve(Error *error)
{
    struct utsname system;
    uname(&system);
    auto_close int dir_fd = open_release_dir();
    auto_free char *devname = dir_fd < 0 ? NULL : read_text_at(dir_fd, "modules.devname", INDEX_MAX_BYTES);
    if (!devname)
        return fail_errno(error, "cannot read the modules of kernel %s", system.release);

    /* Only an image's own modprobe looks here, so an image with no /lib can do without. Its build
     * may yet want to make that a link. */
    char source[PATH_MAX], target[PATH_MAX];
    if (access("/lib", F_OK) == 0 && format_path(source, AGENT_MODULES_DIR "/%s", system.release) &&
        format_path(target, "/lib/modules/%s", system.release) && make_directories(target, 0, 0))
        mount(source, target, NULL, MS_BIND, NULL);

    if (!write_setting(AT_FDCWD, "/proc/sys/kernel/modprobe", "/proc/1/exe"))
        return fail_errno(error, "cannot take the kernel's module requests");
    return make_device_nodes(devname, error);
}

/* Whether a module's name, or the path of its file, is `name`. Dashes and underscores are alike. */
static bool is_module(const char *module, const char *name)
{
    const char *base = basename(module);
    size_t length = strcspn(base, ".");
    for (size_t i = 0; i < length; i++)
        if (base[i] != name[i] && !(name[i] && strchr("-_", base[i]) && strchr("-_", name[i])))
            return false;
    return name[length] == '\0';
}

static bool load(const Index *index, const char *name, int nesting);

/* `stage` is "pre:" or "post:". A module works without these, so their failures are not its own. */
static void load_soft_dependencies(const Index *index, const char *path, const char *stage, int nesting)
{
    char line[INDEX_LINE_BYTES];
    for (const char *text = index->softdep; next_line(&text, line);) {
        char *rest = line;
        if (strcmp(strsep(&rest, " "), "softdep") != 0 || !rest || !is_module(path, strsep(&rest, " ")))
            continue;
        for (bool wanted = false; rest;) {
            const char *word = strsep(&rest, " ");
            if (strchr(word, ':'))
                wanted = strcmp(word, stage) == 0;
            else if (wanted)
                load(index, word, nesting + 1);
        }
    }
}

static bool load_file(const Index *index, const char *path, int nesting)
{
    load_soft_dependencies(index, path, "pre:", nesting);
    if (!insert(index->dir_fd, path))
        return false;
    load_soft_dependencies(index, path, "post:", nesting);
    return true;
}

static bool load_module(const Index *index, const char *name, int nesting)
{
    char line[INDEX_LINE_BYTES];
    for (const char *text = index->dep; next_line(&text, line);) {
        char *needs = line;
        const char *path = strsep(&needs, ":");
        if (!needs || !is_module(path, name))
            continue;
        /* The list is complete, and is loaded from its end. */
        for (char *space; (space = strrchr(needs, ' ')); *space = '\0')
            if (!load_file(index, space + 1, nesting))
                return false;
        return load_file(index, path, nesting);
    }
    return false;
}

static bool load(const Index *index, const char *name, int nesting)
{
    if (nesting > MAX_NESTING)
        return false;
    if (load_module(index, name, nesting))
        return true;
    bool loaded = false;
    char line[INDEX_LINE_BYTES];
    for (const char *text = index->alias; next_line(&text, line);) {
        char *rest = line;
        const char *keyword = strsep(&rest, " ");
        const char *pattern = strsep(&rest, " ");
        if (rest && strcmp(keyword, "alias") == 0 && fnmatch(pattern, name, 0) == 0)
            loaded |= load_module(index, rest, nesting);
    }
    return loaded;
}

bool modules_load(const char *name)
{
    auto_close int dir_fd = open_release_dir();
    if (dir_fd < 0)
        return false;
    auto_free char *dep = read_text_at(dir_fd, "modules.dep", INDEX_MAX_BYTES);
    auto_free char *alias = read_text_at(dir_fd, "modules.alias", INDEX_MAX_BYTES);
    auto_free char *softdep = read_text_at(dir_fd, "modules.softdep", INDEX_MAX_BYTES);
    return dep && alias && softdep && load(&(Index){ dir_fd, dep, alias, softdep }, name, 0);
}
